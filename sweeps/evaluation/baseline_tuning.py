"""This module tunes one baseline.

It runs no episodes itself. From the scores so far, which are its only state, it works out which
episodes are needed next and which parameters have won.
"""

import functools
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import optuna

from sweeps.config.search_space import Params, Range
from sweeps.evaluation.controllers import ControllerSpec, EvaluationProtocol
from sweeps.evaluation.evolution import Axis, Evaluation, Evolution, Schedule
from sweeps.problems import EXISTING, BaselineSpace, Scores, mean_of
from sweeps.search.samplers import distribution_of
from sweeps.storage.result import TuningPoint
from sweeps.storage.scores import ScoreKey

_MIN_ROUND_SIZE = 4
_MAX_ROUNDS = 5
_RUN_OFF_SIZE = 2
_CLOSE_LEAD = 0.05
"""A lead over the untuned baseline of at most this fraction may be luck."""
_SPARE_SUGGESTIONS = 2
"""How many extra suggestions each round asks for, in case some repeat earlier candidates."""
_EPISODES_BEFORE_EVOLUTION = 20
_FEWEST_EVOLUTION_EPISODES = 12
_SIZE_PER_ROUND = 0.7
"""A baseline has few parameters, so its rounds are half as large as those of fine-tuning."""
_EVALUATIONS = 5
_SCALES_IN_A_RANGE = 5
_BROKEN_LIMIT = 1e12
"""A candidate that breaks a limit has at least this loss, and so ranks behind all others."""
_PATIENCE, _LEAST_GAIN = 2, 0.01
"""Tuning has stopped gaining once this many evaluations in a row gain less than this fraction."""


@dataclass(frozen=True)
class BaselineTuning:
    """A BaselineTuning works out how far the tuning of one baseline has come.

    Candidates are scored on one traffic seed, in rounds. Optuna's TPE sampler suggests each round
    from the rounds before it. If the budget allows, the best two candidates then have a run-off on
    further seeds. As for a policy, the objective's limits come first.

    In a sweep that fine-tunes, that takes only the first episodes. CMA-ES then goes on from the
    winner, on new traffic in each round, as it does for the policy.
    """

    protocol: EvaluationProtocol
    name: str
    setting: Params
    """The setting under whose rules the baseline runs."""
    scores: Mapping[ScoreKey, Scores]
    is_cut: bool = False
    """Whether a deadline allows only the rounds of CMA-ES that have begun."""

    @cached_property
    def budget(self) -> int:
        """Return how many episodes the tuning may use, or 0 if the baseline is not tuned.

        A budget of one episode counts as 0, since one candidate leaves nothing to choose.
        """
        is_tunable = self.name in self.protocol.baseline_spaces
        episodes = self.protocol.tuning_episodes if is_tunable else 0
        return episodes if episodes > 1 else 0

    @cached_property
    def chosen(self) -> ControllerSpec | None:
        """Return the baseline with its best parameters, or None until the tuning is over."""
        if not self.budget:
            return self._spec({})
        if self.episodes():
            return None
        if self._evolution is None:
            return self._sampled
        seeds = self._judging_seeds
        start_loss = self._loss(self._sampled, seeds)
        latest_first = (each.spec for each in reversed(self._evolution.evaluations))
        return next((s for s in latest_first if self._loss(s, seeds) < start_loss), self._sampled)

    @property
    def has_converged(self) -> bool:
        """Return whether the tuning ended early because it had stopped gaining."""
        return self._evolution is not None and self._evolution.has_converged

    @property
    def episodes_used(self) -> int:
        """Return how many episodes the tuning took, apart from the evaluations of CMA-ES."""
        left_out = max(0, self._num_candidates - len(self._tried)) if self.chosen else 0
        evolved = self._evolution.episodes_done if self._evolution else 0
        return self._sampling_budget - left_out + evolved

    @property
    def curve(self) -> tuple[TuningPoint, ...]:
        """Return the score at the start of CMA-ES and at each of its evaluations, if it has run."""
        if self._evolution is None or (start := self._start_measures) is None:
            return ()
        scored = [(0, start), *((n, each) for n, _, each in self._evolution.evaluations if each)]
        metric = self.protocol.objective.metric
        return tuple(TuningPoint(self._sampling_budget + n, each[metric]) for n, each in scored)

    @property
    def episodes_left(self) -> int:
        """Return roughly how many episodes the tuning still needs.

        A tuning that may end early is expected to do so one evaluation after it first could.
        """
        if self.chosen:
            return 0
        left = 0 if self._evolution else self._sampling_budget - len(self._tried)
        if (schedule := self._schedule) is None or self.is_cut:
            return left
        evolution, seeds = self._evolution, len(self.protocol.search_seeds)
        expected, done = schedule.evaluations, evolution.episodes_done if evolution else 0
        if self._may_end_early:
            scored = sum(bool(each.measures) for each in evolution.evaluations) if evolution else 0
            expected = min(expected, max(_PATIENCE, scored) + 1)
        total = schedule.rounds * schedule.size + schedule.evaluations * seeds
        return left + max(0, total * expected // schedule.evaluations - done)

    def episodes(self) -> list[tuple[ControllerSpec, int]]:
        """Return the tuning episodes that can run next, each as a candidate and a traffic seed."""
        if self._evolution is None:
            return self._sampling_episodes
        if self._start_measures is None:
            return [(self._sampled, seed) for seed in self.protocol.search_seeds]
        return self._evolution.episodes()

    @cached_property
    def _schedule(self) -> Schedule | None:
        """Return the rounds of CMA-ES, or None if TPE gets the whole budget."""
        episodes = self.budget - _EPISODES_BEFORE_EVOLUTION
        is_long = self.protocol.definition.finetunes and episodes >= _FEWEST_EVOLUTION_EPISODES
        if is_long and len(_real_ranges(self.protocol.baseline_spaces[self.name])) > 1:
            return Schedule.of(episodes, _SIZE_PER_ROUND, _EVALUATIONS)
        return None

    @property
    def _may_end_early(self) -> bool:
        """Return whether the budget is the default. One that the user set is used in full."""
        return self.protocol.definition.config.baselines.tuning_episodes is None

    @cached_property
    def _evolution(self) -> Evolution | None:
        """Return the tuning's second stage, in which CMA-ES improves the first stage's winner.

        It tunes the numbers, and keeps that winner's other parameters. The result is None until the
        first stage, the search with TPE, has ended, and if that stage gets the whole budget.
        """
        if self._schedule is None or self._sampling_episodes:
            return None
        space, tuned = self.protocol.baseline_spaces[self.name], self._sampled.controller.tuned
        start = {key: (space.defaults | tuned)[key] for key in space.space}
        return Evolution(
            self.protocol,
            self.scores,
            {key: _axis(each, start[key]) for key, each in _real_ranges(space).items()},
            lambda values: self._spec(start | values),
            self._schedule,
            self.is_cut,
            has_stopped_gaining=self._has_stopped_gaining if self._may_end_early else None,
        )

    @cached_property
    def _start_measures(self) -> Scores | None:
        """Return the measures of TPE's winner on the search's seeds, once they are known."""
        row = self.protocol.episodes(self.scores, self._sampled, self.protocol.search_seeds)
        return mean_of(row) if row else None

    def _has_stopped_gaining(self, evaluations: Sequence[Evaluation]) -> bool:
        """Return whether none of the latest evaluations clearly beat the best one before them."""
        if self._start_measures is None or len(evaluations) < _PATIENCE:
            return False
        specs = (self._sampled, *(each.spec for each in evaluations))
        losses = [self._loss(spec, self._judging_seeds) for spec in specs]
        earlier = min(losses[:-_PATIENCE])
        return min(losses[-_PATIENCE:]) >= earlier - _LEAST_GAIN * abs(earlier)

    @property
    def _judging_seeds(self) -> list[int]:
        """Return the search's seeds on which CMA-ES is compared with its start, TPE's winner.

        The first is left out if there are others, since that winner was picked for its luck on it.
        """
        return self.protocol.search_seeds[1:] or self.protocol.search_seeds

    @property
    def _sampling_budget(self) -> int:
        """Return the episodes for TPE's candidates and their run-off."""
        return _EPISODES_BEFORE_EVOLUTION if self._schedule else self.budget

    @cached_property
    def _sampled(self) -> ControllerSpec:
        """Return the best of TPE's candidates, once they and their run-off have been scored."""
        seeds = [self._first_seed, *self._run_off_seeds]
        return min(self._best_two, key=lambda spec: self._loss(spec, seeds))

    @cached_property
    def _sampling_episodes(self) -> list[tuple[ControllerSpec, int]]:
        """Return the episodes that TPE's present round, or else the run-off, still lacks."""
        if not self.budget:
            return []
        protocol = self.protocol
        seeds = [*protocol.search_seeds, *self._run_off_seeds]
        if protocol.objective_on(self.scores, seeds).needs_existing:
            return [(protocol.baseline(EXISTING, {}), seed) for seed in seeds]
        # A space of a few choices may run out of candidates before the budget does.
        if len(self._tried) < self._num_candidates and (fresh := self._unscored_in_round()):
            return [(spec, self._first_seed) for spec in fresh]
        needed = [(spec, seed) for spec in self._best_two for seed in self._run_off_seeds]
        return [each for each in needed if self.protocol.key(*each) not in self.scores]

    @property
    def _first_seed(self) -> int:
        return self.protocol.search_seeds[0]

    @property
    def _run_off_seeds(self) -> list[int]:
        """Return the extra traffic seeds on which the best two tuning candidates are compared.

        The list is empty if the tuning's budget of episodes is too small for that.
        """
        seeds = self.protocol.run_off_seeds
        return seeds if self.budget >= _MIN_ROUND_SIZE + _RUN_OFF_SIZE * len(seeds) else []

    @property
    def _num_candidates(self) -> int:
        return self._sampling_budget - _RUN_OFF_SIZE * len(self._run_off_seeds)

    @cached_property
    def _tried(self) -> list[ControllerSpec]:
        """Return the baseline with each set of parameters that has been scored in its tuning.

        They are in the order in which the scores arrived. The evaluations of CMA-ES come later on
        the same seed, and are left out.
        """
        untuned = self.protocol.key(self._spec({}), self._first_seed)
        tried = [
            self._spec(key.controller.tuned)
            for key in self.scores
            if key.controller.baseline == self.name
            and key._replace(controller=key.controller.untuned) == untuned
        ]
        return tried[: self._num_candidates] if self._schedule else tried

    @cached_property
    def _best_two(self) -> list[ControllerSpec]:
        """Return the two sets of baseline parameters that are compared on extra traffic seeds.

        A narrow lead on one seed may be luck. So if the untuned baseline is close to the best
        candidate, it is one of the two, and it wins a tie.
        """

        def sort_key(spec: ControllerSpec) -> tuple[float, int]:
            return self._loss(spec, [self._first_seed]), len(spec.controller.tuned)

        best, *others = sorted(self._tried, key=sort_key)
        untuned, best_loss = self._spec({}), sort_key(best)[0]
        close_lead = _CLOSE_LEAD * abs(best_loss)
        is_close = untuned in others and sort_key(untuned)[0] - best_loss <= close_lead
        return [untuned, best] if is_close else [best, *others[:1]]

    def _unscored_in_round(self) -> list[ControllerSpec]:
        """Return the baseline parameters in the present round of tuning that have no score yet.

        The untuned baseline and the search space's initial points come before Optuna's suggestions.
        """
        size = max(_MIN_ROUND_SIZE, math.ceil(self._num_candidates / _MAX_ROUNDS))
        earlier = self._tried[: len(self._tried) // size * size]
        size = min(size, self._num_candidates - len(earlier))
        baseline_space = self.protocol.baseline_space_for(self.name, self.setting)
        history = sorted(
            (self._loss(each, [self._first_seed]), json.dumps(each.controller.tuned))
            for each in earlier
        )
        seed = self.protocol.definition.config.seed
        spare = _SPARE_SUGGESTIONS * (1 if _real_ranges(baseline_space) else self._num_candidates)
        suggested = _suggestions(baseline_space, tuple(history), size + spare, seed)
        specs = map(self._spec, ({}, *baseline_space.initial_points, *suggested))
        candidates = {spec.controller: spec for spec in specs}
        fresh = [spec for spec in candidates.values() if spec not in earlier][:size]
        return [spec for spec in fresh if spec not in self._tried]

    def _spec(self, tuned: Params) -> ControllerSpec:
        return self.protocol.baseline(self.name, self.setting, tuned)

    def _loss(self, spec: ControllerSpec, seeds: list[int]) -> float:
        """Return a candidate's mean objective on `seeds`, with the sign that makes lower better."""
        objective = self.protocol.objective_on(self.scores, seeds)
        episodes = self.protocol.episodes(self.scores, spec, seeds) or []
        if excess := objective.total_excess(mean_of(episodes)):
            return _BROKEN_LIMIT * (1 + excess)
        return objective.loss(statistics.fmean(each[objective.metric] for each in episodes))


@functools.lru_cache(maxsize=64)
def _suggestions(
    baseline_space: BaselineSpace, history: tuple[tuple[float, str], ...], count: int, seed: int
) -> list[Params]:
    """Return `count` sets of baseline parameters that Optuna's TPE sampler suggests.

    `history` holds each earlier candidate's loss and its parameters as JSON, so that the arguments
    can be cached. Candidates outside the search space are not shown to the sampler.
    """
    space = {key: distribution_of(dimension) for key, dimension in baseline_space.space.items()}
    round_seed = (seed + len(history)) % 2**32
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=1, multivariate=True, constant_liar=True, seed=round_seed
    )
    study = optuna.create_study(sampler=sampler)
    for loss, params_json in history:
        values = baseline_space.defaults | json.loads(params_json)
        known = {key: values[key] for key in space}
        is_inside = all(known[key] in baseline_space.space[key] for key in space)
        if is_inside and baseline_space.defaults | known == values:
            trial = optuna.trial.create_trial(params=known, distributions=space, value=loss)
            study.add_trial(trial)
    asked = [study.ask(space).params for _ in range(count)]
    return [{key: _rounded(value) for key, value in params.items()} for params in asked]


def _real_ranges(space: BaselineSpace) -> dict[str, Range]:
    """Return the parameters that take any number within a range. CMA-ES needs two or more."""
    ranges = {key: each for key, each in space.space.items() if isinstance(each, Range)}
    return {key: each for key, each in ranges.items() if not each.integer}


def _axis(dimension: Range, start: float) -> Axis:
    """Return the axis on which CMA-ES tunes a parameter within its range, beginning at `start`."""
    low, high = dimension.low, dimension.high
    span = math.log(high / low) if dimension.log else high - low
    return Axis(min(high, max(low, start)), span / _SCALES_IN_A_RANGE, low, high, dimension.log)


def _rounded(value: float | str) -> float | str:
    """Round a float to four significant digits, and return any other value unchanged."""
    return float(f"{value:.4g}") if isinstance(value, float) else value
