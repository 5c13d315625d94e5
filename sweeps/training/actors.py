"""This module runs objects in Ray actors, behind handles whose calls mypy can check.

It also classifies the errors that come back, to tell an error of the trial itself from the death of
a process or a fault of a disk.
"""

import gc
import os
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sweeps.errors import DISK_ERRORS
from sweeps.problems.user_code.working_dir import UserCodeError
from sweeps.training.messages import BusyInterval, Fault
from traffic_env.simulator import SimulatorDied

T = TypeVar("T")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
P = ParamSpec("P")


class Future(Protocol[R_co]):
    """A future is Ray's `ObjectRef`, with the type of the result that it will hold."""


class ActorHandle(Generic[T]):
    """A handle creates an object of type `T` in a Ray actor of its own, and calls its methods.

    `factory` runs in the actor, so the caller need not import what the object needs.
    `scheduling` is one of Ray's scheduling strategies.
    """

    def __init__(
        self, factory: Callable[[], T], scheduling: Any, cpus: int = 0, gpus: float = 0.0
    ) -> None:
        options = {"num_cpus": cpus, "num_gpus": gpus, "scheduling_strategy": scheduling}
        self._actor = _RemoteActor.options(**options).remote(factory)

    def call(
        self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[R]:
        """Start `method` on the actor's object, and return a future of its result."""
        return self._actor.call.remote(method, *args, **kwargs)

    def call_timed(
        self, method: Callable[Concatenate[T, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[tuple[R, BusyInterval]]:
        """Start `method` on the actor's object, and return a future of its result and its timing.

        The timing is a `BusyInterval`, with the actor's node and the call's start and end.
        """
        return self._actor.call_timed.remote(method, *args, **kwargs)

    def kill(self) -> None:
        """End the actor's process at once."""
        ray.kill(self._actor)


class ProcessLost(RuntimeError):
    """This error means that a process or a node of the trial died."""


def get_all(futures: Sequence[Future[R]], kind: str, timeout_s: float | None = None) -> list[R]:
    """Wait for these Ray calls and return their results in order, or raise as soon as one fails.

    If an actor dies, this raises `ProcessLost`, whose message calls the actor a `kind`. If the
    calls take longer than `timeout_s` in all, it raises Ray's `GetTimeoutError`.
    """
    started = time.monotonic()

    def left_s() -> float | None:
        return None if timeout_s is None else max(0.0, started + timeout_s - time.monotonic())

    try:
        # The first failure must end the wait: the others may be blocked on the failed one.
        waiting = list(futures)
        while len(waiting) > 1 and left_s() != 0:
            done, waiting = ray.wait(waiting, timeout=left_s())
            ray.get(done)
        return ray.get(list(futures), timeout=left_s())
    except (RayTaskError, GetTimeoutError):
        raise
    except RayError as error:
        raise ProcessLost(f"The process of a {kind} died.") from error


def fault_of(error: BaseException, host: str) -> Fault:
    """Return the `Fault` for an exception: a lost process, a disk error or the trial's own error.

    `host` names the machine on which the exception happened, for the message about a disk.
    """
    while isinstance(error, RayTaskError):
        error = error.cause
    if isinstance(error, RayError):
        return Fault("Its process or node died.", lost=True)
    if isinstance(error, OSError) and error.errno in DISK_ERRORS:
        return Fault(f"On {host}: {error}", is_disk_error=True)
    text = str(error) if isinstance(error, UserCodeError) else f"{type(error).__name__}: {error}"
    # When one learner dies, the others fail in their next exchange of gradients.
    peer_died = isinstance(error, RuntimeError) and ("gloo" in text or "NCCL" in text)
    return Fault(text, lost=peer_died or isinstance(error, ProcessLost | SimulatorDied))


def create(factory: Callable[[], T]) -> T:
    """Return `factory()`, after making this process's garbage collector run less often.

    This speeds up a factory that imports torch.
    """
    gc.set_threshold(50_000)  # At the default, collection is a tenth of torch's import time.
    return factory()


def timed(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> tuple[R, BusyInterval]:
    """Call a function here, and return its result with the interval during which it ran."""
    start = time.time()
    result = function(*args, **kwargs)
    return result, BusyInterval(node_id(), start, time.time())


def node_id() -> str:
    """Return the id of the Ray node that this process runs on."""
    return ray.get_runtime_context().get_node_id()


def in_bundle(bundle: int) -> Any:
    """Return the Ray scheduling strategy that puts an actor into this trial's placement group.

    `bundle` is the index of the group's bundle, the CPUs and GPUs of one learner, that it runs in.
    """
    return PlacementGroupSchedulingStrategy(ray.util.get_current_placement_group(), bundle, True)


def learner_placement(
    device: str = "cpu",
    uuid: str | None = None,
    runners: Sequence[dict[str, Any]] = (),
    gpu_fault: str | None = None,
    nccl_fault: str | None = None,
) -> dict[str, Any]:
    """Describe where the learner in this process really runs, as `result.json` records it.

    The result has its node, host, pid and GPU id, and these arguments. `device` is its torch
    device, and `uuid` its GPU's UUID. `runners` has each runner's node and pid. `gpu_fault` says
    why a reserved GPU is unused, and `nccl_fault` why the learners fell back from NCCL to gloo.
    """
    return {
        "node": node_id(),
        "host": socket.gethostname(),
        "gpu": next(map(str, ray.get_gpu_ids()), None),
        "uuid": uuid,
        "device": device,
        "pid": os.getpid(),
        "runners": list(runners),
        "gpu_fault": gpu_fault,
        "nccl_fault": nccl_fault,
    }


class _Actor:
    """This Ray actor holds one object, and calls on it the methods that a handle sends."""

    def __init__(self, factory: Callable[[], Any]) -> None:
        self._object = create(factory)

    def call(self, method: Callable[..., R], *args: Any, **kwargs: Any) -> R:
        """Call `method` on the object, and return its result."""
        return method(self._object, *args, **kwargs)

    def call_timed(
        self, method: Callable[..., R], *args: Any, **kwargs: Any
    ) -> tuple[R, BusyInterval]:
        """Call `method` on the object, and return its result with the interval in which it ran."""
        return timed(method, self._object, *args, **kwargs)


_RemoteActor = ray.remote(_Actor)
