"""This module declares every config key, with its type, range and default.

docs/configuration.md explains what the keys do. Each key's annotation also gives it a `Role` and
any number of `Trait`s, which say how a sweep treats the key. Other code selects keys by these
marks, with `sweeps.config.keys.marked`.
"""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated, Any, Literal

from annotated_types import Interval
from pydantic import AfterValidator

from traffic_env.errors import ScenarioError
from traffic_env.highway.settings import HighwaySettings
from traffic_env.signals.observations import split_observation
from traffic_env.signals.plugins import is_plugin
from traffic_env.signals.settings import SignalSettings

LARGEST_SCALE = 100
UNNAMED = "unnamed"
"""`model=custom` sets `model.module` to this value, which the user must replace."""
PRETRAINED, INIT_FROM_BASELINE = "pretrained", "rival"
"""These are the values of `model.init` that are not the path of a folder."""


class Role(Enum):
    """A Role says how a sweep treats a config key, such as whether each value gets its own sweep.

    Each key has one: its own, or else its section's.
    """

    TRAFFIC = auto()
    """The key changes what is measured. Scores are not comparable, so each value gets a sweep."""
    RULES = auto()
    """The key constrains all controllers alike. Baselines are scored under the winner's values."""
    LEARNING = auto()
    """The key concerns only one policy and its training."""
    REPLICATE = auto()
    """The key's values repeat a setting, which is judged by the mean of those trials."""
    SEARCH = auto()
    """The key decides how trials are chosen and stopped. Each swept value gets its own sweep."""
    INVOCATION = auto()
    """The key may change each time the sweep's command is run, and cannot be swept."""


class Trait(Enum):
    """A Trait marks a config key for special handling, such as being saved with a policy.

    A key has exactly one `Role`, but may have any number of traits.
    """

    CARRIED = auto()
    """The value is saved with a policy, and is used wherever the policy is loaded."""
    FIXED = auto()
    """A policy's weights work only with the value that they were trained with."""
    PATH = auto()
    """The key names input files, which are identified by their contents and not by their path."""
    OPEN = auto()
    """The key is a mapping whose keys the user chooses. Each can be set or searched on its own."""
    LATER = auto()
    """The oldest stored sweeps lack the key, so it must not rename a sweep that does not use it.

    See storage/old_formats.py.
    """


CARRIED, FIXED, PATH = Trait.CARRIED, Trait.FIXED, Trait.PATH
OPEN, LATER = Trait.OPEN, Trait.LATER

Positive = Annotated[float, Interval(gt=0)]
NotNegative = Annotated[float, Interval(ge=0)]
Fraction = Annotated[float, Interval(ge=0, le=1)]
Scale = Annotated[float, Interval(gt=0, le=LARGEST_SCALE)]
AtLeast0 = Annotated[int, Interval(ge=0)]
AtLeast1 = Annotated[int, Interval(ge=1)]
AtLeast2 = Annotated[int, Interval(ge=2)]
LayerWidth = Annotated[int, Interval(ge=1, le=8192)]
BaselineName = Literal[
    "actuated", "max_pressure", "retimed", "drivers", "full_throttle", "metering"
]


Direction = Literal["min", "max"]
RETURN = "return"
OBSERVATION = "scenario.observation"
PLUGIN_KEYS = ("scenario.reward", OBSERVATION)
"""These keys may name a plug-in. Its arguments are under the same key with `_args` appended."""


def _single_if_one(values: list[str] | None) -> list[str] | str | None:
    """Return the only entry of a list, so that `[a]` and `a` mean the same, or else the list."""
    return values[0] if values and len(values) == 1 else values


def _default_if_return(objective: list[str] | str | None) -> list[str] | str | None:
    """Return a value of `scenario.objective` unchanged, or None if it is the word "return".

    `scenario.objective=return` means the default objective, for which None stands.
    """
    return None if objective == RETURN else objective


def _as_list(value: list[Any] | str | None) -> list[str]:
    return value if isinstance(value, list) else [value] if value else []


def is_target(text: str) -> bool:
    """Return whether a text names Python code as `module:name`, and not by its file's name."""
    return bool(re.fullmatch(r"\w[\w.]*:\w+", text)) and ".py:" not in text


def check_target(key: str, target: object) -> None:
    """Raise `ScenarioError` unless the value of `key` names a plug-in as `module:name`."""
    if not is_target(str(target)):
        raise ScenarioError(
            f"{key} is {target}. For the function or class my_name in my_file.py, write "
            "my_file:my_name, and run sweeps from the folder with that file."
        )


@dataclass
class _AnyScenario:
    """This base class holds the `scenario` keys that every kind of scenario has."""

    objective: Annotated[
        list[str] | str | None, AfterValidator(_single_if_one), AfterValidator(_default_if_return)
    ] = None
    """None or `return` means the default: the delay, or the return of the user's environment."""
    files: list[str] | None = None
    """These are further files that the user's environment or model reads."""

    @property
    def objectives(self) -> list[str]:
        """Return the measures that `objective` names, of which the first picks the winner."""
        return _as_list(self.objective)

    @property
    def code(self) -> str | None:
        """Return the id or `module:Name` of the user's environment, or None if there is none."""
        return None

    @property
    def plugins(self) -> list[str]:
        """Return the `module:name` of the user's reward and of their features, if there are any."""
        return []

    @property
    def arguments(self) -> list[dict[str, Any]]:
        """Return the mappings of arguments for the user's code, which may name files."""
        return []


@dataclass
class _SumoScenario(_AnyScenario):
    """This base class holds the `scenario` keys that the built-in SUMO scenarios share."""

    limits: Annotated[dict[str, Any], OPEN, LATER] = field(default_factory=dict)
    """This maps a measure to its worst accepted value, which is a number or `existing`."""


@dataclass
class SignalsConfig(_SumoScenario, SignalSettings):
    """A SignalsConfig holds the `scenario` keys for the control of traffic lights.

    The keys that it shares with `SignalSettings` get their defaults and valid ranges from there.
    """

    kind: Literal["signals"] = "signals"
    sumocfg: Annotated[str | None, PATH] = None
    town: Annotated[AtLeast0 | None, LATER] = None
    """This is the number of a generated network to use in place of the arterial."""
    also: Annotated[list[str] | None, PATH, LATER] = None
    """These are further days for the same policy: demand levels, route files, networks or towns."""
    begin: str | None = None
    end: str | None = None
    scale: Annotated[Scale, LATER] = 1.0
    lights: Annotated[list[str] | None, Role.RULES] = SignalSettings.lights
    yellow_s: Annotated[float | None, Role.RULES] = SignalSettings.yellow_s
    min_green_s: Annotated[float | None, Role.RULES, CARRIED] = SignalSettings.min_green_s
    max_red_s: Annotated[float, Role.RULES, CARRIED] = SignalSettings.max_red_s
    max_green_s: Annotated[float | None, Role.RULES, CARRIED, LATER] = SignalSettings.max_green_s
    phase_order: Annotated[str, Role.RULES, CARRIED, LATER] = SignalSettings.phase_order
    switching: Annotated[str, Role.RULES, CARRIED, LATER] = SignalSettings.switching
    decision_s: Annotated[float, Role.RULES, CARRIED] = SignalSettings.decision_s
    reach_m: Annotated[float, Role.RULES, CARRIED] = SignalSettings.reach_m
    observation: Annotated[str, Role.LEARNING, CARRIED, FIXED] = str(SignalSettings.observation)
    reward: Annotated[str, Role.LEARNING] = str(SignalSettings.reward)
    observation_args: Annotated[dict[str, Any], Role.LEARNING, OPEN, CARRIED, LATER] = field(
        default_factory=dict
    )
    reward_args: Annotated[dict[str, Any], Role.LEARNING, OPEN, LATER] = field(default_factory=dict)
    priority: Annotated[dict[str, Any], Role.LEARNING, OPEN, CARRIED, LATER] = field(
        default_factory=dict
    )
    co2: Annotated[bool, Role.LEARNING] = False

    @property
    def plugins(self) -> list[str]:
        """Return the `module:name` of the user's reward and of their features, if there are any."""
        return list(self._plugins_by_key.values())

    @property
    def arguments(self) -> list[dict[str, Any]]:
        """Return the arguments of the user's reward and of their features."""
        return [self.reward_args, self.observation_args]

    @property
    def _plugins_by_key(self) -> dict[str, str]:
        named = {"reward": self.reward, "observation": split_observation(self.observation)[1]}
        return {key: str(target) for key, target in named.items() if is_plugin(target)}

    def check(self) -> None:
        """Raise `ScenarioError` if a value is invalid, or if two keys each name a network."""
        super().check()
        for key, target in self._plugins_by_key.items():
            check_target(key, target)
        if self.sumocfg is not None and self.town is not None:
            raise ScenarioError("town and scenario.sumocfg each name a network. Leave one out.")


@dataclass
class HighwayConfig(_SumoScenario, HighwaySettings):
    """A HighwayConfig holds the `scenario` keys for automated cars on the highway or the merge.

    The keys that it shares with `HighwaySettings` get their defaults and valid ranges from there.
    """

    kind: Annotated[Literal["highway"], CARRIED] = "highway"
    step_s: Annotated[float, CARRIED] = HighwaySettings.step_s
    acceleration_mps2: Annotated[float, Role.RULES, CARRIED] = HighwaySettings.acceleration_mps2
    safe_speed: Annotated[bool, Role.RULES, CARRIED] = HighwaySettings.safe_speed
    entry_speed: Annotated[str, LATER] = HighwaySettings.entry_speed
    decision_steps: Annotated[int, Role.RULES, CARRIED, LATER] = HighwaySettings.decision_steps
    sees_merge: Annotated[bool, Role.LEARNING, CARRIED, FIXED, LATER] = HighwaySettings.sees_merge
    shared_reward: Annotated[bool, Role.LEARNING, LATER] = HighwaySettings.shared_reward


@dataclass
class GymConfig(_AnyScenario):
    """A GymConfig holds the `scenario` keys for an environment that the user supplies."""

    kind: Annotated[Literal["gym"], CARRIED] = "gym"
    env: str | None = None
    env_config: Annotated[dict[str, Any], Role.RULES, OPEN, CARRIED] = field(default_factory=dict)
    """Only the user knows which arguments constrain a controller, so all count as rules."""
    direction: Annotated[list[Direction] | Direction | None, AfterValidator(_single_if_one)] = None
    aggregate: Literal["last", "mean", "sum"] = "last"
    existing: Annotated[dict[str, Any], OPEN] = field(default_factory=dict)
    """These changes to `env_config` make the environment run its existing controller."""
    max_episode_steps: AtLeast1 | None = None

    @property
    def code(self) -> str | None:
        """Return the id or `module:Name` of the user's environment."""
        return self.env

    @property
    def arguments(self) -> list[dict[str, Any]]:
        """Return `env_config` and `existing`, the two mappings of the environment's arguments.

        `existing` holds the changes to `env_config` that make the environment run its own
        controller.
        """
        return [self.env_config, self.existing]

    @property
    def directions(self) -> list[str]:
        """Return which way is better for each objective."""
        return _as_list(self.direction) or ["max"]

    def check(self) -> None:
        """Raise `ScenarioError` unless each objective that is set has a direction."""
        if len(self.directions) != (count := max(1, len(self.objectives))):
            example = ",".join(["min", *["max"] * (count - 1)])
            raise ScenarioError(
                f"objective names {count}, so say for each which way is better, as in "
                f"'scenario.direction=[{example}]'."
            )
        if self.objective and self.direction is None:
            raise ScenarioError(
                f"objective is {self.objective}, so say which way is better: "
                "scenario.direction=min or max."
            )


ScenarioConfig = SignalsConfig | HighwayConfig | GymConfig
KINDS: dict[str, type[ScenarioConfig]] = {
    scenario.kind: scenario for scenario in (SignalsConfig, HighwayConfig, GymConfig)
}


@dataclass
class PPOConfig:
    """A PPOConfig holds the `ppo` keys: the hyperparameters of PPO, under RLlib's names."""

    lr: Annotated[float, Interval(gt=0, le=1)] = 1.5e-3
    lr_final_fraction: Fraction = 0.1
    gamma: Fraction = 0.9
    lambda_: Fraction = 0.7
    entropy_coeff: NotNegative = 0.04
    clip_param: Positive = 0.2
    vf_clip_param: Positive = 1000.0
    vf_loss_coeff: NotNegative = 0.5
    use_kl_loss: bool = True
    kl_coeff: NotNegative = 0.0
    kl_target: Positive = 0.01
    grad_clip: Positive | None = None
    train_batch_size: AtLeast2 = 240
    minibatch_size: AtLeast2 | None = None
    """This counts rows, one per agent and step.

    The default is a quarter of the batch, so that it suits any number of lights.
    """
    num_epochs: AtLeast1 = 4
    decentralized: bool = False
    sample_ahead: Annotated[bool, LATER] = False
    """If true, the next batch is sampled during each update, with weights one update old."""
    normalize_observations: Annotated[bool, CARRIED, FIXED, LATER] = False
    normalize_rewards: Annotated[bool, LATER] = False


@dataclass
class ModelConfig:
    """A ModelConfig holds the `model` keys: the policy's neural network and its initial weights."""

    hidden: Annotated[list[LayerWidth], CARRIED, FIXED] = field(default_factory=lambda: [64, 64])
    activation: Annotated[Literal["tanh", "relu", "silu"], CARRIED, FIXED] = "silu"
    memory: Annotated[int, Interval(ge=0, le=2048), CARRIED, FIXED, LATER] = 0
    """This is the size of the built-in model's recurrent state. With 0, the model has none."""
    max_seq_len: Annotated[int, Interval(ge=1, le=10_000), LATER] = 20
    """A recurrent model's gradients flow back through this many steps."""
    module: Annotated[str | None, CARRIED] = None
    args: Annotated[dict[str, Any], CARRIED, OPEN] = field(default_factory=dict)
    init: Annotated[str | None, LATER] = None
    """This names the policy that training starts from."""
    lean: Annotated[float, LATER] = 0.0
    """This bonus is added to the model's score for the phase that is green, before any training."""


@dataclass
class RLlibConfig:
    """An RLlibConfig holds the `rllib` keys, with which stock RLlib trains in place of our PPO."""

    config: Annotated[str | None, Role.TRAFFIC] = None
    """This is `module:name` or an algorithm's name. Such a config may bring its own environment."""
    set: Annotated[dict[str, Any], OPEN] = field(default_factory=dict)
    """These values replace attributes of that config."""

    @property
    def name(self) -> str:
        """Return `config` without its module, or without the folder and hash of a pickled one."""
        return str(self.config).rpartition(":")[2].rpartition("/")[2].partition("-")[0]


@dataclass
class SearchConfig:
    """A SearchConfig holds the `search` keys: the search space, the sampler and the pruner."""

    space: dict[str, Any] = field(default_factory=dict)
    sampler: Literal["tpe", "gp", "cmaes", "qmc", "random", "grid"] = "tpe"
    pruner: Literal["unlikely", "median", "hyperband", "halving", "none"] = "unlikely"


@dataclass
class BudgetConfig:
    """A BudgetConfig holds the `budget` keys, which limit the sweep's trials, steps and time."""

    trials: AtLeast1 | None = None
    steps: Annotated[AtLeast2, Role.LEARNING] = 18000
    episodes: Annotated[Positive | None, LATER] = None
    """If set, this determines `steps` once the length of the scenario's episodes is known."""
    iterations: Annotated[AtLeast1 | None, Role.LEARNING, LATER] = None
    """If set, this determines `steps` from the steps that one iteration of a trial samples."""
    minutes: Positive | None = None
    deadline: Annotated[str | None, LATER] = None


@dataclass
class EvaluationConfig:
    """An EvaluationConfig holds the `evaluation` keys: how often and how long a trial is scored."""

    count: Annotated[int, Interval(ge=1, le=1000)] = 6
    episodes: Annotated[int, Interval(ge=1, le=100)] = 2


@dataclass
class FinetuneConfig:
    """A FinetuneConfig holds the `finetune` key, for tuning the best policy on the objective."""

    episodes: Annotated[int, Interval(ge=0, le=100_000)] = 0
    """With 0, nothing is fine-tuned, and the finals train the best settings again."""


@dataclass
class FinalsConfig:
    """A FinalsConfig holds the `finals` keys, for training the best settings again on new seeds."""

    enabled: bool | None = None
    """With None, there are finals whenever the sweep has more than one trial."""
    top: Annotated[int, Interval(ge=1, le=20)] | None = None
    """With None, one setting enters the finals, and the next best follow if it does badly."""
    seeds: Annotated[int, Interval(ge=2, le=100)] = 5
    """Each finalist is trained on at most this many seeds."""
    margin: Annotated[Fraction | None, LATER] = 0.03
    """Differences below this fraction count as a tie. With None, the finals never stop early."""
    episodes: Annotated[int, Interval(ge=2, le=1000)] = 5
    scales: Annotated[list[Scale] | None, LATER] = None
    """The winner and the baselines are also scored at these values of `scenario.scale`."""


@dataclass
class BaselinesConfig:
    """A BaselinesConfig holds the `baselines` keys: which to skip or add, and their tuning."""

    tuning_episodes: AtLeast0 | None = None
    """Each baseline is tuned for this many episodes. The default is as long as a policy trains."""
    skip: list[BaselineName] | None = None
    custom: Annotated[dict[str, Any], OPEN] = field(default_factory=dict)
    """This maps a name to the `module:name` of a controller of the user's, or to None."""


@dataclass
class ClusterConfig:
    """A ClusterConfig holds the `cluster` keys: the Ray cluster, and each trial's resources.

    The planner chooses each number that is None.
    """

    address: str | None = None
    concurrent_trials: AtLeast1 | None = None
    runners: AtLeast0 | None = None
    learners: AtLeast1 = 1
    gpus_per_trial: NotNegative | None = None
    retries: AtLeast0 = 3
    stall_minutes: Positive = 60.0


@dataclass
class TrackingConfig:
    """A TrackingConfig holds the `tracking` keys, for MLflow, TensorBoard, W&B and notices."""

    uri: str | None = None
    tags: Annotated[dict[str, Any], OPEN, LATER] = field(default_factory=dict)
    tensorboard: bool = False
    wandb: bool = False
    wandb_project: str = "traffic-sweeps"
    notify: Annotated[str | None, LATER] = None
    """This is a placeholder if notices are wanted. Their addresses are among the secrets."""


@dataclass
class Config:
    """A Config holds the value of every key, for one trial or as the base of a sweep."""

    name: Annotated[str | None, Role.INVOCATION] = None
    output_dir: Annotated[str, Role.INVOCATION] = "runs"
    extends: Annotated[str | None, Role.SEARCH, LATER] = None
    """This names the parent sweep, whose definition and results this sweep builds on."""
    seed: Annotated[int, Interval(ge=0, le=2**31 - 1), Role.REPLICATE] = 0
    scenario: Annotated[ScenarioConfig, Role.TRAFFIC] = field(default_factory=SignalsConfig)
    ppo: Annotated[PPOConfig, Role.LEARNING] = field(default_factory=PPOConfig)
    model: Annotated[ModelConfig, Role.LEARNING] = field(default_factory=ModelConfig)
    rllib: Annotated[RLlibConfig, Role.LEARNING, CARRIED, LATER] = field(
        default_factory=RLlibConfig
    )
    search: Annotated[SearchConfig, Role.SEARCH] = field(default_factory=SearchConfig)
    budget: Annotated[BudgetConfig, Role.INVOCATION] = field(default_factory=BudgetConfig)
    evaluation: Annotated[EvaluationConfig, Role.TRAFFIC] = field(default_factory=EvaluationConfig)
    finetune: Annotated[FinetuneConfig, Role.INVOCATION, LATER] = field(
        default_factory=FinetuneConfig
    )
    finals: Annotated[FinalsConfig, Role.INVOCATION] = field(default_factory=FinalsConfig)
    baselines: Annotated[BaselinesConfig, Role.INVOCATION, LATER] = field(
        default_factory=BaselinesConfig
    )
    cluster: Annotated[ClusterConfig, Role.INVOCATION] = field(default_factory=ClusterConfig)
    tracking: Annotated[TrackingConfig, Role.INVOCATION] = field(default_factory=TrackingConfig)

    @property
    def has_rllib_env(self) -> bool:
        """Return whether the scenario is the environment that `rllib.config` itself names."""
        return bool(self.rllib.config) and self.scenario.kind == "gym" and not self.scenario.code
