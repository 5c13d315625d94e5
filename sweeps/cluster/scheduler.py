"""This module assigns trials to slots, and detects trials that hang or cannot be placed.

It does not use Ray: `tune_adapter.py` carries out its decisions.
"""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sweeps.cluster.cpu_allocator import CpuAllocator
from sweeps.cluster.planner import Slot
from sweeps.cluster.slots import REFRESH_EVERY_S, Slots
from sweeps.config.schema import ClusterConfig
from sweeps.storage.records import TrialRecord
from sweeps.training.messages import TrialReport, TrialSpec

logger = logging.getLogger(__name__)

_LOG_WAIT_AFTER_S = 45.0
_MOVE_AFTER_S = 3 * REFRESH_EVERY_S
"""A pinned trial waits this long for its node before it moves to one that has room."""
KEEP_IDLE_S = 60.0
"""On a cluster, processes that have no work end after this time, so that their node may go.

It must outlast the search's last evaluation, or the finals would have to start new processes.
"""
START_UP_S = 300.0
"""A new process gets at least this long for its imports, whatever `cluster.stall_minutes` is."""


class TrialSource(Protocol):
    """A TrialSource is the queue of one stage's trials, such as the search's or the finals'."""

    @property
    def waiting(self) -> int:
        """Return the number of trials that are queued for resources on which to train."""

    @property
    def running(self) -> int:
        """Return the number of trials that are training or waiting for their last scores."""

    @property
    def remaining(self) -> int:
        """Return the number of trials that are waiting or running."""

    def take(self) -> tuple[TrialRecord, TrialSpec] | None:
        """Take the next trial to train from the queue, or return None if there is none."""

    def on_report(self, record: TrialRecord, report: TrialReport) -> bool:
        """Record a trial's report, and return whether the trial should go on training."""

    def on_lost(self, record: TrialRecord, cause: str) -> None:
        """Handle the death of a trial's process or node."""

    def on_stalled(self, record: TrialRecord, cause: str) -> None:
        """Handle a trial that was killed because it had stopped making progress."""

    def requeue(self, record: TrialRecord) -> None:
        """Save a trial's progress, and put the trial back in the queue."""


class Placement(NamedTuple):
    """A Placement holds a trial that is to start, and the slot in which it will run."""

    spec: TrialSpec
    slot: Slot
    after: str | None
    """The idle attempt whose processes the trial reuses, if there is one."""


@dataclass
class _Attempt:
    """An attempt records one try at a trial, from the time at which it is given resources.

    It holds the trial's record and queue, its slot (its CPUs and GPUs), and the times at which it
    was placed and last showed progress.
    """

    queue: TrialSource
    record: TrialRecord
    slot: Slot
    pinned: bool
    placed_at: float
    last_alive_at: float
    has_resources: bool = False
    has_trained: bool = False
    has_logged_wait: bool = False


class TrialScheduler:
    """A TrialScheduler gives each waiting trial a slot, and passes its reports to its queue.

    An `attempt` is Tune's id for one try at a trial. An attempt that has stopped training stays
    idle in its slot, so that the next trial can reuse its processes. Each of the `later_queues`
    starts when the queue before it is done, and `is_done` becomes true after the last.
    """

    def __init__(
        self,
        queue: TrialSource,
        later_queues: Iterator[TrialSource],
        slots: Slots,
        allocator: CpuAllocator,
        cluster: ClusterConfig,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._queue, self._later_queues = queue, later_queues
        self.slots, self._allocator = slots, allocator
        self._cluster, self._clock = cluster, clock
        slots.replan(queue.remaining)
        self._placed: dict[str, _Attempt] = {}
        self._idle: dict[str, _Attempt] = {}
        self.is_done = False

    @property
    def is_idle(self) -> bool:
        """Return whether no trial holds resources, not even one that has stopped training."""
        return not self._placed and not self._idle

    @property
    def remaining(self) -> int:
        """Return the number of unfinished trials in the present stage, such as the search."""
        return self._queue.remaining

    def place(self, attempt: str) -> Placement | None:
        """Give the next trial a slot under the id `attempt`, or return None if none can start.

        The slot of an idle attempt is preferred. No trial starts while evaluations are far behind,
        or while it is another sweep's turn.
        """
        if not self._queue.remaining:
            self._start_next_queue()
        if not self._update_waiting() or self._allocator.is_behind or self.slots.ahead_in_queue():
            return None
        offered = (each for each, placed in self._idle.items() if self._is_offered(placed))
        after = next(offered, None)
        slot = self._idle[after].slot if after else self.slots.free(self._held_slots())
        if not (slot and (taken := self._queue.take())):
            return None
        if after:
            del self._idle[after]
            self._allocator.transfer(after, attempt)
        record, spec = taken
        now = self._clock()
        self._placed[attempt] = _Attempt(self._queue, record, slot, self.slots.pinned, now, now)
        if after:
            self.on_resources(attempt)
        self._update_waiting()
        return Placement(spec, slot, after)

    def on_resources(self, attempt: str) -> None:
        """Note that Ray has reserved the resources of an attempt (one try at a trial)."""
        if (placed := self._placed.get(attempt)) is None:
            return
        placed.last_alive_at = self._clock()
        if not placed.has_resources:
            placed.has_resources = True
            self.slots.claim = dataclasses.replace(self.slots.claim, last_start=time.time())

    def on_report(self, attempt: str, report: TrialReport) -> list[int] | None:
        """Pass a report to the trial's queue, and return how many samplers each learner may use.

        Return None if the attempt is to stop training. It then stays idle in its slot.
        """
        if report.learners:
            self.on_resources(attempt)
        if (placed := self._placed.pop(attempt, None)) is None:
            return None
        if report.learners:  # Unless the trial is pinned, Ray has chosen other nodes than the plan.
            pairs = zip(placed.slot, report.learners, strict=True)
            placed.slot = tuple(dataclasses.replace(b, node=each["node"]) for b, each in pairs)
        if not placed.queue.on_report(placed.record, report):
            self._idle[attempt], placed.last_alive_at = placed, self._clock()
            self._allocator.mark_idle(attempt)
            self._update_waiting()
            return None
        self._placed[attempt] = placed
        if report.checkpoint or report.learners:
            placed.last_alive_at, placed.has_trained = self._clock(), report.checkpoint is not None
        is_fixed = self._cluster.runners is not None
        return self._allocator.allocate(attempt, placed.slot, report, is_fixed)

    def on_death(self, attempt: str, cause: str) -> None:
        """Free the slot of an attempt whose process or node died, and tell the trial's queue."""
        if placed := self._forget(attempt):
            placed.queue.on_lost(placed.record, cause)

    def refresh_cluster(self) -> None:
        """Update this sweep's claim, and plan again if nodes or other sweeps have come or gone."""
        is_training = any(placed.has_resources for placed in self._placed.values())
        wants_room = bool(self._placed) or self._update_waiting()
        is_queued = wants_room and not (is_training or self._idle or self._allocator.is_behind)
        self.slots.claim = dataclasses.replace(
            self.slots.claim, is_training=is_training, is_queued=is_queued and len(self.slots) > 0
        )
        self.slots.refresh(self._queue.remaining)

    def release_if_unused(self, attempt: str) -> bool:
        """Free the resources of a try at a trial that has stopped, if no trial will reuse them.

        Return whether they were freed.
        """
        if (placed := self._idle.get(attempt)) is None:
            return False
        is_gone = not self._is_offered(placed) or self._allocator.has_lost_a_node(attempt)
        is_wanted = self.slots.ahead_in_queue() or self.slots.is_surplus(
            placed.slot, self._held_slots()
        )
        is_kept = self.slots.is_private or self._clock() - placed.last_alive_at < KEEP_IDLE_S
        if self.is_done or is_gone or is_wanted or not (is_kept or self._queue.waiting):
            self._forget(attempt)
        return attempt not in self._idle

    def cancel_if_unplaceable(self, attempt: str, free: Callable[[], tuple[float, float]]) -> bool:
        """Requeue a pending attempt's trial if it waits in vain, and return whether it did so.

        A pending attempt is one that Ray has not started yet. It waits in vain if its slot is gone,
        if it is another sweep's turn, or if its node is full while another has room. If it has
        waited for long while other trials train, this logs once what it is waiting for. `free`
        returns the cluster's free CPUs and GPUs for that message.
        """
        if (placed := self._placed.get(attempt)) is None:
            return False
        placed.last_alive_at = self._clock()
        if self.is_done or not self._is_offered(placed) or self._should_give_way(placed):
            self._forget(attempt)
            placed.queue.requeue(placed.record)
            return True
        is_late = self._clock() - placed.placed_at > _LOG_WAIT_AFTER_S and not placed.has_resources
        if is_late and not (placed.has_logged_wait or self.slots.claim.is_queued):
            placed.has_logged_wait, (cpus, gpus) = True, free()
            logger.info(
                f"{placed.record.label} is waiting for {sum(b.cpus for b in placed.slot)} CPUs and "
                f"{sum(b.reserved_gpus for b in placed.slot):g} GPUs. Other work leaves only "
                f"{cpus:g} CPUs and {gpus:g} GPUs free."
            )
        return False

    def is_hung(self, attempt: str) -> bool:
        """Return whether an attempt (one try at a trial) has made no progress for too long."""
        if (placed := self._placed.get(attempt)) is None:
            return False
        return self._clock() - placed.last_alive_at > self._stall_limit_s(placed)

    def on_hung(self, attempt: str) -> None:
        """Free the slot of an attempt that was killed as hung, and tell the trial's queue."""
        if placed := self._forget(attempt):
            placed.queue.on_stalled(
                placed.record,
                f"It hung: no update ended within {self._stall_limit_s(placed) / 60:g} minutes. "
                "If it is only slow, raise cluster.stall_minutes.",
            )

    def requeue_all(self) -> None:
        """Save and requeue every trial that is training, because the stage is ending early."""
        while self._placed:
            placed = self._placed.popitem()[1]
            with contextlib.suppress(Exception):  # The stage may be ending because saving fails.
                placed.queue.requeue(placed.record)

    def _is_offered(self, placed: _Attempt) -> bool:
        """Return whether the cluster's present plan still has the resources given to a trial.

        If the plan has changed between pinning trials to nodes and letting Ray choose, the answer
        is no: the trial's slot then does not tell on which node Ray holds or awaits the resources.
        """
        return placed.pinned == self.slots.pinned and self.slots.offers(placed.slot)

    def _should_give_way(self, placed: _Attempt) -> bool:
        """Return whether a trial should stop waiting for the resources that it has asked for.

        It should if it is another sweep's turn, or if the trial is pinned to a full node while
        another node has room.
        """
        if placed.has_resources or self._clock() - placed.placed_at < _MOVE_AFTER_S:
            return False
        if self.slots.ahead_in_queue():
            return True
        if not placed.pinned or self.slots.has_room(placed.slot):
            return False
        (held := self._held_slots()).remove(placed.slot)
        return (other := self.slots.free(held)) is not None and self.slots.has_room(other)

    def _stall_limit_s(self, placed: _Attempt) -> float:
        """Return the seconds that a try at a trial may go without progress and not count as hung.

        That is `cluster.stall_minutes`, and at least `START_UP_S` until the trial has begun to
        train.
        """
        limit_s = 60 * self._cluster.stall_minutes
        return limit_s if placed.has_trained else max(limit_s, START_UP_S)

    def _start_next_queue(self) -> None:
        """Move on to the next stage's queue, or set `is_done` if there is none."""
        if queue := next(self._later_queues, None):
            self._queue = queue
            self.slots.replan(queue.remaining)
        else:
            self.is_done = True

    def _update_waiting(self) -> bool:
        """Return whether a queued trial lacks only the resources to start, and tell the allocator.

        This is false while `cluster.concurrent_trials` trials are already running.
        """
        limit = self._cluster.concurrent_trials
        is_full = limit is not None and self._queue.running >= limit
        self._allocator.trials_are_waiting = bool(self._queue.waiting) and not is_full
        return self._allocator.trials_are_waiting

    def _held_slots(self) -> list[Slot]:
        return [placed.slot for placed in (*self._placed.values(), *self._idle.values())]

    def _forget(self, attempt: str) -> _Attempt | None:
        """Free the resources of an attempt (one try at a trial), and return its record.

        Return None if the attempt is unknown, or had already stopped training.
        """
        self._allocator.release(attempt)
        self._idle.pop(attempt, None)
        return self._placed.pop(attempt, None)
