"""Every config key, with its type, range, role and default. docs/configuration.md explains them.

What a key means to a sweep. The schema marks each key, and all other code asks for the mark.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated, Any, Literal

from annotated_types import Interval
from pydantic import AfterValidator

from traffic_env.errors import ScenarioError
from traffic_env.highway.settings import HighwaySettings
from traffic_env.signals.settings import SignalSettings


class Role(Enum):
    """Every key has exactly one: its own, or else its section's."""

    TRAFFIC = auto()
    """Changes what is measured. Scores do not compare, so each swept value gets its own sweep."""
    RULES = auto()
    """Binds every controller alike. The rivals are scored under the winner's values."""
    LEARNING = auto()
    """Belongs to one contender."""
    REPLICATE = auto()
    """Its values repeat a setting, which is judged by their mean."""
    SEARCH = auto()
    """How trials are chosen and stopped. Each swept value gets its own sweep."""
    INVOCATION = auto()
    """May change from one invocation of a sweep to the next, and cannot be swept."""


class Trait(Enum):
    CARRIED = auto()
    """A stored policy takes the value with it."""
    FIXED = auto()
    """A policy's weights work with no other value."""
    PATH = auto()
    """Names input that counts by its contents, wherever it lies."""
    USERS = auto()
    """A mapping whose keys the user chooses. Each may be set or searched on its own."""
    LATER = auto()
    """Format 1 lacks this key, so it must not change the names of sweeps that ignore it."""


Positive = Annotated[float, Interval(gt=0)]
NotNegative = Annotated[float, Interval(ge=0)]
Fraction = Annotated[float, Interval(ge=0, le=1)]
LARGEST_SCALE = 100
Scale = Annotated[float, Interval(gt=0, le=LARGEST_SCALE)]
AtLeast0 = Annotated[int, Interval(ge=0)]
AtLeast1 = Annotated[int, Interval(ge=1)]
AtLeast2 = Annotated[int, Interval(ge=2)]
BaselineName = Literal[
    "actuated", "max_pressure", "retimed", "drivers", "full_throttle", "metering"
]


def _unless_return(objective: str | None) -> str | None:
    """Return None for `return`, which format 1 stores as the default of every scenario."""
    return None if objective == "return" else objective


@dataclass
class _AnyScenario:
    objective: Annotated[str | None, AfterValidator(_unless_return)] = None
    """By default the delay, or the return of the user's environment."""
    files: list[str] | None = None
    """Further files that the user's environment or model reads."""

    @property
    def code(self) -> str | None:
        """The user's environment, if it is one."""
        return None

    @property
    def arguments(self) -> list[dict[str, Any]]:
        """All that goes to that code, and may name files."""
        return []


@dataclass
class _SumoScenario(_AnyScenario):
    limits: Annotated[dict[str, Any], Trait.USERS, Trait.LATER] = field(default_factory=dict)
    """For a measure, a number or `existing`."""


@dataclass
class SignalsConfig(_SumoScenario, SignalSettings):
    """`SignalSettings` has the defaults and the limits of the keys that it shares."""

    kind: Literal["signals"] = "signals"
    sumocfg: Annotated[str | None, Trait.PATH] = None
    town: Annotated[AtLeast0 | None, Trait.LATER] = None
    """The number of a generated network, in place of the arterial."""
    also: Annotated[list[str] | None, Trait.PATH, Trait.LATER] = None
    """Further days for the same policy: demand levels, route files, networks or towns."""
    begin: str | None = None
    end: str | None = None
    scale: Annotated[Scale, Trait.LATER] = 1.0
    lights: Annotated[list[str] | None, Role.RULES] = SignalSettings.lights
    yellow_s: Annotated[float | None, Role.RULES] = SignalSettings.yellow_s
    min_green_s: Annotated[float | None, Role.RULES, Trait.CARRIED] = SignalSettings.min_green_s
    max_red_s: Annotated[float, Role.RULES, Trait.CARRIED] = SignalSettings.max_red_s
    max_green_s: Annotated[float | None, Role.RULES, Trait.CARRIED, Trait.LATER] = (
        SignalSettings.max_green_s
    )
    phase_order: Annotated[str, Role.RULES, Trait.CARRIED, Trait.LATER] = SignalSettings.phase_order
    switching: Annotated[str, Role.RULES, Trait.CARRIED, Trait.LATER] = SignalSettings.switching
    decision_s: Annotated[float, Role.RULES, Trait.CARRIED] = SignalSettings.decision_s
    reach_m: Annotated[float, Role.RULES, Trait.CARRIED] = SignalSettings.reach_m
    observation: Annotated[str, Role.LEARNING, Trait.CARRIED, Trait.FIXED] = (
        SignalSettings.observation
    )
    reward: Annotated[str, Role.LEARNING] = SignalSettings.reward
    co2: Annotated[bool, Role.LEARNING] = False

    def check(self) -> None:
        super().check()
        if self.sumocfg is not None and self.town is not None:
            raise ScenarioError("town and scenario.sumocfg each name a network. Leave one out.")


@dataclass
class HighwayConfig(_SumoScenario, HighwaySettings):
    """`HighwaySettings` has the defaults and the limits of the keys that it shares."""

    kind: Annotated[Literal["highway"], Trait.CARRIED] = "highway"
    step_s: Annotated[float, Trait.CARRIED] = HighwaySettings.step_s
    acceleration_mps2: Annotated[float, Role.RULES, Trait.CARRIED] = (
        HighwaySettings.acceleration_mps2
    )
    safe_speed: Annotated[bool, Role.RULES, Trait.CARRIED] = HighwaySettings.safe_speed
    entry_speed: Annotated[str, Trait.LATER] = HighwaySettings.entry_speed
    decision_steps: Annotated[int, Role.RULES, Trait.CARRIED, Trait.LATER] = (
        HighwaySettings.decision_steps
    )
    sees_merge: Annotated[bool, Role.LEARNING, Trait.CARRIED, Trait.FIXED, Trait.LATER] = (
        HighwaySettings.sees_merge
    )
    shared_reward: Annotated[bool, Role.LEARNING, Trait.LATER] = HighwaySettings.shared_reward


@dataclass
class GymConfig(_AnyScenario):
    kind: Annotated[Literal["gym"], Trait.CARRIED] = "gym"
    env: str | None = None
    env_config: Annotated[dict[str, Any], Role.RULES, Trait.USERS, Trait.CARRIED] = field(
        default_factory=dict
    )
    """Only the user knows which of these bind a controller, so all are taken to."""
    direction: Literal["min", "max"] | None = None
    aggregate: Literal["last", "mean", "sum"] = "last"
    existing: Annotated[dict[str, Any], Trait.USERS] = field(default_factory=dict)
    """The values of `env_config` under which the environment runs today's controller."""
    max_episode_steps: AtLeast1 | None = None

    @property
    def code(self) -> str | None:
        return self.env

    @property
    def arguments(self) -> list[dict[str, Any]]:
        return [self.env_config, self.existing]

    def check(self) -> None:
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
    """In agent rows. By default a quarter of the batch, so that it suits any number of lights."""
    num_epochs: AtLeast1 = 4
    decentralized: bool = False
    sample_ahead: Annotated[bool, Trait.LATER] = False
    """Each batch is sampled while the one before it is learned, so with weights one update old."""
    normalize_observations: Annotated[bool, Trait.CARRIED, Trait.FIXED, Trait.LATER] = False
    normalize_rewards: Annotated[bool, Trait.LATER] = False


UNNAMED = "unnamed"
"""What `model=custom` sets `model.module` to, until the user does."""
PRETRAINED, INIT_FROM_BASELINE = "pretrained", "rival"
"""The values of `model.init` that name no folder."""


@dataclass
class ModelConfig:
    hidden: Annotated[list[Annotated[int, Interval(ge=1, le=8192)]], Trait.CARRIED, Trait.FIXED] = (
        field(default_factory=lambda: [64, 64])
    )
    activation: Annotated[Literal["tanh", "relu", "silu"], Trait.CARRIED, Trait.FIXED] = "silu"
    memory: Annotated[int, Interval(ge=0, le=2048), Trait.CARRIED, Trait.FIXED, Trait.LATER] = 0
    """The size of the built-in model's recurrent state."""
    max_seq_len: Annotated[int, Interval(ge=1, le=10_000), Trait.LATER] = 20
    """The steps through which a recurrent model's gradients flow back."""
    module: Annotated[str | None, Trait.CARRIED] = None
    args: Annotated[dict[str, Any], Trait.CARRIED, Trait.USERS] = field(default_factory=dict)
    init: Annotated[str | None, Trait.LATER] = None
    """The policy that training starts from."""
    lean: Annotated[float, Trait.LATER] = 0.0
    """Added to the phase scorer's score for the phase that is green, before any training."""


@dataclass
class SearchConfig:
    space: dict[str, Any] = field(default_factory=dict)
    sampler: Literal["tpe", "gp", "cmaes", "qmc", "random", "grid"] = "tpe"
    pruner: Literal["unlikely", "median", "hyperband", "halving", "none"] = "unlikely"


@dataclass
class BudgetConfig:
    trials: AtLeast1 | None = None
    steps: Annotated[AtLeast2, Role.LEARNING] = 18000
    episodes: Annotated[Positive | None, Trait.LATER] = None
    """Sets `steps`, once the scenario has been read."""
    minutes: Positive | None = None
    deadline: Annotated[str | None, Trait.LATER] = None


@dataclass
class EvaluationConfig:
    count: Annotated[int, Interval(ge=1, le=1000)] = 6
    episodes: Annotated[int, Interval(ge=1, le=100)] = 2


@dataclass
class FinalsConfig:
    enabled: bool | None = None
    """By default, whenever there is more than one trial to choose from."""
    top: Annotated[int, Interval(ge=1, le=20)] | None = None
    """By default one, and the next in line where the finalists disappoint."""
    seeds: Annotated[int, Interval(ge=2, le=100)] = 5
    """The most that a setting is trained on."""
    margin: Annotated[Fraction | None, Trait.LATER] = 0.03
    """A difference that no one cares about. With None, the finals never stop early."""
    episodes: Annotated[int, Interval(ge=2, le=1000)] = 5
    scales: Annotated[list[Scale] | None, Trait.LATER] = None
    """Further values of `scenario.scale` at which the winner and the baselines are scored."""


@dataclass
class BaselinesConfig:
    tuning_episodes: AtLeast0 | None = None
    """For each. By default, as many as a trial trains for."""
    skip: list[BaselineName] | None = None


@dataclass
class ClusterConfig:
    address: str | None = None
    concurrent_trials: AtLeast1 | None = None
    runners: AtLeast0 | None = None
    learners: AtLeast1 = 1
    gpus_per_trial: NotNegative | None = None
    retries: AtLeast0 = 3
    stall_minutes: Positive = 60.0


@dataclass
class TrackingConfig:
    uri: str | None = None
    tags: Annotated[dict[str, Any], Trait.USERS, Trait.LATER] = field(default_factory=dict)
    tensorboard: bool = False
    wandb: bool = False
    wandb_project: str = "traffic-sweeps"


@dataclass
class Config:
    name: Annotated[str | None, Role.INVOCATION] = None
    output_dir: Annotated[str, Role.INVOCATION] = "runs"
    extends: Annotated[str | None, Role.SEARCH, Trait.LATER] = None
    """The earlier sweep whose definition and results this one takes over."""
    seed: Annotated[int, Interval(ge=0, le=2**31 - 1), Role.REPLICATE] = 0
    scenario: Annotated[ScenarioConfig, Role.TRAFFIC] = field(default_factory=SignalsConfig)
    ppo: Annotated[PPOConfig, Role.LEARNING] = field(default_factory=PPOConfig)
    model: Annotated[ModelConfig, Role.LEARNING] = field(default_factory=ModelConfig)
    search: Annotated[SearchConfig, Role.SEARCH] = field(default_factory=SearchConfig)
    budget: Annotated[BudgetConfig, Role.INVOCATION] = field(default_factory=BudgetConfig)
    evaluation: Annotated[EvaluationConfig, Role.TRAFFIC] = field(default_factory=EvaluationConfig)
    finals: Annotated[FinalsConfig, Role.INVOCATION] = field(default_factory=FinalsConfig)
    baselines: Annotated[BaselinesConfig, Role.INVOCATION, Trait.LATER] = field(
        default_factory=BaselinesConfig
    )
    cluster: Annotated[ClusterConfig, Role.INVOCATION] = field(default_factory=ClusterConfig)
    tracking: Annotated[TrackingConfig, Role.INVOCATION] = field(default_factory=TrackingConfig)
