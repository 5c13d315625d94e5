"""Telling a trial's own error from the death of a process or the fault of a disk."""

from ray.exceptions import RayError, RayTaskError

from sweeps.errors import DISK_ERRORS
from sweeps.problems.user_code.working_dir import UsersFault
from sweeps.training.messages import Fault
from traffic_env.simulator import SimulatorDied


class Lost(RuntimeError):
    """A process or node of the trial died."""


def fault_of(error: BaseException, host: str) -> Fault:
    """`host` is the machine on which it happened."""
    while isinstance(error, RayTaskError):
        error = error.cause
    if isinstance(error, RayError):
        return Fault("Its process or node died.", lost=True)
    if isinstance(error, OSError) and error.errno in DISK_ERRORS:
        return Fault(f"On {host}: {error}", of_disk=True)
    text = str(error) if isinstance(error, UsersFault) else f"{type(error).__name__}: {error}"
    # When one learner dies, the others fail in their next exchange of gradients.
    peer_died = isinstance(error, RuntimeError) and ("gloo" in text or "NCCL" in text)
    return Fault(text, lost=peer_died or isinstance(error, Lost | SimulatorDied))
