"""What the driver sends a trial, and what the trial sends back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweeps.config.schema import Config
from sweeps.storage.checkpoints import Checkpoint, Weights
from sweeps.storage.records import Row


@dataclass(frozen=True)
class TrialSpec:
    config: Config
    checkpoint: Checkpoint | None
    eval_point_steps: int
    """The step count of the last weights that have been handed in for evaluation."""
    start: Weights | None = None
    """What `model.init` names, for a trial with no checkpoint."""


class Fault(NamedTuple):
    error: str
    lost: bool = False
    """A process or node died or hung, which says nothing about the trial's settings."""
    of_disk: bool = False


class BusyInterval(NamedTuple):
    """One CPU was at work from `start` to `end`, by its node's clock."""

    node: str
    start: float
    end: float
    gpu: str | None = None
    """The reserved card, if the work was learning."""
    on_gpu: bool = False
    """Whether torch could use that card."""


class LearnerLoad(NamedTuple):
    """What one learner and its runners make of their node. All counts include the learner."""

    node: str
    num_samplers: int
    """The processes that it is allowed to sample with."""
    busy: float
    """How many of them work, on average."""
    begun: int
    """The processes that have begun an episode of this trial."""
    processes: int


ACTIVITIES = ("simulation", "observation", "inference", "learning", "evaluation", "waiting")
"""What a trial's time is split into."""


class IterationResult(NamedTuple):
    """An iteration's result says how far one update took a trial, and where its time went."""

    steps: int
    """The environment steps that it took, over all learners."""
    metrics: dict[str, float]
    """The metrics to record, by their names in MLflow."""
    seconds: dict[str, float]
    """The wall time of each of `ACTIVITIES`, and any total `cpu` and `gpu` time."""
    wall_s: float
    minibatches: int = 0
    health: Mapping[str, str] = {}
    """The health check's new findings, by their kind."""


@dataclass
class TrialReport:
    checkpoint: Checkpoint | None = None
    """None while the runners are still on the way to their starting points."""
    is_eval_point: bool = False
    """The checkpoint's weights are due to be evaluated."""
    rows: list[Row] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    """Spent since the last report."""
    minibatches: int = 0
    health: dict[str, str] = field(default_factory=dict)
    learners: list[dict[str, Any]] = field(default_factory=list)
    """Where each learner really runs. Sent once."""
    loads: list[LearnerLoad] = field(default_factory=list)
    work: list[BusyInterval] = field(default_factory=list)
    left_s: float = math.inf
    """The rest of its training, at the present pace."""
    fault: Fault | None = None
