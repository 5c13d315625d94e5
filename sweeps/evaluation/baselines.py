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
from sweeps.evaluation.controllers import Contest, Entrant
from sweeps.problems import EXISTING, Knobs, Scores, mean_of
from sweeps.search.samplers import distribution_of
from sweeps.search.statistics import over_seeds
from sweeps.storage.result import Baseline
from sweeps.storage.run_folder import rival_file
from sweeps.storage.scores import ScoreKey

_SMALLEST_ROUND = 4
_MOST_ROUNDS = 5
_IN_THE_RUN_OFF = 2
_CLOSE = 0.05
_SPARES = 2
"""In case a suggestion repeats an earlier one."""


@dataclass(frozen=True)
class RivalTuning:
    contest: Contest
    name: str
    setting: Params
    """The one under whose rules it runs."""
    scores: Mapping[ScoreKey, Scores]

    @cached_property
    def budget(self) -> int:
        """In episodes. One alone would leave no choice."""
        episodes = self.contest.tuning_episodes if self.name in self.contest.knobs else 0
        return episodes if episodes > 1 else 0

    @cached_property
    def chosen(self) -> Entrant | None:
        """None until the tuning is over."""
        if not self.budget:
            return self._entrant({})
        if self.episodes():
            return None
        seeds = [self._first_seed, *self._run_off_seeds]
        return min(self._best_two, key=lambda entrant: self._loss(entrant, seeds))

    @property
    def left(self) -> int:
        """The episodes that it has yet to take, about."""
        return 0 if self.chosen else self.budget - len(self._tried)

    def episodes(self) -> list[tuple[Entrant, int]]:
        """Those that can run now."""
        if not self.budget:
            return []
        if len(self._tried) < self._candidates:
            return [(entrant, self._first_seed) for entrant in self._round()]
        wanted = [(entrant, seed) for entrant in self._best_two for seed in self._run_off_seeds]
        return [each for each in wanted if self.contest.key(*each) not in self.scores]

    @property
    def _first_seed(self) -> int:
        return self.contest.search_seeds[0]

    @property
    def _run_off_seeds(self) -> list[int]:
        seeds = self.contest.run_off_seeds
        return seeds if self.budget >= _SMALLEST_ROUND + _IN_THE_RUN_OFF * len(seeds) else []

    @property
    def _candidates(self) -> int:
        return self.budget - _IN_THE_RUN_OFF * len(self._run_off_seeds)

    @cached_property
    def _tried(self) -> list[Entrant]:
        """In the order in which their scores arrived."""
        untuned = self.contest.key(self._entrant({}), self._first_seed)
        return [
            self._entrant(key.contender.tuned)
            for key in self.scores
            if key.contender.baseline == self.name and key[1:] == untuned[1:]
        ]

    @cached_property
    def _best_two(self) -> list[Entrant]:
        """A close lead on one seed may be luck, so then the untuned one is the second."""

        def standing(entrant: Entrant) -> tuple[float, int]:
            return self._loss(entrant, [self._first_seed]), len(entrant.contender.tuned)

        best, *others = sorted(self._tried, key=standing)
        untuned, lead = self._entrant({}), standing(best)[0]
        is_close = untuned in others and standing(untuned)[0] - lead <= _CLOSE * abs(lead)
        return [untuned, best] if is_close else [best, *others[:1]]

    def _round(self) -> list[Entrant]:
        size = max(_SMALLEST_ROUND, math.ceil(self._candidates / _MOST_ROUNDS))
        earlier = self._tried[: len(self._tried) // size * size]
        size = min(size, self._candidates - len(earlier))
        knobs = self.contest.knobs_under(self.name, self.setting)
        history = sorted(
            (self._loss(each, [self._first_seed]), json.dumps(each.contender.tuned))
            for each in earlier
        )
        suggested = _suggestions(
            knobs, tuple(history), size + _SPARES, self.contest.definition.config.seed
        )
        offered = {e.contender: e for e in map(self._entrant, ({}, *knobs.leads, *suggested))}
        fresh = [entrant for entrant in offered.values() if entrant not in earlier][:size]
        return [entrant for entrant in fresh if entrant not in self._tried]

    def _entrant(self, tuned: Params) -> Entrant:
        return self.contest.baseline(self.name, self.setting, tuned)

    def _loss(self, entrant: Entrant, seeds: list[int]) -> float:
        objective = self.contest.objective
        episodes = self.contest.episodes(self.scores, entrant, seeds) or []
        return objective.loss(statistics.fmean(each[objective.metric] for each in episodes))


@functools.lru_cache(maxsize=64)
def _suggestions(
    knobs: Knobs, history: tuple[tuple[float, str], ...], count: int, seed: int
) -> list[Params]:
    space = {key: distribution_of(dimension) for key, dimension in knobs.space.items()}
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=1,
        multivariate=True,
        constant_liar=True,
        seed=(seed + len(history)) % 2**32,
    )
    study = optuna.create_study(sampler=sampler)
    for loss, written in history:
        values = knobs.defaults | json.loads(written)
        known = {key: values[key] for key in space}
        is_inside = all(known[key] in knobs.space[key] for key in space)
        if is_inside and knobs.defaults | known == values:
            trial = optuna.trial.create_trial(params=known, distributions=space, value=loss)
            study.add_trial(trial)
    asked = [study.ask(space).params for _ in range(count)]
    return [{key: _rounded(value) for key, value in params.items()} for params in asked]


def _rounded(value: float | str) -> float | str:
    return float(f"{value:.4g}") if isinstance(value, float) else value


@dataclass(frozen=True)
class Rivals:
    contest: Contest
    scores: Mapping[ScoreKey, Scores]
    setting: Params | None
    """The one under whose rules they run. None while it is too early to tell."""

    @cached_property
    def tunings(self) -> dict[str, RivalTuning]:
        contest, setting = self.contest, self.setting or {}
        return {
            name: RivalTuning(contest, name, setting, self.scores) for name in contest.baselines
        }

    @cached_property
    def entrants(self) -> list[Entrant]:
        """Until all are tuned, at most `existing`."""
        chosen = [tuning.chosen for tuning in self.tunings.values()]
        are_ready = all(chosen) and self.setting is not None
        return [each for each in chosen if each and (are_ready or each.name == EXISTING)]

    @property
    def files(self) -> dict[str, str]:
        knobs = {name: k for name, k in self.contest.knobs.items() if name in self.tunings}
        return {name: each.programs_file or rival_file(name) for name, each in knobs.items()}

    @property
    def warnings(self) -> Iterator[str]:
        for entrant in self.entrants:
            knobs = self.contest.knobs.get(entrant.name)
            if knobs and entrant.contender.tuned == knobs.as_today:
                yield (
                    f"Tuning found no {entrant.name} control that does better than the network's "
                    "own programs, so that baseline keeps them."
                )

    def wanted(self, rules_are_final: bool) -> Iterator[tuple[Entrant, int]]:
        """The episodes that they need now, scored or not."""
        contest = self.contest
        for name, tuning in self.tunings.items():
            if self.setting is None and name != EXISTING:
                continue
            yield from tuning.episodes()
            seeds = contest.search_seeds
            if contest.definition.has_finals and (rules_are_final or name == EXISTING):
                seeds = seeds + contest.finals_seeds
            yield from ((tuning.chosen, seed) for seed in seeds if tuning.chosen)

    def rows(self, seeds: list[int]) -> dict[str, list[Scores]]:
        """Of those that have been scored on all these seeds."""
        rows = {e.name: self.contest.episodes(self.scores, e, seeds) for e in self.entrants}
        return {name: row for name, row in rows.items() if row}

    def figures(self, seeds: list[int]) -> dict[str, Baseline]:
        """`existing` may appear first. The others appear together, and in order."""
        contest, objective = self.contest, self.contest.objective
        searched, shown, baselines = self.rows(contest.search_seeds), self.rows(seeds), {}
        is_whole = len(searched) == len(contest.baselines)
        for entrant in self.entrants:
            if (name := entrant.name) in searched and (is_whole or name == EXISTING):
                estimate = over_seeds([episode[objective.metric] for episode in shown[name]])
                search_measures = mean_of(searched[name])
                baselines[name] = Baseline(
                    *estimate.at_least(objective.floor),
                    seeds=tuple(seeds),
                    measures=mean_of(shown[name]),
                    search_mean=search_measures[objective.metric],
                    search_measures=search_measures,
                    rules={} if name == EXISTING else contest.searched_rules(self.setting or {}),
                    tuned=entrant.contender.tuned,
                    tuning_episodes=self.tunings[name].budget,
                    file=self.files.get(name),
                )
        return baselines
