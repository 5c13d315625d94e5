"""This module defines which controllers a sweep scores, under which rules and on which seeds.

A controller is a baseline or a trained policy. A rule is a config key that constrains both alike,
such as the yellow time.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sweeps.config.keys import marked, role_of, with_values
from sweeps.config.schema import Config, Role, Trait
from sweeps.config.search_space import Params
from sweeps.config.sweep_config import SweepConfig
from sweeps.problems import EXISTING, BaselineSpace, Objective, Problem, Scores, mean_of
from sweeps.problems.base import HasSignalPrograms, HasTunableBaselines
from sweeps.search.ranking import fingerprint
from sweeps.storage.records import TrialRecord, WeightsEvaluation
from sweeps.storage.scores import CODE, TUNED, ConfigValues, ControllerKey, EpisodeKey, ScoreKey
from sweeps.training import seeds

SCALE = "scenario.scale"
_MAX_TUNING_EPISODES = 100
"""Without fine-tuning, this caps the default of `baselines.tuning_episodes`.

The tuning then ranks its candidates on one traffic seed, which more episodes would only overfit.
"""


@dataclass(frozen=True)
class ControllerSpec:
    """A ControllerSpec describes a controller to score, with its rules, traffic and config."""

    name: str
    controller: ControllerKey
    rules: ConfigValues
    traffic: ConfigValues
    config: Config
    record: TrialRecord | None = None
    """The training run that produced the weights, or None for a baseline."""
    weights: WeightsEvaluation | None = None
    """Which of that run's weights to load. Any tuned values are offsets to add to them."""


class EvaluationProtocol:
    """An EvaluationProtocol fixes how a sweep scores its policies and baselines.

    It holds the objective and each stage's traffic seeds. It builds the `ControllerSpec` of any
    baseline or training run, and the key under which an episode's scores are stored. It runs no
    episodes itself.
    """

    def __init__(
        self,
        definition: SweepConfig,
        problem: Problem,
        scenario_digest: str,
        episode_steps: int | None = None,
        ignores_seed: bool = False,
    ) -> None:
        config = definition.config
        self.definition, self.objective = definition, problem.objective
        skipped = config.baselines.skip or ()
        self.baselines = tuple(name for name in problem.baselines if name not in skipped)
        self._existing_problem = problem = problem.configured(definition.baseline_config.scenario)
        spaces = problem.baseline_spaces if isinstance(problem, HasTunableBaselines) else {}
        self.baseline_spaces = spaces
        self.episode_steps = episode_steps
        self.ignores_seed, self.ignored_seed_warning = ignores_seed, problem.ignored_seed_warning
        per_trial = round(definition.budget.steps / episode_steps) if episode_steps else 0
        by_default = min(per_trial, _MAX_TUNING_EPISODES)
        if definition.finetunes:
            by_default = per_trial + config.finetune.episodes
        requested = config.baselines.tuning_episodes
        self.tuning_episodes = by_default if requested is None else requested
        self.search_seeds = seeds.search_traffic_seeds(config)
        self.run_off_seeds = seeds.run_off_traffic_seeds(config)
        self.finals_seeds = seeds.finals_traffic_seeds(config)
        self._scenario_digest = scenario_digest[:16]
        self._sweep_traffic = _traffic(config)
        self._specs: dict[tuple[object, ...], ControllerSpec] = {}
        self._spaces_by_rules: dict[tuple[str, str], BaselineSpace] = {}

    def searched_rules(self, setting: Params) -> Params:
        """Return the values that a setting gives to rule keys, such as `scenario.yellow_s`."""
        values = self.definition.values(setting)
        return {key: value for key, value in values.items() if role_of(key) is Role.RULES}

    def baseline(self, name: str, setting: Params, tuned: Params | None = None) -> ControllerSpec:
        """Return the spec with which to score the baseline `name`, with the parameters `tuned`.

        It runs under the rules, such as the yellow time, that the searched values in `setting`
        give. The baseline `existing`, the network's own control, always keeps its own rules.
        """
        rules = {} if name == EXISTING else self.searched_rules(setting)
        if (cache_key := (name, fingerprint(rules))) not in self._specs:
            config = with_values(self.definition.baseline_config, rules)
            settings = _scenario_keys(marked(config, Role.LEARNING))
            problem = self._existing_problem
            if isinstance(problem, HasTunableBaselines) and (code := problem.baseline_code(name)):
                settings[CODE] = code  # An edit then leaves the earlier scores unused.
            controller = ControllerKey(name, None, ConfigValues(settings))
            self._specs[cache_key] = ControllerSpec(
                name, controller, _rules(config), self._sweep_traffic, config
            )
        return _with_tuned(self._specs[cache_key], tuned) if tuned else self._specs[cache_key]

    def baseline_space_for(self, name: str, setting: Params) -> BaselineSpace:
        """Return the search space in which a baseline is tuned under the rules of `setting`.

        If those rules allow it, the params that reproduce `existing` are the first initial point.
        """
        cache_key = name, fingerprint(self.searched_rules(setting))
        if cache_key not in self._spaces_by_rules:
            space = self.baseline_spaces[name]
            if space.existing_params and not self.unlike_existing(setting):
                points = (space.existing_params, *space.initial_points)
                space = dataclasses.replace(space, initial_points=points)
            self._spaces_by_rules[cache_key] = space
        return self._spaces_by_rules[cache_key]

    def at_scale(self, spec: ControllerSpec, scale: float) -> ControllerSpec:
        """Return a copy of `spec` that runs at another demand level, `scenario.scale`."""
        if (cache_key := (spec.name, spec.controller, spec.rules, scale)) not in self._specs:
            config = with_values(spec.config, {SCALE: scale})
            scaled = dataclasses.replace(spec, traffic=_traffic(config), config=config)
            self._specs[cache_key] = scaled
        return self._specs[cache_key]

    def trained(self, record: TrialRecord) -> ControllerSpec:
        """Return the controller that plays a training run's scored weights, ready to be scored.

        It runs under the rules of its training, such as the yellow time.
        """
        return self._policy(record, record.scored)

    def best_of(self, record: TrialRecord, offsets: Params | None = None) -> ControllerSpec:
        """Return the controller that plays a training run's best weights.

        `offsets` are fine-tuning's changes to those weights, as `tunable_weights` names them.
        """
        spec = self._policy(record, record.best)
        return _with_tuned(spec, offsets) if offsets else spec

    def signals(self, spec: ControllerSpec) -> HasSignalPrograms:
        """Return the scenario of traffic lights under this controller's config."""
        problem = self._existing_problem.configured(spec.config.scenario)
        assert isinstance(problem, HasSignalPrograms)
        return problem

    def key(self, spec: ControllerSpec, traffic_seed: int) -> ScoreKey:
        """Return the key under which a controller's episode on one traffic seed is stored."""
        episode_key = EpisodeKey(self._scenario_digest, spec.traffic, traffic_seed)
        return ScoreKey(spec.controller, spec.rules, episode_key)

    def episodes(
        self, scores: Mapping[ScoreKey, Scores], spec: ControllerSpec, seeds: Sequence[int]
    ) -> list[Scores] | None:
        """Return a controller's scores on each of `seeds`, or None if any is still missing."""
        keys = [self.key(spec, seed) for seed in seeds]
        return [scores[key] for key in keys] if all(key in scores for key in keys) else None

    def objective_on(self, scores: Mapping[ScoreKey, Scores], seeds: Sequence[int]) -> Objective:
        """Return the objective, with the bounds of any limits that refer to `existing` filled in.

        Such a bound is the mean of `existing` on `seeds`. It stays open until that baseline has
        been scored on all of them.
        """
        objective = self.objective
        if not objective.needs_existing:
            return objective
        existing = self.episodes(scores, self.baseline(EXISTING, {}), seeds)
        return objective.with_existing_bounds(mean_of(existing)) if existing else objective

    def unlike_existing(self, setting: Params) -> tuple[str, ...]:
        """Return a phrase for each rule of `setting` that the network's own control breaks.

        A rule is a constraint such as the yellow time. The result is empty if the baseline
        `existing` is not among the sweep's baselines.
        """
        if EXISTING not in self.baselines:
            return ()
        ruled = with_values(self.definition.baseline_config, self.searched_rules(setting))
        return tuple(self._existing_problem.unlike_existing(ruled.scenario))

    def _policy(self, record: TrialRecord, weights: WeightsEvaluation | None) -> ControllerSpec:
        """Return the controller that plays one version of a training run's weights."""
        assert weights is not None
        if (cache_key := (record.label, weights.digest)) not in self._specs:
            config = self.definition.trial_config(record.params, record.seed)
            learning, carried = marked(config, Role.LEARNING), marked(config, Trait.CARRIED)
            model = {key: value for key, value in carried.items() if key.startswith("model.")}
            settings = ConfigValues(_scenario_keys(learning) | model)
            controller, traffic = ControllerKey(None, weights.digest, settings), self._sweep_traffic
            self._specs[cache_key] = ControllerSpec(
                record.label, controller, _rules(config), traffic, config, record, weights
            )
        return self._specs[cache_key]


def _with_tuned(spec: ControllerSpec, tuned: Params) -> ControllerSpec:
    """Return a copy of an untuned controller with these tuned values."""
    settings = spec.controller.settings.values | {TUNED + k: value for k, value in tuned.items()}
    controller = dataclasses.replace(spec.controller, settings=ConfigValues(settings))
    return dataclasses.replace(spec, controller=controller)


def _traffic(config: Config) -> ConfigValues:
    """Return the config values that determine the traffic. File paths are left out."""
    paths, traffic = marked(config, Trait.PATH), _scenario_keys(marked(config, Role.TRAFFIC))
    return ConfigValues({key: value for key, value in traffic.items() if key not in paths})


def _rules(config: Config) -> ConfigValues:
    return ConfigValues(marked(config, Role.RULES))


def _scenario_keys(values: Params) -> Params:
    return {key: value for key, value in values.items() if key.startswith("scenario.")}
