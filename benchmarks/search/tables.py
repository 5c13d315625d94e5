"""This module has the learning curves to replay: a recorded table, and synthetic ones.

`progress` runs from 0 to 1 over a training run.
"""

import functools
import json
import math
import zlib
from pathlib import Path

import numpy as np

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.report.importance import Axis

RECORDED = Path(__file__).with_name("junction.json")


@functools.cache
def space_of(sweep):
    return compose_sweeps([f"sweep={sweep}"])[0].space


def generator(*identity):
    """Return a random generator that gives the same draws for the same arguments."""
    return np.random.default_rng(zlib.crc32(repr(identity).encode()))


def normal(*identity):
    return generator(*identity).normal()


class Synthetic:
    """A Synthetic table computes made-up curves over the search space of `sweep=lr_entropy`.

    A subclass's `shape` and the noise are both in the logarithm of the delay.
    """

    sweep, steps, episode_steps = "lr_entropy", 7200, 450
    TRAINING, WOBBLE, TRAFFIC, INTERACTION = 0.025, 0.015, 0.03, 0.025

    def __init__(self, seed):
        self.seed = seed
        self.draws = np.random.default_rng(seed).random(3)
        self._axes = {key: Axis.of(each, []) for key, each in space_of(self.sweep).items()}

    def places(self, params):
        """Return the position of each value in its range, from 0 to 1."""
        return [axis.position(params[key]) for key, axis in self._axes.items()]

    def truth(self, params):
        """Return a setting's delay after training, without noise."""
        return 15 * math.exp(self.shape(*self.places(params), 1.0))

    @functools.cached_property
    def best(self):
        """Return the lowest true delay of any setting."""
        grid = np.linspace(0, 1, 41).tolist()
        return 15 * math.exp(np.nanmin([self.shape(u, v, 1.0) for u in grid for v in grid]))

    def delay(self, params, training_seed, progress, traffic_seed):
        """Return the noisy delay of one episode, or NaN once the training run has diverged."""
        run = self.seed, list(params.values()), training_seed
        noise = self.TRAINING * normal(run) + self.WOBBLE * normal(run, progress)
        noise += self.INTERACTION * normal(run, progress, traffic_seed)
        shared = self.TRAFFIC * normal(self.seed, traffic_seed)
        mean = self.shape(*self.places(params), progress)
        return 15 * math.exp(mean + (2 - progress) * noise + shared)


class Flat(Synthetic):
    """In this table, all settings are equally good."""

    def shape(self, rate, entropy, progress):
        return (1 - progress) ** 4


class Plateau(Synthetic):
    """In this table, training is too slow below some learning rate, and nothing else matters."""

    def shape(self, rate, entropy, progress):
        lack = max(0.0, 0.35 + 0.3 * self.draws[0] - rate)
        return (1 - progress) ** 4 + 2.5 * lack * (1 - 0.6 * progress)


class Late(Synthetic):
    """In this table, the best learning rate is a low one, and lower rates start more slowly."""

    def shape(self, rate, entropy, progress):
        end = 0.3 * abs(rate - 0.05 - 0.2 * self.draws[0]) + 0.4 * (entropy - self.draws[1]) ** 2
        return end + (1 - progress) ** (1 + 5 * rate)


class Diverging(Synthetic):
    """In this table, the best settings lie near a region in which training breaks down."""

    def shape(self, rate, entropy, progress):
        edge = 0.65 + 0.15 * self.draws[0]
        if rate + 0.3 * (0.5 - entropy) > edge and progress > 0.2 + 0.6 * self.draws[2]:
            return math.nan
        end = 1.2 * (rate - edge + 0.05) ** 2 + 0.5 * (entropy - 0.2 - 0.6 * self.draws[1]) ** 2
        return end * (2 - progress) + (1 - progress) ** 4


class Recorded:
    """In this table, a setting behaves as the nearest recorded one.

    That setting's mean over all seeds is its true delay. A training run is one of its recorded
    runs, and a traffic seed one of the recorded seeds, both drawn at random. A little further noise
    keeps two draws from being equal.
    """

    sweep = "ppo_full"
    FURTHER_NOISE = 0.02

    def __init__(self, seed):
        table = json.loads(RECORDED.read_text())
        self.seed, self.steps = seed, table["about"]["steps"]
        self.episode_steps = table["about"]["episode_steps"]
        points = [entry["params"] for entry in table["settings"]]
        self._axes = {
            key: Axis.of(each, [point[key] for point in points])
            for key, each in space_of(self.sweep).items()
        }
        self._places = np.array([self._place(point) for point in points])
        self._delays = np.array([entry["delay_s"] for entry in table["settings"]])
        """The axes are setting, training seed, evaluation point and traffic seed."""
        self._truths = self._delays[:, :, -1].mean(axis=(1, 2))
        self.best = self._truths.min()

    def truth(self, params):
        return self._truths[self._nearest(params)]

    def delay(self, params, training_seed, progress, traffic_seed):
        _, trainings, eval_points, traffic_seeds = self._delays.shape
        run = self.seed, list(params.values()), training_seed
        training, traffic = (
            generator(run).integers(trainings),
            generator(self.seed, traffic_seed).integers(traffic_seeds),
        )
        curve = self._delays[self._nearest(params), training, :, traffic]
        further = self.FURTHER_NOISE * normal(run, progress, traffic_seed)
        return float(np.interp(progress * eval_points - 1, range(eval_points), curve)) * math.exp(
            further
        )

    def _nearest(self, params):
        return int(((self._places - self._place(params)) ** 2).sum(axis=1).argmin())

    def _place(self, params):
        place = []
        for key, axis in self._axes.items():
            if axis.is_ordered:
                place.append(axis.position(params[key]))
            else:
                place += [0.4 * (level == params[key]) for level in axis.levels]
        return place


TABLES = {"recorded": Recorded, "plateau": Plateau, "late": Late, "diverging": Diverging}
"""These are the tables on which one strategy can be better than another."""
