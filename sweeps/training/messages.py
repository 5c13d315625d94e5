"""This module defines the messages between the driver and a trial."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweeps.config.schema import Config
from sweeps.storage.checkpoints import Checkpoint, Weights
from sweeps.storage.records import MetricsRow

ACTIVITIES = ("simulation", "observation", "inference", "learning", "evaluation", "waiting")
"""The activities into which a trial's time is split."""


@dataclass(frozen=True)
class TrialSpec:
    """A TrialSpec holds what a trial needs in order to start, or to resume from a checkpoint.

    That is its config, its checkpoint or else any initial weights, and the step count at which it
    last submitted weights for evaluation.
    """

    config: Config
    checkpoint: Checkpoint | None
    eval_point_steps: int
    """The step count of the latest weights that have been submitted for evaluation."""
    start: Weights | None = None
    """The initial weights that `model.init` names, for a trial with no checkpoint."""


class Fault(NamedTuple):
    """A Fault describes why a trial or an episode failed.

    It holds the error message, and whether a lost process or node, or a disk, was to blame.
    """

    error: str
    lost: bool = False
    """Whether a process or node died or hung, which says nothing about the trial's setting."""
    is_disk_error: bool = False
    """Whether a disk was at fault, for example because it is full."""


class BusyInterval(NamedTuple):
    """A BusyInterval says that one CPU was busy from `start` to `end`, by its node's clock."""

    node: str
    start: float
    end: float
    gpu: str | None = None
    """The id of the learner's reserved GPU, if the work was an update."""
    on_gpu: bool = False
    """Whether torch could use that GPU."""


class LearnerLoad(NamedTuple):
    """A LearnerLoad says how many processes a learner has on its node, and how busy they are.

    Every count includes the learner's own process as well as its runners.
    """

    node: str
    num_samplers: int
    """The number of processes that are allowed to sample."""
    busy: float
    """The mean number of processes that are working."""
    begun: int
    """The number of processes that have begun an episode of this trial."""
    processes: int
    """The number of processes that exist, including any left from an earlier trial."""


class IterationResult(NamedTuple):
    """An IterationResult holds the steps, metrics and times of one training iteration."""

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
    """A TrialReport tells the driver what a trial has done since its last report.

    It holds the latest checkpoint, new rows of metrics, the time and CPUs used, health findings, an
    estimate of the time left, and the fault if the trial failed.
    """

    checkpoint: Checkpoint | None = None
    """The trial's latest state. It is None until the runners have reached their starting points."""
    is_eval_point: bool = False
    """Whether the checkpoint's weights are due to be evaluated."""
    rows: list[MetricsRow] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    """The time spent since the last report, with the keys of `IterationResult.seconds`."""
    minibatches: int = 0
    health: dict[str, str] = field(default_factory=dict)
    learners: list[dict[str, Any]] = field(default_factory=list)
    """The `learner_placement` of each learner. Only the first report has them."""
    loads: list[LearnerLoad] = field(default_factory=list)
    work: list[BusyInterval] = field(default_factory=list)
    left_s: float = math.inf
    """The time that the rest of the training will take at the present speed."""
    fault: Fault | None = None
