"""What the driver sends a trial, and what the trial sends back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweeps.config.schema import Config
from sweeps.problems import Scores
from sweeps.store.trial_files import Checkpoint, Row
from traffic_env.arrays import Array


@dataclass(frozen=True)
class Job:
    config: Config
    checkpoint: Checkpoint | None
    evaluated_steps: int
    """The step count of the last evaluation that the ledger has."""
    seeds: list[int]
    """For its evaluations."""


class Episode(NamedTuple):
    name: str
    seed: int
    config: Config
    weights: dict[str, Array] | None = None
    """Without weights, `name` is a baseline."""


ACTIVITIES = ("simulation", "observation", "inference", "learning", "evaluation", "waiting")
"""What a trial's time is split into."""


class Update(NamedTuple):
    """One learner's account of one iteration."""

    metrics: dict[str, float]
    seconds: dict[str, float]
    steps: int
    """Of all learners together."""
    minibatches: int
    fingerprint: int


@dataclass
class Report:
    checkpoint: Checkpoint | None = None
    rows: list[Row] = field(default_factory=list)
    evaluation: Scores | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    """Spent since the last report."""
    minibatches: int = 0
    learners: list[dict[str, Any]] = field(default_factory=list)
    """Where each learner really runs. Sent once."""
    error: str | None = None
    lost: bool = False
    """The error was a process or node dying, which says nothing about the trial's settings."""
    disk_fault: bool = False


def marks_passed(steps: int, budget: int, count: int) -> int:
    """How many of `count` evenly spaced marks lie at or before `steps`."""
    return steps * count // budget
