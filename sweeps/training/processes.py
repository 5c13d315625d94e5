"""An object in a process of its own, and waiting for the answers of several."""

import gc
import os
import pkgutil
import time
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sweeps.training.faults import Lost
from sweeps.training.messages import Work

Call = Any
"""Ray's reference to an answer that may be yet to come."""


class Host:
    """Builds its object in place, so the caller need not import what the object needs.

    `target` is `module:Class`.
    """

    def __init__(self, target: str) -> None:
        gc.set_threshold(50_000)  # At the default, collecting takes a tenth of torch's import.
        self._object = pkgutil.resolve_name(target)()
        self._node = ray.get_runtime_context().get_node_id()

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._object, method)(*arguments)

    def work(self, method: str, *arguments: Any) -> tuple[Any, Work]:
        """A call that counts as work, with when it was done."""
        start = time.time()
        answer = self.call(method, *arguments)
        return answer, Work(self._node, start, time.time())

    def place(self) -> dict[str, Any]:
        return {"node": self._node, "pid": os.getpid()}


_RemoteHost = ray.remote(Host)


def spawn(target: str, where: Any, cpus: int = 0, gpus: float = 0.0) -> Any:
    """A `Host` as an actor. `where` is one of Ray's scheduling strategies."""
    options = {"num_cpus": cpus, "num_gpus": gpus, "scheduling_strategy": where}
    return _RemoteHost.options(**options).remote(target)


def in_bundle(bundle: int) -> Any:
    """Within this trial's own placement group."""
    return PlacementGroupSchedulingStrategy(ray.util.get_current_placement_group(), bundle, True)


def answers(calls: Sequence[Call], kind: str) -> list[Any]:
    """`kind` is what the processes are called, should one die."""
    try:
        # The first failure must end the wait: the others may be blocked on the failed one.
        waiting = list(calls)
        while len(waiting) > 1:
            done, waiting = ray.wait(waiting)
            ray.get(done)
        return ray.get(list(calls))
    except RayTaskError:
        raise
    except RayError as error:
        raise Lost(f"The process of a {kind} died.") from error
