"""This module tunes a controller's parameters with CMA-ES, an evolution strategy.

It serves both the fine-tuning of a policy and the long tuning of a baseline. It runs no episodes
itself: from the scores so far, which are its only state, it works out which are needed next.
"""

import functools
import itertools
import math
import statistics
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cmaes
import numpy as np

from sweeps.config.search_space import Params
from sweeps.evaluation.controllers import ControllerSpec, EvaluationProtocol
from sweeps.problems import EXISTING, Scores, mean_of
from sweeps.search.ranking import fingerprint
from sweeps.storage.scores import ScoreKey
from sweeps.training.seeds import training_seeds

_FIRST_STEP = 1.2
"""The first round's candidates vary by this many times each axis's scale."""
_SPARE_DRAWS = 20

Position = tuple[float, ...]
"""A Position is a point of the search, with one coordinate for each `Axis`."""


class Axis(NamedTuple):
    """An Axis maps one parameter to a coordinate that is 0 at its start, and 1 one scale above."""

    start: float
    scale: float
    """The size of a typical change. With `log`, it is a change of the value's logarithm."""
    low: float = -math.inf
    high: float = math.inf
    log: bool = False

    def value(self, coordinate: float) -> float:
        """Return the parameter's value at a coordinate, within its bounds and to four digits."""
        change = self.scale * coordinate
        value = self.start * math.exp(change) if self.log else self.start + change
        return min(self.high, max(self.low, float(f"{value:.4g}")))

    def coordinate(self, value: float) -> float:
        """Return the coordinate at which the parameter has this value."""
        return (math.log(value / self.start) if self.log else value - self.start) / self.scale


class Schedule(NamedTuple):
    """A Schedule divides an evolution's episodes into rounds, and says when it is evaluated."""

    rounds: int
    size: int
    """The number of candidates in a round, each of which runs one episode."""
    evaluations: int

    @classmethod
    def of(cls, episodes: int, size_per_round: float, evaluations: int) -> "Schedule":
        """Divide `episodes` so that a round's size is `size_per_round` times the number of rounds.

        A larger budget thus buys both more rounds and larger ones, which average out more noise.
        """
        rounds = max(1, round(math.sqrt(episodes / size_per_round)))
        return cls(rounds, episodes // rounds, min(rounds, evaluations))

    def is_evaluated(self, rounds: int) -> bool:
        """Return whether an evaluation is due after this many rounds."""
        now, before = (done * self.evaluations // self.rounds for done in (rounds, rounds - 1))
        return now > before


class Evaluation(NamedTuple):
    """An Evaluation holds the controller at the mean of CMA-ES's search after some episodes."""

    episodes: int
    spec: ControllerSpec
    measures: Scores | None
    """The mean measures on the search's traffic seeds, or None until all have been scored."""


class _Progress(NamedTuple):
    """A _Progress holds what follows from an evolution's scores."""

    medians: list[float]
    evaluations: list[Evaluation]
    next_round: list[tuple[ControllerSpec, int]]
    has_converged: bool = False


@dataclass(frozen=True)
class Evolution:
    """An Evolution works out how far the tuning of one controller by CMA-ES has come.

    The candidates of a round share one traffic seed, so that they are ranked on equal traffic, and
    each round has a new training seed. CMA-ES adapts one step size for each parameter. Some hundred
    noisy episodes are too few to learn a whole covariance matrix. Candidates that break a limit of
    the objective rank behind those that do not.
    """

    protocol: EvaluationProtocol
    scores: Mapping[ScoreKey, Scores]
    axes: Mapping[str, Axis]
    spec_of: Callable[[Params], ControllerSpec]
    """This returns the controller that has the given value for each axis."""
    schedule: Schedule
    is_cut: bool = False
    """Whether a deadline allows only the rounds that have begun."""
    has_stopped_gaining: Callable[[Sequence[Evaluation]], bool] | None = None
    """If given, this gets the evaluations so far, all scored, and may end the evolution."""

    @property
    def medians(self) -> list[float]:
        """Return the median objective of the candidates of each round that has ended."""
        return self._progress.medians

    @property
    def evaluations(self) -> list[Evaluation]:
        """Return the evaluations that are due so far, in order, whether scored or not."""
        return self._progress.evaluations

    @property
    def has_converged(self) -> bool:
        """Return whether `has_stopped_gaining` ended the evolution before its last round."""
        return self._progress.has_converged

    @property
    def episodes_done(self) -> int:
        """Return the number of episodes in the rounds that have ended."""
        return len(self.medians) * self.schedule.size

    @property
    def is_over(self) -> bool:
        """Return whether all rounds and evaluations have been scored."""
        return not self._progress.next_round and all(each.measures for each in self.evaluations)

    def episodes(self) -> list[tuple[ControllerSpec, int]]:
        """Return the episodes that can run next, each as a controller and a traffic seed."""
        waiting = [each.spec for each in self.evaluations if each.measures is None]
        seeds = self.protocol.search_seeds
        return [*self._progress.next_round, *itertools.product(waiting, seeds)]

    @cached_property
    def _progress(self) -> _Progress:
        """Replay the rounds that have been scored, and find what the next one lacks."""
        protocol, schedule = self.protocol, self.schedule
        history: tuple[tuple[Position, ...], ...] = ()
        medians, evaluations = list[float](), list[Evaluation]()
        for done, seed in enumerate(self._seeds, 1):
            if self.is_cut and not self._tried[seed]:
                break
            if missing := self._missing(history, seed):
                return _Progress(medians, evaluations, missing)
            tried = self._tried[seed][: schedule.size]
            history += (self._ranked(tried, seed),)
            medians.append(statistics.median(each[protocol.objective.metric] for _, each in tried))
            is_last = done == schedule.rounds or (
                self.is_cut and not self._tried[self._seeds[done]]
            )
            if not (is_last or schedule.is_evaluated(done)):
                continue
            spec = self._spec_at(_suggest(history, len(self.axes), schedule.size, seed)[0])
            row = protocol.episodes(self.scores, spec, protocol.search_seeds)
            evaluations.append(
                Evaluation(done * schedule.size, spec, mean_of(row) if row else None)
            )
            if self.has_stopped_gaining and not is_last:
                if not row:
                    break
                if self.has_stopped_gaining(evaluations):
                    return _Progress(medians, evaluations, [], has_converged=True)
        return _Progress(medians, evaluations, [])

    @cached_property
    def _seeds(self) -> list[int]:
        """Return each round's traffic seed. Evolutions that take different paths share none."""
        path = zlib.crc32(
            fingerprint(self._spec_at([0.0] * len(self.axes)).controller.tuned).encode()
        )
        random = np.random.default_rng(
            [self.protocol.definition.config.seed, self.schedule.size, path]
        )
        return list(itertools.islice(training_seeds(random), self.schedule.rounds))

    @cached_property
    def _tried(self) -> dict[int, list[tuple[Params, Scores]]]:
        """Return the candidates that have been scored, with their measures, by traffic seed.

        They are read from the scores and not drawn again, so that a sweep also resumes under a
        version of the library that would draw others.
        """
        start, seeds = self._spec_at([0.0] * len(self.axes)), set(self._seeds)
        identity = start.controller.untuned, start.rules
        tried = defaultdict(list)
        for (controller, rules, episode_key), measures in self.scores.items():
            seed = episode_key.seed
            if seed in seeds and (controller.untuned, rules) == identity:
                tried[seed].append((controller.tuned, measures))
        return tried

    def _missing(
        self, history: tuple[tuple[Position, ...], ...], seed: int
    ) -> list[tuple[ControllerSpec, int]]:
        """Return the episodes that the round on this seed lacks, after the rounds in `history`."""
        protocol, size, missing = self.protocol, self.schedule.size, list[ControllerSpec]()
        if (count := size - len(self._tried[seed])) > 0:
            drawn = map(self._spec_at, _suggest(history, len(self.axes), size, seed)[1])
            fresh = (spec for spec in drawn if protocol.key(spec, seed) not in self.scores)
            # Two draws beyond the bounds can give the same candidate.
            missing += list({spec.controller: spec for spec in fresh}.values())[:count]
        if protocol.objective_on(self.scores, [seed]).needs_existing:
            missing.append(protocol.baseline(EXISTING, {}))
        return [(spec, seed) for spec in missing]

    def _ranked(self, tried: Sequence[tuple[Params, Scores]], seed: int) -> tuple[Position, ...]:
        """Return the positions of a round's candidates, best first."""
        objective = self.protocol.objective_on(self.scores, [seed])

        def sort_key(values: Params, measures: Scores) -> tuple[float, float, Position]:
            position = tuple(axis.coordinate(values[key]) for key, axis in self.axes.items())
            return (
                objective.total_excess(measures),
                objective.loss(measures[objective.metric]),
                position,
            )

        ranked = [key[-1] for key in sorted(itertools.starmap(sort_key, tried))]
        # Once CMA-ES has converged, there may be too few different candidates to fill a round.
        return (*ranked, *ranked[-1:] * (self.schedule.size - len(ranked)))

    def _spec_at(self, position: Sequence[float]) -> ControllerSpec:
        by_axis = zip(self.axes.items(), position, strict=True)
        return self.spec_of({key: axis.value(coordinate) for (key, axis), coordinate in by_axis})


@functools.lru_cache(maxsize=128)
def _suggest(
    history: tuple[tuple[Position, ...], ...], dimensions: int, size: int, seed: int
) -> tuple[Position, list[Position]]:
    """Return the mean of CMA-ES's distribution after some rounds, and draws from it.

    `history` holds each round's positions, best first. There are more draws than `size`, the number
    of candidates in a round, in case some repeat.
    """
    optimizer = cmaes.SepCMA(np.zeros(dimensions), _FIRST_STEP, population_size=size, seed=seed)
    for ranked in history:
        optimizer.tell([(np.array(position), rank) for rank, position in enumerate(ranked)])
    draws = [tuple(optimizer.ask().tolist()) for _ in range(size + _SPARE_DRAWS)]
    return tuple(optimizer.mean.tolist()), draws
