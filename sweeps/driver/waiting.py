"""This module tells the terminal and `sweeps status` what a queued sweep is waiting for."""

import logging
import time
from collections.abc import Sequence

from sweeps.cluster.planner import Slot
from sweeps.cluster.sharing import Claim
from sweeps.report.text import count
from sweeps.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)

_SETTLE_S = 4.0
"""A reason to wait is shown once it has held this long, since every trial waits as it starts."""


class WaitReporter:
    """A WaitReporter keeps a sweep's reason to wait in its run folder, and logs each new reason."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._reason: str | None = None
        self._shown: str | None = None
        self._since, self._logged = 0.0, set[str]()

    def report(self, reason: str | None, at_once: bool = False) -> None:
        """Note what the sweep waits for at present, or with None that it does not wait."""
        if reason != self._reason:
            self._reason, self._since = reason, time.monotonic()
        is_settled = at_once or reason is None or time.monotonic() - self._since >= _SETTLE_S
        if is_settled and reason != self._shown:
            self._shown = reason
            self._folder.set_waiting(reason)
            if reason and reason not in self._logged:
                self._logged.add(reason)
                logger.info(f"The sweep is queued. It waits for {reason}.")


def nodes_needed(claim: Claim, has_autoscaler: bool) -> str:
    """Return a phrase for the node that a sweep waits for, and for where it would come from."""
    size = _size(claim.cpus or 1, claim.gpus or 0)
    if has_autoscaler:
        return f"the autoscaler to add a node with at least {size} for each learner"
    return f"a node with at least {size} to join, by `ray start --address HEAD:6379`"


def room_needed(slot: Slot, others: Sequence[Claim], ahead: Sequence[Claim]) -> str:
    """Return a phrase for the resources that a queued sweep waits for, and for who is before it.

    `others` are the cluster's other sweeps, of which those `ahead` have their turn first.
    """
    size = _size(sum(each.cpus for each in slot), sum(each.reserved_gpus for each in slot))
    users = ", ".join(other.name for other in others if other.is_training) or "other work"
    queue = f", after {', '.join(other.name for other in ahead)}" if ahead else ""
    return f"{size}, in use by {users}{queue}"


def _size(cpus: int, gpus: float) -> str:
    """Return a phrase such as "4 CPUs and 1 GPU"."""
    return count(cpus, "CPU") + (f" and {gpus:g} GPU{'s' * (gpus > 1)}" if gpus else "")
