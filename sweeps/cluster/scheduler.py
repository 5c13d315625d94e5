"""Which of a stage's trials holds which slot, and which has been silent for too long.

It knows nothing of Ray: `tuning.py` carries out what it decides.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sweeps.cluster.cpu_allocator import CpuAllocator
from sweeps.cluster.planner import Slot
from sweeps.cluster.slots import Slots
from sweeps.config.schema import ClusterConfig
from sweeps.storage.records import TrialRecord
from sweeps.training.messages import TrialReport, TrialSpec

logger = logging.getLogger(__name__)

_PATIENCE_S = 45.0
START_UP_S = 300.0
"""A new process has at least this long for its imports, however short the limit on silence."""


class TrialSource(Protocol):
    @property
    def waiting(self) -> int: ...
    @property
    def running(self) -> int: ...
    @property
    def remaining(self) -> int: ...
    def take(self) -> tuple[TrialRecord, TrialSpec] | None: ...
    def on_report(self, record: TrialRecord, report: TrialReport) -> bool: ...
    def on_lost(self, record: TrialRecord, cause: str) -> None: ...
    def on_stalled(self, record: TrialRecord, cause: str) -> None: ...
    def requeue(self, record: TrialRecord) -> None: ...


class Placement(NamedTuple):
    spec: TrialSpec
    slot: Slot
    after: str | None
    """The resting attempt whose processes it takes over."""


@dataclass
class _Attempt:
    queue: TrialSource
    record: TrialRecord
    slot: Slot
    pinned: bool
    asked: float
    heard: float
    has_trained: bool = False
    told: bool = False


class TrialScheduler:
    """An `attempt` is Tune's id for one try at a trial.

    One that has stopped training rests in its slot, so that the next can take over its processes.
    Each `later` queue begins when the one before it is done.
    """

    def __init__(
        self,
        queue: TrialSource,
        later: Iterator[TrialSource],
        slots: Slots,
        allocator: CpuAllocator,
        request: ClusterConfig,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._queue, self._later, self.slots, self._allocator = queue, later, slots, allocator
        self._request, self._clock = request, clock
        slots.replan(queue.remaining)
        self._placed: dict[str, _Attempt] = {}
        self._idle: dict[str, _Attempt] = {}
        self.is_done = False

    @property
    def is_idle(self) -> bool:
        return not self._placed and not self._idle

    @property
    def remaining(self) -> int:
        return self._queue.remaining

    def place(self, attempt: str) -> Placement | None:
        """The next trial, if there is one and there is room for it."""
        if not self._queue.remaining:
            self._go_on_to_the_next_queue()
        if not self._note_waiting() or self._allocator.is_behind:
            return None
        offered = (each for each, placed in self._idle.items() if self._is_offered(placed))
        after = next(offered, None)
        slot = self._idle[after].slot if after else self.slots.free(self._held())
        if not (slot and (taken := self._queue.take())):
            return None
        if after:
            del self._idle[after]
            self._allocator.transfer(after, attempt)
        record, spec = taken
        now = self._clock()
        self._placed[attempt] = _Attempt(self._queue, record, slot, self.slots.pinned, now, now)
        self._note_waiting()
        return Placement(spec, slot, after)

    def on_report(self, attempt: str, report: TrialReport) -> list[int] | None:
        """The widths with which it trains on, or None if it is to rest."""
        if (placed := self._placed.pop(attempt, None)) is None:
            return None
        if not placed.queue.on_report(placed.record, report):
            self._idle[attempt] = placed
            self._allocator.mark_idle(attempt)
            self._note_waiting()
            return None
        self._placed[attempt] = placed
        if report.checkpoint or report.learners:
            placed.heard, placed.has_trained = self._clock(), report.checkpoint is not None
        return self._allocator.allocate(
            attempt, placed.slot, report, self._request.runners is not None
        )

    def on_death(self, attempt: str, cause: str) -> None:
        if placed := self._forget(attempt):
            placed.queue.on_lost(placed.record, cause)

    def refresh_cluster(self) -> None:
        self.slots.refresh(self._queue.remaining)

    def release_if_unused(self, attempt: str) -> bool:
        """Whether a resting one is given up, since no trial will come to its slot."""
        if (placed := self._idle.get(attempt)) is None:
            return False
        is_gone = not self._is_offered(placed) or self._allocator.has_lost_a_node(attempt)
        if self.is_done or is_gone or len(self._held()) > len(self.slots):
            self._forget(attempt)
        return attempt not in self._idle

    def cancel_if_unplaceable(self, attempt: str, free: Callable[[], tuple[float, float]]) -> bool:
        """Whether one that has not started is given up, since its slot is gone.

        `free` gives the cluster's free CPUs and GPUs.
        """
        if (placed := self._placed.get(attempt)) is None:
            return False
        placed.heard = self._clock()
        if self.is_done or not self._is_offered(placed):
            self._forget(attempt)
            placed.queue.requeue(placed.record)
            return True
        if self._clock() - placed.asked > _PATIENCE_S and not placed.told:
            placed.told, (cpus, gpus) = True, free()
            logger.info(
                f"{placed.record.label} is waiting for {sum(s.cpus for s in placed.slot)} CPUs and "
                f"{sum(s.gpus for s in placed.slot):g} GPUs. Other work leaves {cpus:g} and "
                f"{gpus:g} free."
            )
        return False

    def is_hung(self, attempt: str) -> bool:
        if (placed := self._placed.get(attempt)) is None:
            return False
        return self._clock() - placed.heard > self._limit_s(placed)

    def on_hung(self, attempt: str) -> None:
        if placed := self._forget(attempt):
            placed.queue.on_stalled(
                placed.record,
                f"It hung: no update ended within {self._limit_s(placed) / 60:g} minutes. "
                "If it is only slow, raise cluster.stall_minutes.",
            )

    def requeue_all(self) -> None:
        while self._placed:
            placed = self._placed.popitem()[1]
            with contextlib.suppress(Exception):  # The fault may be that nothing can be saved.
                placed.queue.requeue(placed.record)

    def _is_offered(self, placed: _Attempt) -> bool:
        """Once the pinning changes, a slot no longer tells which node Ray holds or waits for."""
        return placed.pinned == self.slots.pinned and self.slots.offers(placed.slot)

    def _limit_s(self, placed: _Attempt) -> float:
        limit_s = 60 * self._request.stall_minutes
        return limit_s if placed.has_trained else max(limit_s, START_UP_S)

    def _go_on_to_the_next_queue(self) -> None:
        if queue := next(self._later, None):
            self._queue = queue
            self.slots.replan(queue.remaining)
        else:
            self.is_done = True

    def _note_waiting(self) -> bool:
        """Whether a trial would begin if there were room."""
        limit = self._request.concurrent_trials
        is_full = limit is not None and self._queue.running >= limit
        self._allocator.trials_wait = bool(self._queue.waiting) and not is_full
        return self._allocator.trials_wait

    def _held(self) -> list[Slot]:
        return [placed.slot for placed in (*self._placed.values(), *self._idle.values())]

    def _forget(self, attempt: str) -> _Attempt | None:
        self._allocator.release(attempt)
        self._idle.pop(attempt, None)
        return self._placed.pop(attempt, None)
