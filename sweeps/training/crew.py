"""The workers of a trial. They serve one trial after another."""

from collections.abc import Sequence
from typing import Any

import ray

from sweeps.training.processes import Host, answers, in_bundle, spawn
from sweeps.training.shares import Share

_WORKER = "sweeps.training.worker:Worker"


class Crew:
    """A single worker lives in this process. Several each have their own."""

    def __init__(self, shares: Sequence[Share]) -> None:
        self.size = count = len(shares)
        self._here = Host(_WORKER) if count == 1 else None
        self._elsewhere = [
            spawn(_WORKER, in_bundle(rank), share.cpus, share.gpus)
            for rank, share in enumerate(shares if count > 1 else ())
        ]
        self.each("hire", [(share, rank, count) for rank, share in enumerate(shares)])
        if count > 1:
            # NCCL refuses two learners on one card.
            own_gpus = all(self.all("has_gpu")) and all(share.gpus == 1 for share in shares)
            address = self.first("open_meeting", count)
            backend = "nccl" if own_gpus else "gloo"
            self.each("meet", [(address, rank, count, backend) for rank in range(count)])

    def each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """One call for each entry of `arguments`, with the first entry for the first worker."""
        if self._here:
            return [self._here.call(method, *arguments[0])]
        pairs = zip(self._elsewhere, arguments, strict=False)
        return answers([worker.call.remote(method, *entry) for worker, entry in pairs], "worker")

    def all(self, method: str, *arguments: Any) -> list[Any]:
        return self.each(method, [arguments] * self.size)

    def first(self, method: str, *arguments: Any) -> Any:
        return self.each(method, [arguments])[0]

    def close(self) -> None:
        if self._here:
            self._here.call("close")
        for worker in self._elsewhere:
            ray.kill(worker)
