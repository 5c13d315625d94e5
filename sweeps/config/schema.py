"""Every config key, with its type, default and range. docs/configuration.md explains them."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from traffic_env.errors import ScenarioError
from traffic_env.highway.settings import HighwaySettings
from traffic_env.signals.settings import SignalSettings


class Range(NamedTuple):
    low: float
    high: float = math.inf
    above: bool = False
    """`low` itself is excluded."""

    def __contains__(self, value: Any) -> bool:
        inside = math.isfinite(value) and self.low <= value <= self.high
        return bool(inside and not (self.above and value == self.low))

    def __str__(self) -> str:
        low = f"above {self.low:g}" if self.above else f"at least {self.low:g}"
        return low if self.high == math.inf else f"{low} and at most {self.high:.10g}"


def _within(default: Any, allowed: Range | tuple[str, ...]) -> Any:
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata={"allowed": allowed})
    return field(default=default, metadata={"allowed": allowed})


_POSITIVE = Range(0, above=True)
_FRACTION = Range(0, 1)


@dataclass
class SignalsConfig(SignalSettings):
    sumocfg: str | None = None
    begin: str | None = None
    end: str | None = None
    co2: bool = False


@dataclass
class GymConfig:
    env: str | None = None
    env_config: dict[str, Any] = field(default_factory=dict)
    objective: str = "return"
    direction: str | None = _within(None, ("min", "max"))
    aggregate: str = _within("last", ("last", "mean", "sum"))
    existing: dict[str, Any] = field(default_factory=dict)
    """The values of `env_config` under which the environment runs today's controller."""
    max_episode_steps: int | None = _within(None, Range(1))

    def check(self) -> None:
        if self.objective != "return" and self.direction is None:
            raise ScenarioError(
                f"objective is {self.objective}, so say which way is better: "
                "scenario.direction=min or max."
            )


KINDS: dict[str, Any] = {"signals": SignalsConfig, "highway": HighwaySettings, "gym": GymConfig}
"""The keys that each kind of scenario takes."""


@dataclass
class ScenarioConfig(GymConfig, HighwaySettings, SignalsConfig):
    kind: str = _within("signals", tuple(KINDS))
    files: list[str] | None = None
    """That the user's environment or model reads."""

    def check(self) -> None:
        KINDS[self.kind].check(self)


@dataclass
class PPOConfig:
    lr: float = _within(1.5e-3, Range(0, 1, above=True))
    lr_final_fraction: float = _within(0.1, _FRACTION)
    gamma: float = _within(0.9, _FRACTION)
    lambda_: float = _within(0.7, _FRACTION)
    entropy_coeff: float = _within(0.04, Range(0))
    clip_param: float = _within(0.2, _POSITIVE)
    vf_clip_param: float = _within(1000.0, _POSITIVE)
    vf_loss_coeff: float = _within(0.5, Range(0))
    use_kl_loss: bool = True
    kl_coeff: float = _within(0.0, Range(0))
    kl_target: float = _within(0.01, _POSITIVE)
    grad_clip: float | None = _within(None, _POSITIVE)
    train_batch_size: int = _within(240, Range(2))
    minibatch_size: int | None = _within(None, Range(2))
    """In agent rows. By default a quarter of the batch, so that it suits any number of lights."""
    num_epochs: int = _within(4, Range(1))
    decentralized: bool = False


UNNAMED = "unnamed"
"""What `model=custom` sets `model.module` to, until the user does."""


@dataclass
class ModelConfig:
    hidden: list[int] = _within([64, 64], Range(1, 8192))
    activation: str = _within("silu", ("tanh", "relu", "silu"))
    module: str | None = None
    args: dict[str, Any] = field(default_factory=dict)


@dataclass
class SearchConfig:
    space: dict[str, Any] = field(default_factory=dict)
    sampler: str = _within("tpe", ("tpe", "random", "grid"))
    pruner: str = _within("median", ("median", "none"))


@dataclass
class BudgetConfig:
    trials: int | None = _within(None, Range(1))
    steps: int = _within(18000, Range(2))
    minutes: float | None = _within(None, _POSITIVE)


@dataclass
class EvaluationConfig:
    count: int = _within(6, Range(1, 1000))
    episodes: int = _within(2, Range(1, 100))


@dataclass
class FinalsConfig:
    enabled: bool | None = None
    """By default, whenever there is more than one trial to choose from."""
    top: int = _within(2, Range(1, 20))
    seeds: int = _within(3, Range(2, 100))
    episodes: int = _within(5, Range(2, 1000))


@dataclass
class ClusterConfig:
    address: str | None = None
    concurrent_trials: int | None = _within(None, Range(1))
    runners: int | None = _within(None, Range(0))
    learners: int = _within(1, Range(1))
    gpus_per_trial: float | None = _within(None, Range(0))
    retries: int = _within(3, Range(0))
    stall_minutes: float = _within(60.0, _POSITIVE)


@dataclass
class TrackingConfig:
    uri: str | None = None
    tensorboard: bool = False
    wandb: bool = False
    wandb_project: str = "traffic-sweeps"


@dataclass
class Config:
    name: str | None = None
    output_dir: str = "runs"
    seed: int = _within(0, Range(0, 2**31 - 1))
    scenario: ScenarioConfig = field(default_factory=ScenarioConfig)
    ppo: PPOConfig = field(default_factory=PPOConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    search: SearchConfig = field(default_factory=SearchConfig)
    budget: BudgetConfig = field(default_factory=BudgetConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    finals: FinalsConfig = field(default_factory=FinalsConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    tracking: TrackingConfig = field(default_factory=TrackingConfig)
