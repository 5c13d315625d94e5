"""Several like objects, each in a process of its own, and perhaps one in this process."""

import gc
import os
import pkgutil
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy


class Lost(RuntimeError):
    """A process or node of the trial died."""


class _Host:
    """Builds its object in place, so the caller need not import what the object needs."""

    def __init__(self, target: str) -> None:
        gc.set_threshold(50_000)  # At the default, collecting takes a tenth of torch's import.
        self._object = pkgutil.resolve_name(target)()

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._object, method)(*arguments)

    def place(self) -> dict[str, Any]:
        return {"node": ray.get_runtime_context().get_node_id(), "pid": os.getpid()}


class Pool:
    """`target` is `module:Class`. `places` has each actor's bundle, CPUs and GPUs.

    With `here`, the first member lives in this process.
    """

    def __init__(
        self, target: str, places: Sequence[tuple[int, int, float]], here: bool = False
    ) -> None:
        self._target = target
        self._actors = [
            ray.remote(_Host)
            .options(
                num_cpus=cpus,
                num_gpus=gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(
                    ray.util.get_current_placement_group(), bundle, True
                ),
            )
            .remote(target)
            for bundle, cpus, gpus in places
        ]
        self._local = _Host(target) if here else None

    def __len__(self) -> int:
        return len(self._actors) + bool(self._local)

    def each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """One call for each entry of `arguments`, with the first entry for the first member."""
        if not self._local:
            return self.results(self.start(method, arguments))
        calls = self.start(method, arguments[1:])
        return [self._local.call(method, *arguments[0]), *self.results(calls)]

    def start(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Deal the calls out to the other processes in turn, and do not wait for `results`."""
        return [
            self._actors[index % len(self._actors)].call.remote(method, *entry)
            for index, entry in enumerate(arguments)
        ]

    def have_ended(self, calls: list[Any]) -> bool:
        return not ray.wait(calls, num_returns=len(calls), timeout=0)[1]

    def all(self, method: str, *arguments: Any) -> list[Any]:
        return self.each(method, [arguments] * len(self))

    def places(self) -> list[dict[str, Any]]:
        return self.results([actor.place.remote() for actor in self._actors])

    def close(self) -> None:
        if self._local:
            self._local.call("close")
        for actor in self._actors:
            ray.kill(actor)

    def results(self, calls: list[Any]) -> list[Any]:
        if not calls:
            return []
        try:
            # The first failure must end the wait: the others may be blocked on the failed one.
            waiting = calls
            while waiting:
                done, waiting = ray.wait(waiting)
                ray.get(done)
            return ray.get(calls)
        except RayTaskError:
            raise
        except RayError as error:
            kind = self._target.rpartition(":")[2].lower()
            raise Lost(f"The process of a {kind} died.") from error
