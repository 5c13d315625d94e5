"""How far the tuning of one baseline has come, and what it needs next. It runs nothing.

The scores are its whole state. Candidates are scored on one seed in rounds, each suggested from
the rounds before it, and the best two then meet on further seeds.
"""

import functools
import json
import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import optuna

from sweeps.config.search_space import Params
from sweeps.evaluation.controllers import Contest, Entrant
from sweeps.problems import Knobs, Scores
from sweeps.search.sampler_table import distribution_of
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
