"""This module tunes a sweep's baselines and summarises their scores.

It runs no episodes itself. From the scores so far, which are its only state, it works out which
episodes are needed next and which parameters have won.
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
from sweeps.search.statistics import t_interval
from sweeps.storage.result import Baseline
from sweeps.storage.run_folder import baseline_file
from sweeps.storage.scores import ScoreKey

_MIN_ROUND_SIZE = 4
_MAX_ROUNDS = 5
_RUN_OFF_SIZE = 2
_CLOSE_LEAD = 0.05
"""A lead over the untuned baseline of at most this fraction may be luck."""
_SPARE_SUGGESTIONS = 2
"""How many extra suggestions each round asks for, in case some repeat earlier candidates."""


@dataclass(frozen=True)
class Baselines:
    """This class tracks the tuning and the scores of all baseline controllers.

    They run under the rules, such as the yellow time, of one setting of the searched keys.
    """

    protocol: EvaluationProtocol
    scores: Mapping[ScoreKey, Scores]
    setting: Params | None
    """The setting under whose rules the baselines run, or None while it is not yet known."""

    @cached_property
    def tunings(self) -> dict[str, "BaselineTuning"]:
        """Return each baseline's `BaselineTuning`, the state of its parameter search, by name."""
        names, setting = self.protocol.baselines, self.setting or {}
        return {name: BaselineTuning(self.protocol, name, setting, self.scores) for name in names}

    @cached_property
    def specs(self) -> list[ControllerSpec]:
        """Return each baseline with its best parameters, ready to be scored.

        Until the rules to run under (such as the yellow time) are known and every tuning is over,
        the list holds at most `existing`, the network's own control.
        """
        chosen = [tuning.chosen for tuning in self.tunings.values()]
        are_ready = all(chosen) and self.setting is not None
        return [each for each in chosen if each and (are_ready or each.name == EXISTING)]

    @property
    def files(self) -> dict[str, str]:
        """Return the file in the run folder that describes each tunable baseline, by name."""
        spaces = {n: s for n, s in self.protocol.baseline_spaces.items() if n in self.tunings}
        return {name: space.programs_file or baseline_file(name) for name, space in spaces.items()}

    @property
    def warnings(self) -> Iterator[str]:
        """Yield a warning for each baseline whose tuning did not beat the network's own signals."""
        for spec in self.specs:
            baseline_space = self.protocol.baseline_spaces.get(spec.name)
            if baseline_space and spec.controller.tuned == baseline_space.existing_params:
                yield (
                    f"Tuning found no {spec.name} control that does better than the network's "
                    "own programs, so that baseline keeps them."
                )

    def needed_episodes(self, rules_are_final: bool) -> Iterator[tuple[ControllerSpec, int]]:
        """Yield the (controller, traffic seed) pairs that the baselines need now, scored or not.

        Except for the baseline `existing`, episodes on the finals' seeds wait until
        `rules_are_final`, which says that rules such as the yellow time can no longer change.
        """
        protocol = self.protocol
        for name, tuning in self.tunings.items():
            if self.setting is None and name != EXISTING:
                continue
            yield from tuning.episodes()
            seeds = protocol.search_seeds
            if protocol.definition.has_finals and (rules_are_final or name == EXISTING):
                seeds = seeds + protocol.finals_seeds
            yield from ((tuning.chosen, seed) for seed in seeds if tuning.chosen)

    def episodes_by_name(self, seeds: list[int]) -> dict[str, list[Scores]]:
        """Return the scores on `seeds` of each baseline that has been scored on all of them."""
        rows = {spec.name: self.protocol.episodes(self.scores, spec, seeds) for spec in self.specs}
        return {name: row for name, row in rows.items() if row}

    def results(self, seeds: list[int]) -> dict[str, Baseline]:
        """Return each baseline's entry for result.json, with its mean and interval on `seeds`.

        `existing` may appear before the others, which appear together and in their fixed order.
        """
        protocol, objective = self.protocol, self.protocol.objective
        searched = self.episodes_by_name(protocol.search_seeds)
        shown, baselines = self.episodes_by_name(seeds), {}
        all_scored = len(searched) == len(protocol.baselines)
        for spec in self.specs:
            if (name := spec.name) in searched and (all_scored or name == EXISTING):
                estimate = t_interval([episode[objective.metric] for episode in shown[name]])
                search_measures = mean_of(searched[name])
                baselines[name] = Baseline(
                    *estimate.at_least(objective.floor),
                    seeds=tuple(seeds),
                    measures=mean_of(shown[name]),
                    search_mean=search_measures[objective.metric],
                    search_measures=search_measures,
                    rules={} if name == EXISTING else protocol.searched_rules(self.setting or {}),
                    tuned=spec.controller.tuned,
                    tuning_episodes=self.tunings[name].budget,
                    file=self.files.get(name),
                )
        return baselines


@dataclass(frozen=True)
class BaselineTuning:
    """A BaselineTuning works out how far the tuning of one baseline has come.

    Candidates are scored on one traffic seed, in rounds. Optuna's TPE sampler suggests each round
    from the rounds before it. If the budget allows, the best two candidates then have a run-off on
    further seeds.
    """

    protocol: EvaluationProtocol
    name: str
    setting: Params
    """The setting under whose rules the baseline runs."""
    scores: Mapping[ScoreKey, Scores]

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
        seeds = [self._first_seed, *self._run_off_seeds]
        return min(self._best_two, key=lambda spec: self._loss(spec, seeds))

    @property
    def episodes_left(self) -> int:
        """Return roughly how many episodes the tuning still needs."""
        return 0 if self.chosen else self.budget - len(self._tried)

    def episodes(self) -> list[tuple[ControllerSpec, int]]:
        """Return the tuning episodes that can run next, each as a candidate and a traffic seed."""
        if not self.budget:
            return []
        if len(self._tried) < self._num_candidates:
            return [(spec, self._first_seed) for spec in self._unscored_in_round()]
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
        return self.budget - _RUN_OFF_SIZE * len(self._run_off_seeds)

    @cached_property
    def _tried(self) -> list[ControllerSpec]:
        """Return the baseline with each set of parameters that has been scored in its tuning.

        They are in the order in which the scores arrived.
        """
        untuned = self.protocol.key(self._spec({}), self._first_seed)
        return [
            self._spec(key.controller.tuned)
            for key in self.scores
            if key.controller.baseline == self.name and key[1:] == untuned[1:]
        ]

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
        suggested = _suggestions(baseline_space, tuple(history), size + _SPARE_SUGGESTIONS, seed)
        specs = map(self._spec, ({}, *baseline_space.initial_points, *suggested))
        candidates = {spec.controller: spec for spec in specs}
        fresh = [spec for spec in candidates.values() if spec not in earlier][:size]
        return [spec for spec in fresh if spec not in self._tried]

    def _spec(self, tuned: Params) -> ControllerSpec:
        return self.protocol.baseline(self.name, self.setting, tuned)

    def _loss(self, spec: ControllerSpec, seeds: list[int]) -> float:
        """Return a candidate's mean objective on `seeds`, with the sign that makes lower better."""
        objective = self.protocol.objective
        episodes = self.protocol.episodes(self.scores, spec, seeds) or []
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


def _rounded(value: float | str) -> float | str:
    """Round a float to four significant digits, and return any other value unchanged."""
    return float(f"{value:.4g}") if isinstance(value, float) else value
