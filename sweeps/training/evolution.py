"""Evolution strategies (Salimans et al., 2017) on a few of the phase scorer's direct weights.

PPO rewards a light for its own approaches, so it learns little of what a green does for the next
light. This judges a change by the delay of the whole network.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sweeps.config.schema import Config, SignalsConfig
from sweeps.models.inference import Policy
from sweeps.problems import Problem
from sweeps.store.weights import Weights
from traffic_env.arrays import Array
from traffic_env.signals.columns import OBSERVATIONS

EVOLVED = (
    *("current", "switch_time", "red_wait", "next_in_order", "exit_queue"),
    *("served_queued", "served_speed", "served_outside", "served_held", "served_due_8s"),
    *("served_near", "served_lanes", "served_lanes_flowing", "served_lanes_stalled"),
    *("served_lanes_exit_full", "served_lanes_onward_full", "served_lanes_onward_green"),
    *("yielding_lanes", "started_lanes", "stopped_lanes_flowing"),
)
"""Few enough for some hundred episodes to tell their effects apart."""
_FIRST_STEP, _LAST_STEP = 20.0, 4.0
_LARGEST_EFFECT = 0.15
"""Of a nudge, on the delay's logarithm. One chance gridlock must not decide a round."""

Map = Callable[[Callable[[Any], float], Sequence[Any]], Iterable[float]]


class Probe(NamedTuple):
    """A nudge of 1 up or down to each evolved weight. It and its opposite meet the same traffic."""

    day: Problem
    seed: int
    nudge: Array


def evolve(
    weights: Weights,
    config: Config,
    days: Sequence[Problem],
    rounds: int,
    probes: int,
    map_: Map = map,
) -> Weights:
    """A round costs two episodes for each probe. A pool's `map_` changes only the speed."""
    dice = np.random.default_rng(0)
    for done, step in enumerate(np.linspace(_FIRST_STEP, _LAST_STEP, rounds), 1):
        nudges = dice.choice([-1.0, 1.0], (probes, len(EVOLVED)))
        drawn = [
            Probe(days[int(dice.integers(len(days)))], int(dice.integers(1_000_000)), nudge)
            for nudge in nudges
        ]
        effects = np.array(list(map_(functools.partial(_effect, weights, config), drawn)))
        slope = effects.clip(-_LARGEST_EFFECT, _LARGEST_EFFECT) @ nudges / probes
        weights = _moved(weights, config, -step * slope)
        print(f"Evolution: {done} of {rounds} rounds", flush=True)
    return weights


def _effect(weights: Weights, config: Config, probe: Probe) -> float:
    def delay_s(change: Array) -> float:
        policy = Policy(_moved(weights, config, change), config.model)
        return probe.day.score(policy, probe.seed)["delay_s"]

    return math.log(delay_s(probe.nudge) / delay_s(-probe.nudge)) / 2


def _moved(weights: Weights, config: Config, change: Array) -> Weights:
    assert isinstance(config.scenario, SignalsConfig)
    features = OBSERVATIONS[config.scenario.observation]
    direct = weights["direct"].copy()
    direct[[features.index(name) for name in EVOLVED]] += change
    return Weights(weights.kind, {**weights, "direct": direct})
