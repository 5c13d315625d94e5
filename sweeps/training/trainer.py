"""This module states what a sweep asks of a trainer, such as the built-in PPO.

The scheduler, the store, the evaluation and the report know a trainer only through these
protocols. A trainer subclasses them, and so inherits the methods that are optional.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sweeps.config.schema import ClusterConfig, Config
from sweeps.config.sweep_config import SweepConfig
from sweeps.problems import Controller, Inspection, Problem
from sweeps.storage.checkpoints import Checkpoint, Weights
from sweeps.storage.result import Result
from sweeps.training.messages import BusyInterval, IterationResult, LearnerLoad, TrialSpec
from traffic_env.simulator import ProgressCallback


@dataclass(frozen=True)
class Bundle:
    """A Bundle holds the CPUs and GPUs that one learner and its runners reserve on a node."""

    node: str
    cpus: int
    gpus: float
    """The learner's part of a GPU."""
    spread_gpus: float = 0.0
    """A larger part to reserve in its place, which makes Ray spread learners over all the GPUs."""

    @property
    def reserved_gpus(self) -> float:
        """Return how much of a GPU Ray reserves for the learner."""
        return max(self.gpus, self.spread_gpus)

    @property
    def runners(self) -> int:
        """Return the number of runners, which is one for each CPU besides the learner's."""
        return self.cpus - 1


@dataclass(frozen=True)
class Costs:
    """Costs hold the CPU seconds and the memory that one trial needs, for planning resources.

    The defaults stand in for whatever could not be measured.
    """

    sampling_s: float = 0.0
    learning_s: float | None = None
    """The time for all of the trial's updates, or None if no update was measured."""
    gpu_s: float = 0.0
    """The part of the learning during which a GPU can do nothing else."""
    updates: int = 1
    uses_runners: bool = True
    """Whether a trial can use runners at all, or samples only in its learner's process."""
    samples_ahead: bool = False
    """Whether runners sample the next batch while the learner updates."""
    evaluation_s: float = 0.0
    """The time for all of the trial's evaluation episodes."""
    episode_s: float = 0.0
    """The time for one episode."""
    join_s: float = 1.0
    """The time that a runner takes to reach its starting point in an episode."""
    process_s: float = 3.0
    """The time that a new process takes to start."""
    runner_gb: float = 0.2
    """The memory of one runner or evaluator."""
    learning_gb: float = 0.5
    """The memory that a learner needs beyond that of a runner."""
    gpu_memory_share: float = 0.0
    """The fraction of a GPU's memory that a learner needs."""


class TrainingSession(Protocol):
    """A session trains one trial after another, in the actor and the bundles that Tune reserved."""

    def start(self, problem: Problem, spec: TrialSpec) -> list[dict[str, Any]]:
        """Prepare to train the trial `spec` on the scenario `problem`, from its checkpoint if any.

        Returns:
            The `learner_placement` of each learner, in the order of the bundles.
        """

    def train(self, steps_done: int) -> IterationResult:
        """Run one round of sampling and learning, and return its steps, metrics and times.

        `steps_done` is the number of environment steps that the trial has trained for so far.
        """

    def save(self, steps_done: int) -> Checkpoint:
        """Return a checkpoint of the trial at `steps_done` steps, from which `start` can resume it.

        The checkpoint's `weights` are what gets evaluated.
        """

    def close(self) -> None:
        """End any processes that the session has started."""
        return

    def set_num_samplers(self, counts: Sequence[int]) -> None:
        """Set for each learner, in order, how many processes may collect experience.

        This is optional. Without it, evaluations share the CPUs with training. A session that
        implements it should implement `take_usage` too.
        """
        return

    def wait_for_samplers(self, timeout_s: float) -> bool:
        """Wait up to `timeout_s`, and return whether all processes can now collect experience."""
        return True

    def take_usage(self) -> list[tuple[LearnerLoad, list[BusyInterval]]] | None:
        """Return each learner's use of its CPUs since the last call.

        None means that the session does not measure it, and all its CPUs count as busy.
        """
        return None


class Trainer(Protocol):
    """A trainer turns a config into weights, and weights into a controller.

    It is pickled to every node, and the driver imports it, so it imports torch only on use.
    """

    def resources(self, config: Config) -> ClusterConfig:
        """Return the runners, learners and GPUs that a trial needs, with None for any number."""

    def create_session(self, bundles: Sequence[Bundle]) -> TrainingSession:
        """Return a `TrainingSession`, which trains trials on the CPUs and GPUs of `bundles`.

        Each bundle is what one learner and its runners have reserved on a node.
        """

    def load_controller(self, problem: Problem, config: Config, weights: Weights) -> Controller:
        """Build the policy that `config` describes for the scenario `problem`, and load `weights`.

        The weights are a checkpoint's. Return a controller that an evaluator can run in an episode.
        """

    def warm_up(self, config: Config) -> None:
        """Import what `load_controller` needs, so that an evaluator's first episode is quick."""
        return

    def inspect(
        self, problem: Problem, config: Config, on_progress: ProgressCallback
    ) -> Inspection:
        """Run a test episode of the scenario before Ray starts, and return what it showed.

        A trainer adds its own checks, and raises `BadInput` if `config` cannot train on `problem`.
        `on_progress` gets the fraction of the episode that is done, and may end it early.
        """
        return problem.configured(config.scenario).inspect(on_progress)

    def notes(self, definition: SweepConfig) -> Iterable[str]:
        """Return sentences that the user should read about how this trainer runs the sweep."""
        return ()

    def check_initial_weights(
        self, problem: Problem, config: Config, init: str, weights: Weights
    ) -> None:
        """Raise `BadInput`, before Ray starts, if a trial cannot start from `weights`.

        They must fit the model that `config` describes for the scenario `problem`. `init` is the
        value of `model.init` that names them.
        """
        return

    def measure_costs(
        self, problem: Problem, config: Config, inspection: Inspection, with_update: bool
    ) -> Costs:
        """Measure in a new process the CPU time and the memory that one trial of `config` needs.

        `problem` is the scenario, and `inspection` what a test episode showed of it, such as an
        episode's length. The cost of learning is measured only if `with_update` is True.
        """
        return Costs()

    def speed_advice(
        self, bottleneck: str, shares: dict[str, float], result: Result, config: Config
    ) -> Iterable[str]:
        """Return sentences that say which of this trainer's config keys would speed up the sweep.

        `shares` has the fraction of the time that each activity, such as simulation or learning,
        took, and `bottleneck` names the largest. `result` and `config` are the sweep's.
        """
        return ()


def split_evenly(total: int, parts: int) -> list[int]:
    """Split `total` into this many whole numbers that differ by at most 1, larger ones first."""
    return [total // parts + (index < total % parts) for index in range(parts)]


def min_samplers(cpus: int) -> int:
    """Return how many of a learner's `cpus` keep sampling, however many evaluations are waiting.

    This is half of them, rounded up.
    """
    return (cpus + 1) // 2
