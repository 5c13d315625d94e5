"""What the driver sends a trial, and what the trial sends back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from sweeps.config.schema import Config
from sweeps.errors import SweepFailed
from sweeps.problems import Act, Problem
from sweeps.storage.checkpoints import Checkpoint, Row
from sweeps.store.weights import Weights

R = TypeVar("R")
RunEpisode = Callable[[Problem, str | Act, int], R]
"""A function that runs one episode of a problem, with a controller and a traffic seed."""


@dataclass(frozen=True)
class Job:
    config: Config
    checkpoint: Checkpoint | None
    marked_steps: int
    """The step count of the last weights that have been handed in for evaluation."""
    start: Weights | None = None
    """What `model.init` names, for a trial with no checkpoint."""


class Episode(NamedTuple):
    name: str
    seed: int
    config: Config
    weights: Weights | None = None
    """Without weights, `name` is a baseline."""
    tuned: dict[str, Any] | None = None


class Outcome(NamedTuple):
    """What the problem's method made of an episode, and what that took."""

    value: Any
    wall_s: float
    cpu_s: float


class Fault(NamedTuple):
    error: str
    lost: bool = False
    """A process or node died or hung, which says nothing about the trial's settings."""
    of_disk: bool = False


@dataclass(frozen=True)
class Order:
    """An episode to run with the function `run`, such as `score_episode`."""

    run: RunEpisode[Any]
    episode: Episode
    done: Callable[[Outcome], None]
    failed: Callable[[Fault], None]
    is_urgent: bool = False
    """A trial's fate depends on it, so training makes room for it."""
    is_wanted: Callable[[], bool] = lambda: True


def indispensable(run: RunEpisode[R], episode: Episode, done: Callable[[R], None]) -> Order:
    """An order without which the sweep cannot go on. `done` gets the outcome's value."""

    def failed(fault: Fault) -> None:
        raise SweepFailed(
            f"The episode of {episode.name} on seed {episode.seed} failed: {fault.error}"
        )

    return Order(run, episode, lambda outcome: done(outcome.value), failed)


class Work(NamedTuple):
    """One CPU was at work from `start` to `end`, by its node's clock."""

    node: str
    start: float
    end: float
    gpu: str | None = None
    """The reserved card, if the work was learning."""
    on_gpu: bool = False
    """Whether torch could use that card."""


class Load(NamedTuple):
    """What one learner and its runners make of their node. All counts include the learner."""

    node: str
    width: int
    """The processes that it is allowed to sample with."""
    busy: float
    """How many of them work, on average."""
    begun: int
    """The processes that have begun an episode of this trial."""
    processes: int


ACTIVITIES = ("simulation", "observation", "inference", "learning", "evaluation", "waiting")
"""What a trial's time is split into."""


class Turn(NamedTuple):
    """One learner's part in one iteration."""

    steps: int
    next_steps: int
    """Its part in the iteration after this one, or 0."""
    progress: float
    may_be_cut_off: bool


class Update(NamedTuple):
    """One learner's account of one iteration."""

    metrics: dict[str, float]
    seconds: dict[str, float]
    wall_s: float
    steps: int
    """Of all learners together."""
    minibatches: int
    health: dict[str, str]
    """The health check's new findings."""


@dataclass
class Report:
    checkpoint: Checkpoint | None = None
    """None while the runners are still on the way to their starting points."""
    is_mark: bool = False
    """The checkpoint's weights are due to be evaluated."""
    rows: list[Row] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    """Spent since the last report."""
    minibatches: int = 0
    health: dict[str, str] = field(default_factory=dict)
    learners: list[dict[str, Any]] = field(default_factory=list)
    """Where each learner really runs. Sent once."""
    loads: list[Load] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    left_s: float = math.inf
    """The rest of its training, at the present pace."""
    fault: Fault | None = None


def evaluation_step(mark: int, config: Config) -> int:
    """Return the step at which a training's evaluation with this number is made.

    It is the end of the first batch that reaches that share of the budget.
    """
    budget, batch = config.budget.steps, config.ppo.train_batch_size
    return min(budget, math.ceil(mark * budget / config.evaluation.count / batch) * batch)


def marks_passed(steps: int, budget: int, count: int) -> int:
    """How many of `count` evenly spaced marks lie at or before `steps`."""
    return steps * count // budget


def passes_mark(since: int, steps: int, budget: int, count: int) -> bool:
    return marks_passed(steps, budget, count) > marks_passed(since, budget, count)
