"""How far the tuning of one baseline has come, and what it needs next. It runs nothing.

The scores are its whole state. Candidates are scored on one seed in rounds, each suggested from
the rounds before it, and the best two then meet on further seeds.

The baselines as they meet the best setting: their rules, their tuning and their figures.
"""

import functools
import json
import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import optuna

from sweeps.config.search_space import Params
from sweeps.evaluation.controllers import ControllerSpec, EvaluationProtocol
from sweeps.problems import EXISTING, BaselineSpace, Scores, mean_of
from sweeps.search.samplers import distribution_of
from sweeps.search.statistics import interval_over_seeds
from sweeps.storage.result import Baseline
from sweeps.storage.run_folder import baseline_file
from sweeps.storage.scores import ScoreKey

_SMALLEST_ROUND = 4
_MOST_ROUNDS = 5
_IN_THE_RUN_OFF = 2
_CLOSE = 0.05
_SPARES = 2
"""In case a suggestion repeats an earlier one."""


@dataclass(frozen=True)
class BaselineTuning:
    protocol: EvaluationProtocol
    name: str
    setting: Params
    """The one under whose rules it runs."""
    scores: Mapping[ScoreKey, Scores]

    @cached_property
    def budget(self) -> int:
        """In episodes. One alone would leave no choice."""
        episodes = (
            self.protocol.tuning_episodes if self.name in self.protocol.baseline_spaces else 0
        )
        return episodes if episodes > 1 else 0

    @cached_property
    def chosen(self) -> ControllerSpec | None:
        """None until the tuning is over."""
        if not self.budget:
            return self._spec({})
        if self.episodes():
            return None
        seeds = [self._first_seed, *self._run_off_seeds]
        return min(self._best_two, key=lambda spec: self._loss(spec, seeds))

    @property
    def left(self) -> int:
        """The episodes that it has yet to take, about."""
        return 0 if self.chosen else self.budget - len(self._tried)

    def episodes(self) -> list[tuple[ControllerSpec, int]]:
        """Those that can run now."""
        if not self.budget:
            return []
        if len(self._tried) < self._candidates:
            return [(spec, self._first_seed) for spec in self._round()]
        wanted = [(spec, seed) for spec in self._best_two for seed in self._run_off_seeds]
        return [each for each in wanted if self.protocol.key(*each) not in self.scores]

    @property
    def _first_seed(self) -> int:
        return self.protocol.search_seeds[0]

    @property
    def _run_off_seeds(self) -> list[int]:
        seeds = self.protocol.run_off_seeds
        return seeds if self.budget >= _SMALLEST_ROUND + _IN_THE_RUN_OFF * len(seeds) else []

    @property
    def _candidates(self) -> int:
        return self.budget - _IN_THE_RUN_OFF * len(self._run_off_seeds)

    @cached_property
    def _tried(self) -> list[ControllerSpec]:
        """In the order in which their scores arrived."""
        untuned = self.protocol.key(self._spec({}), self._first_seed)
        return [
            self._spec(key.controller_key.tuned)
            for key in self.scores
            if key.controller_key.baseline == self.name and key[1:] == untuned[1:]
        ]

    @cached_property
    def _best_two(self) -> list[ControllerSpec]:
        """A close lead on one seed may be luck, so then the untuned one is the second."""

        def standing(spec: ControllerSpec) -> tuple[float, int]:
            return self._loss(spec, [self._first_seed]), len(spec.controller_key.tuned)

        best, *others = sorted(self._tried, key=standing)
        untuned, lead = self._spec({}), standing(best)[0]
        is_close = untuned in others and standing(untuned)[0] - lead <= _CLOSE * abs(lead)
        return [untuned, best] if is_close else [best, *others[:1]]

    def _round(self) -> list[ControllerSpec]:
        size = max(_SMALLEST_ROUND, math.ceil(self._candidates / _MOST_ROUNDS))
        earlier = self._tried[: len(self._tried) // size * size]
        size = min(size, self._candidates - len(earlier))
        baseline_space = self.protocol.baseline_space_for(self.name, self.setting)
        history = sorted(
            (self._loss(each, [self._first_seed]), json.dumps(each.controller_key.tuned))
            for each in earlier
        )
        suggested = _suggestions(
            baseline_space, tuple(history), size + _SPARES, self.protocol.definition.config.seed
        )
        offered = {
            e.controller_key: e
            for e in map(self._spec, ({}, *baseline_space.initial_points, *suggested))
        }
        fresh = [spec for spec in offered.values() if spec not in earlier][:size]
        return [spec for spec in fresh if spec not in self._tried]

    def _spec(self, tuned: Params) -> ControllerSpec:
        return self.protocol.baseline(self.name, self.setting, tuned)

    def _loss(self, spec: ControllerSpec, seeds: list[int]) -> float:
        objective = self.protocol.objective
        episodes = self.protocol.episodes(self.scores, spec, seeds) or []
        return objective.loss(statistics.fmean(each[objective.metric] for each in episodes))


@functools.lru_cache(maxsize=64)
def _suggestions(
    baseline_space: BaselineSpace, history: tuple[tuple[float, str], ...], count: int, seed: int
) -> list[Params]:
    space = {key: distribution_of(dimension) for key, dimension in baseline_space.space.items()}
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=1,
        multivariate=True,
        constant_liar=True,
        seed=(seed + len(history)) % 2**32,
    )
    study = optuna.create_study(sampler=sampler)
    for loss, written in history:
        values = baseline_space.defaults | json.loads(written)
        known = {key: values[key] for key in space}
        is_inside = all(known[key] in baseline_space.space[key] for key in space)
        if is_inside and baseline_space.defaults | known == values:
            trial = optuna.trial.create_trial(params=known, distributions=space, value=loss)
            study.add_trial(trial)
    asked = [study.ask(space).params for _ in range(count)]
    return [{key: _rounded(value) for key, value in params.items()} for params in asked]


def _rounded(value: float | str) -> float | str:
    return float(f"{value:.4g}") if isinstance(value, float) else value


@dataclass(frozen=True)
class Baselines:
    protocol: EvaluationProtocol
    scores: Mapping[ScoreKey, Scores]
    setting: Params | None
    """The one under whose rules they run. None while it is too early to tell."""

    @cached_property
    def tunings(self) -> dict[str, BaselineTuning]:
        protocol, setting = self.protocol, self.setting or {}
        return {
            name: BaselineTuning(protocol, name, setting, self.scores)
            for name in protocol.baselines
        }

    @cached_property
    def specs(self) -> list[ControllerSpec]:
        """Until all are tuned, at most `existing`."""
        chosen = [tuning.chosen for tuning in self.tunings.values()]
        are_ready = all(chosen) and self.setting is not None
        return [each for each in chosen if each and (are_ready or each.name == EXISTING)]

    @property
    def files(self) -> dict[str, str]:
        baseline_space = {
            name: k for name, k in self.protocol.baseline_spaces.items() if name in self.tunings
        }
        return {
            name: each.programs_file or baseline_file(name) for name, each in baseline_space.items()
        }

    @property
    def warnings(self) -> Iterator[str]:
        for spec in self.specs:
            baseline_space = self.protocol.baseline_spaces.get(spec.name)
            if baseline_space and spec.controller_key.tuned == baseline_space.existing_params:
                yield (
                    f"Tuning found no {spec.name} control that does better than the network's "
                    "own programs, so that baseline keeps them."
                )

    def wanted(self, rules_are_final: bool) -> Iterator[tuple[ControllerSpec, int]]:
        """The episodes that they need now, scored or not."""
        protocol = self.protocol
        for name, tuning in self.tunings.items():
            if self.setting is None and name != EXISTING:
                continue
            yield from tuning.episodes()
            seeds = protocol.search_seeds
            if protocol.definition.has_finals and (rules_are_final or name == EXISTING):
                seeds = seeds + protocol.finals_seeds
            yield from ((tuning.chosen, seed) for seed in seeds if tuning.chosen)

    def rows(self, seeds: list[int]) -> dict[str, list[Scores]]:
        """Of those that have been scored on all these seeds."""
        rows = {e.name: self.protocol.episodes(self.scores, e, seeds) for e in self.specs}
        return {name: row for name, row in rows.items() if row}

    def figures(self, seeds: list[int]) -> dict[str, Baseline]:
        """`existing` may appear first. The others appear together, and in order."""
        protocol, objective = self.protocol, self.protocol.objective
        searched, shown, baselines = self.rows(protocol.search_seeds), self.rows(seeds), {}
        is_whole = len(searched) == len(protocol.baselines)
        for spec in self.specs:
            if (name := spec.name) in searched and (is_whole or name == EXISTING):
                estimate = interval_over_seeds(
                    [episode[objective.metric] for episode in shown[name]]
                )
                search_measures = mean_of(searched[name])
                baselines[name] = Baseline(
                    *estimate.at_least(objective.floor),
                    seeds=tuple(seeds),
                    measures=mean_of(shown[name]),
                    search_mean=search_measures[objective.metric],
                    search_measures=search_measures,
                    rules={} if name == EXISTING else protocol.searched_rules(self.setting or {}),
                    tuned=spec.controller_key.tuned,
                    tuning_episodes=self.tunings[name].budget,
                    file=self.files.get(name),
                )
        return baselines
