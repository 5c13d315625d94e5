"""How a sweep used its machines, as `result.json` and `sweeps plan --json` tell it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Resources:
    cpus: int
    gpus: int | float


@dataclass(frozen=True)
class TrialResources(Resources):
    runners: int
    learners: int


@dataclass(frozen=True)
class LearnerResources(Resources):
    node: str
    runners: int


@dataclass(frozen=True)
class Expected:
    """What the measured costs promise for the trials, if none is pruned."""

    wall_s: float
    cpus_busy: float
    gpus_busy: float


@dataclass(frozen=True)
class PlanSummary:
    concurrent_trials: int
    trial: TrialResources
    """Of the largest."""
    used: Resources
    total: Resources
    slots: tuple[tuple[LearnerResources, ...], ...]
    idle: tuple[str, ...]
    expected: Expected | None = None


@dataclass(frozen=True)
class Usage(Resources):
    """Measured over one invocation, from the start of its first trial."""

    wall_s: float
    cpus_busy: float
    gpus_busy: float
    unusable_gpus_busy: float = 0.0
    """Reserved for learners that were learning, but on a CPU, since torch could not use them."""


@dataclass(frozen=True)
class Diagnosis:
    shares: dict[str, float]
    bottleneck: str
    advice: str
