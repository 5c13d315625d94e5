"""The workers of a trial. They serve one trial after another."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from sweeps.training.actors import ActorHandle, create, get_all, in_bundle
from sweeps.training.trainer import Share

if TYPE_CHECKING:
    from sweeps.ppo.learner_worker import Worker

R = TypeVar("R")


class Crew:
    """A single worker lives in this process. Several each have their own."""

    def __init__(self, shares: Sequence[Share]) -> None:
        self.size = count = len(shares)
        self._local = create(_new_worker) if count == 1 else None
        self._remote = [
            ActorHandle(_new_worker, in_bundle(rank), share.cpus, share.gpus)
            for rank, share in enumerate(shares if count > 1 else ())
        ]
        self.foreach(lambda worker, rank: worker.hire(shares[rank], rank, count))
        if count > 1:
            # NCCL refuses two learners on one card.
            have_gpus = all(self.foreach(lambda worker, _: worker.has_gpu()))
            backend = "nccl" if have_gpus and all(share.gpus == 1 for share in shares) else "gloo"
            (address,) = self.foreach(lambda worker, _: worker.open_meeting(count), limit=1)
            self.foreach(lambda worker, rank: worker.meet(address, rank, count, backend))

    def foreach(self, call: Callable[["Worker", int], R], limit: int | None = None) -> list[R]:
        """Call a function with each worker and its rank, or with only the first `limit` of them.

        The function is pickled, so it must not refer to the group itself.
        """
        if self._local:
            return [call(self._local, 0)]
        workers = enumerate(self._remote[:limit])
        return get_all([worker.call(call, rank) for rank, worker in workers], "worker")

    def close(self) -> None:
        if self._local:
            self._local.close()
        for worker in self._remote:
            worker.kill()


def _new_worker() -> "Worker":
    from sweeps.ppo.learner_worker import Worker  # Only a process that learns imports torch.

    return Worker()
