"""This module runs the learners of a PPO trial together, as one training session."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from sweeps.ppo.env_runner_group import IterationSpec
from sweeps.problems import Problem, mean_of
from sweeps.storage.checkpoints import Checkpoint
from sweeps.training import nccl
from sweeps.training.actors import ActorHandle, Future, create, get_all, in_bundle
from sweeps.training.messages import (
    ACTIVITIES,
    BusyInterval,
    IterationResult,
    LearnerLoad,
    TrialSpec,
)
from sweeps.training.trainer import Bundle, TrainingSession, split_evenly

if TYPE_CHECKING:
    from sweeps.ppo.learner_worker import LearnerWorker

R = TypeVar("R")


class LearnerGroup(TrainingSession):
    """A LearnerGroup trains one trial after another, with one or more `LearnerWorker`s.

    There is one worker for each bundle of reserved CPUs and GPUs. A single worker lives in this
    process. If there are several, each gets its own Ray actor.
    """

    def __init__(self, bundles: Sequence[Bundle]) -> None:
        self._size = count = len(bundles)
        self._local = create(_new_worker) if count == 1 else None
        self._remote = _start_workers(bundles) if count > 1 else []
        fault = self._connect(bundles) if count > 1 else None
        self._foreach(lambda worker, rank: worker.setup(bundles[rank], rank, count, fault))

    def start(self, problem: Problem, spec: TrialSpec) -> list[dict[str, Any]]:
        """Start a trial on every worker, and return each one's node, device and processes."""
        self._config = spec.config
        return self._foreach(lambda worker, _: worker.start_trial(problem, spec))

    def train(self, steps_done: int) -> IterationResult:
        """Have the workers sample one batch and learn from it, and return their combined metrics.

        `steps_done` is the number of environment steps that the trial has trained for. It tells how
        much of the budget is used, and the batch is no larger than what is left.
        """
        ppo, learners, budget = self._config.ppo, self._size, self._config.budget.steps
        steps = min(ppo.train_batch_size, budget - steps_done)
        next_steps = min(ppo.train_batch_size, budget - steps_done - steps)
        # Cutting the last batch short would only leave a smaller one to follow.
        may_preempt = ppo.decentralized and learners > 1 and next_steps > 0
        parts = [max(1, part) for part in split_evenly(steps, learners)]
        next_parts = [max(1, n) if next_steps else 0 for n in split_evenly(next_steps, learners)]
        progress = steps_done / budget
        iterations = [
            IterationSpec(*pair, progress, may_preempt)
            for pair in zip(parts, next_parts, strict=True)
        ]
        results = self._foreach(lambda worker, rank: worker.train(iterations[rank]))
        seconds = {
            key: value * (1 if key in ACTIVITIES else learners)
            for key, value in mean_of([result.seconds for result in results]).items()
        }
        metrics = mean_of([result.metrics for result in results])
        metrics["train/batch_steps"] = results[0].steps
        return results[0]._replace(metrics=metrics, seconds=seconds)

    def save(self, steps_done: int) -> Checkpoint:
        """Return a checkpoint of the trial, which has trained for `steps_done` environment steps.

        It comes from the first worker, since all learners hold the same state.
        """
        return self._foreach(lambda worker, _: worker.checkpoint(steps_done), limit=1)[0]

    def set_num_samplers(self, counts: Sequence[int]) -> None:
        """Set how many processes may sample for each worker, with one count for each rank."""
        self._foreach(lambda worker, rank: worker.set_num_samplers(counts[rank]), len(counts))

    def wait_for_samplers(self, timeout_s: float) -> bool:
        """Wait up to `timeout_s` for each worker, and return whether all runners can now sample.

        A runner can sample once it has reached its starting point in its first episode.
        """
        return all(self._foreach(lambda worker, _: worker.wait_for_samplers(timeout_s)))

    def take_usage(self) -> list[tuple[LearnerLoad, list[BusyInterval]]]:
        """Return each worker's use of its CPUs since the last call.

        That is how many processes it has and how many were busy, with the intervals in which they
        were.
        """
        return self._foreach(lambda worker, _: worker.take_usage())

    def close(self) -> None:
        """End the workers and their runners."""
        if self._local:
            self._local.close()
        for worker in self._remote:
            worker.kill()

    def _connect(self, bundles: Sequence[Bundle]) -> str | None:
        """Connect the workers over NCCL if each has a GPU of its own, and otherwise over gloo.

        If NCCL does not start on every worker, all are replaced by new ones that use gloo. The
        result is then the likely cause, and otherwise None.
        """
        have_gpus = all(self._foreach(lambda worker, _: worker.has_gpu()))
        fault = nccl.known_fault()
        # NCCL refuses two learners on one GPU.
        if have_gpus and all(bundle.gpus == 1 for bundle in bundles) and not fault:
            if not (fault := nccl.wait_for_start(self._init_process_group("nccl"))):
                return None
            self.close()
            self._remote = _start_workers(bundles)
        get_all(self._init_process_group("gloo"), "worker")
        return fault

    def _init_process_group(self, backend: str) -> list[Future[None]]:
        """Have the workers join one process group with this backend, without waiting for them."""
        count = self._size
        (address,) = self._foreach(lambda worker, _: worker.create_store(count), limit=1)

        def join(worker: "LearnerWorker", rank: int) -> None:
            worker.init_process_group(address, rank, count, backend)

        return [worker.call(join, rank) for rank, worker in enumerate(self._remote)]

    def _foreach(
        self, call: Callable[["LearnerWorker", int], R], limit: int | None = None
    ) -> list[R]:
        """Call a function with each worker and its rank, or with only the first `limit` of them.

        The function is pickled, so it must not refer to the group itself.
        """
        if self._local:
            return [call(self._local, 0)]
        workers = enumerate(self._remote[:limit])
        return get_all([worker.call(call, rank) for rank, worker in workers], "worker")


def _start_workers(bundles: Sequence[Bundle]) -> list[ActorHandle["LearnerWorker"]]:
    """Start a Ray actor with a worker on each bundle."""
    return [
        ActorHandle(_new_worker, in_bundle(rank), bundle.cpus, bundle.gpus)
        for rank, bundle in enumerate(bundles)
    ]


def _new_worker() -> "LearnerWorker":
    from sweeps.ppo.learner_worker import LearnerWorker  # Only a process that learns imports torch.

    return LearnerWorker()
