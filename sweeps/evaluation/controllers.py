"""Who can be scored in a sweep, under which rules, and on which traffic."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sweeps.config.keys import marked, role_of, with_values
from sweeps.config.schema import Config, Role, Trait
from sweeps.config.search_space import Params
from sweeps.config.sweep_config import SweepConfig
from sweeps.problems import EXISTING, BaselineSpace, Objective, Problem, Scores, mean_of
from sweeps.problems.base import HasTunableBaselines
from sweeps.search.ranking import fingerprint
from sweeps.storage.records import TrialRecord
from sweeps.storage.scores import TUNED, ConfigValues, ControllerKey, EpisodeKey, ScoreKey
from sweeps.training import seeds

SCALE = "scenario.scale"
_MOST_TUNING_EPISODES = 100
"""Unless more are asked for. A handful of knobs gains nothing from more."""


@dataclass(frozen=True)
class ControllerSpec:
    """A contender under its rules, with the config that runs it."""

    name: str
    controller_key: ControllerKey
    rules: ConfigValues
    traffic: ConfigValues
    config: Config
    record: TrialRecord | None = None
    """The training whose weights it is. None for a baseline."""


class EvaluationProtocol:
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
        self.baselines = tuple(
            b for b in problem.baselines if b not in (config.baselines.skip or ())
        )
        self.baseline_spaces = (
            problem.baseline_spaces if isinstance(problem, HasTunableBaselines) else {}
        )
        self.episode_steps = episode_steps
        self.ignores_seed, self.ignored_seed_warning = ignores_seed, problem.ignored_seed_warning
        trained = round(definition.budget.steps / episode_steps) if episode_steps else 0
        asked = config.baselines.tuning_episodes
        self.tuning_episodes = min(trained, _MOST_TUNING_EPISODES) if asked is None else asked
        self.search_seeds = seeds.search_traffic(config)
        self.run_off_seeds = seeds.run_off_traffic(config)
        self.finals_seeds = seeds.finals_traffic(config)
        self._today = problem.configured(definition.baseline_config.scenario)
        self._digest = scenario_digest[:16]
        self._own_traffic = _traffic(config)
        self._known: dict[tuple[object, ...], ControllerSpec] = {}
        self._spaces_by_rules: dict[tuple[str, str], BaselineSpace] = {}

    def searched_rules(self, setting: Params) -> Params:
        values = self.definition.values(setting)
        return {key: value for key, value in values.items() if role_of(key) is Role.RULES}

    def baseline(self, name: str, setting: Params, tuned: Params | None = None) -> ControllerSpec:
        """A baseline as it meets this setting: under the same rules, unless it is `existing`."""
        rules = {} if name == EXISTING else self.searched_rules(setting)
        if (known := (name, fingerprint(rules), fingerprint(tuned or {}))) not in self._known:
            config = with_values(self.definition.baseline_config, rules)
            settings = _of_scenario(marked(config, Role.LEARNING))
            settings |= {TUNED + key: value for key, value in (tuned or {}).items()}
            controller_key = ControllerKey(name, None, ConfigValues(settings))
            self._known[known] = ControllerSpec(
                name, controller_key, _rules(config), self._own_traffic, config
            )
        return self._known[known]

    def baseline_space_for(self, name: str, setting: Params) -> BaselineSpace:
        if (
            known := (name, fingerprint(self.searched_rules(setting)))
        ) not in self._spaces_by_rules:
            baseline_spaces = self.baseline_spaces[name]
            if baseline_spaces.existing_params and not self.unlike_existing(setting):
                baseline_spaces = dataclasses.replace(
                    baseline_spaces,
                    initial_points=(
                        baseline_spaces.existing_params,
                        *baseline_spaces.initial_points,
                    ),
                )
            self._spaces_by_rules[known] = baseline_spaces
        return self._spaces_by_rules[known]

    def at_scale(self, spec: ControllerSpec, scale: float) -> ControllerSpec:
        if (known := (spec.name, spec.controller_key, spec.rules, scale)) not in self._known:
            config = with_values(spec.config, {SCALE: scale})
            self._known[known] = dataclasses.replace(spec, traffic=_traffic(config), config=config)
        return self._known[known]

    def trained(self, record: TrialRecord) -> ControllerSpec:
        """The weights that stand for a training, under the rules that it was trained with."""
        assert record.scored is not None
        if (known := (record.label, record.scored.digest)) not in self._known:
            config = self.definition.trial_config(record.params, record.seed)
            learning, carried = marked(config, Role.LEARNING), marked(config, Trait.CARRIED)
            model = {key: value for key, value in carried.items() if key.startswith("model.")}
            controller_key = ControllerKey(
                None, record.scored.digest, ConfigValues(_of_scenario(learning) | model)
            )
            self._known[known] = ControllerSpec(
                record.label, controller_key, _rules(config), self._own_traffic, config, record
            )
        return self._known[known]

    def key(self, spec: ControllerSpec, traffic_seed: int) -> ScoreKey:
        case = EpisodeKey(self._digest, spec.traffic, traffic_seed)
        return ScoreKey(spec.controller_key, spec.rules, case)

    def episodes(
        self, scores: Mapping[ScoreKey, Scores], spec: ControllerSpec, seeds: Sequence[int]
    ) -> list[Scores] | None:
        """None until it has been scored on all these seeds."""
        keys = [self.key(spec, seed) for seed in seeds]
        return [scores[key] for key in keys] if all(key in scores for key in keys) else None

    def objective_on(self, scores: Mapping[ScoreKey, Scores], seeds: Sequence[int]) -> Objective:
        """With the bounds that `existing` sets on these seeds, once it has been scored on them."""
        if not self.objective.needs_existing:
            return self.objective
        today = self.episodes(scores, self.baseline(EXISTING, {}), seeds)
        return self.objective.beside(mean_of(today)) if today else self.objective

    def unlike_existing(self, setting: Params) -> tuple[str, ...]:
        if EXISTING not in self.baselines:
            return ()
        ruled = with_values(self.definition.baseline_config, self.searched_rules(setting))
        return tuple(self._today.unlike_existing(ruled.scenario))


def _traffic(config: Config) -> ConfigValues:
    paths, traffic = marked(config, Trait.PATH), _of_scenario(marked(config, Role.TRAFFIC))
    return ConfigValues({key: value for key, value in traffic.items() if key not in paths})


def _rules(config: Config) -> ConfigValues:
    return ConfigValues(marked(config, Role.RULES))


def _of_scenario(values: Params) -> Params:
    return {key: value for key, value in values.items() if key.startswith("scenario.")}
