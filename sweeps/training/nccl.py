"""This module waits a bounded time for NCCL to connect a trial's learners, and explains a failure.

NCCL is the library with which learners on GPUs exchange their gradients. If it fails or hangs at
start-up, the trainers use torch's gloo backend instead.
"""

import re
from collections.abc import Sequence

from ray.exceptions import GetTimeoutError, RayTaskError

from sweeps.training.actors import Future, ProcessLost, get_all

START_TIMEOUT_S = 60.0
"""The learners have this long to connect and finish a first exchange, once torch has loaded."""

_WHERE = "before `ray start` on every node, or before `sweeps run` on a single machine"
_LIKELY_CAUSES = {
    "NCCL built in": "This build of torch has no NCCL. Install a CUDA build for Linux.",
    "nvls|multicast": f"NVLink SHARP is the likely cause. Set NCCL_NVLS_ENABLE=0 {_WHERE}.",
    "/dev/shm|shared memory": (
        "Shared memory is the likely cause. Enlarge /dev/shm, as with Docker's --shm-size=1g."
    ),
    "duplicate gpu": (
        "Two learners have the same GPU. Check that no two Ray nodes on one machine offer it."
    ),
    "driver version": "The NVIDIA driver is too old for this torch. Upgrade the driver.",
    "socket|no route|connection (refused|reset)": (
        "The network between the nodes is the likely cause. Check their firewalls, or name "
        f"another interface in NCCL_SOCKET_IFNAME {_WHERE}."
    ),
}
"""This maps a pattern in NCCL's error to its likely cause and the way out. The first match wins."""
_USUAL_CAUSES = (
    "Likely causes are NVLink SHARP on a machine with NVSwitch (set NCCL_NVLS_ENABLE=0), blocked "
    "peer-to-peer access between GPUs (NCCL_P2P_DISABLE=1), and a firewall between the nodes. "
    f"NCCL_DEBUG=INFO logs the details. Set such a variable {_WHERE}."
)

_fault: str | None = None


def known_fault() -> str | None:
    """Return why NCCL did not start for an earlier trial of this process, or None.

    A process runs its trials on the same GPUs, so the later ones need not wait for NCCL again.
    """
    return _fault


def wait_for_start(exchanges: Sequence[Future[None]]) -> str | None:
    """Wait for every learner's first exchange over NCCL, and return None or why one failed.

    After a failure the caller must kill all these learners' processes, since any of them may be
    blocked inside NCCL for good.
    """
    global _fault
    try:
        get_all(exchanges, "learner", START_TIMEOUT_S)
    except GetTimeoutError:
        _fault = f"NCCL did not start within {START_TIMEOUT_S:g} s. {_USUAL_CAUSES}"
    except ProcessLost:
        _fault = f"A learner's process died while NCCL was starting. {_USUAL_CAUSES}"
    except RayTaskError as error:
        _fault = explain(str(error.cause))
    else:
        return None
    return _fault


def explain(error: str) -> str:
    """Return sentences with the gist of NCCL's error, its likely cause and the way out."""
    matching = (text for key, text in _LIKELY_CAUSES.items() if re.search(key, error, re.I))
    # torch begins with its own source line, and ends with NCCL's last error if there is one.
    lines = error.strip().removesuffix("Last error:").strip().splitlines() or ["no message"]
    return f"NCCL failed to start: {lines[-1].rstrip('. ')}. {next(matching, _USUAL_CAUSES)}"
