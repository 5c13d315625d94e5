"""Copying a run folder to a tracker, on a thread of its own, so that training never waits.

The run folder is the queue. A tracker is told which trials changed, reads their history from disk
and sends what it lacks. So whatever an outage or a crash leaves undelivered goes out later.
"""

import logging
import threading
import time
import traceback
from typing import Protocol

from sweeps.config.search_space import describe
from sweeps.config.secrets import without_secrets
from sweeps.storage.files import DamagedFile
from sweeps.storage.records import Row, TrialRecord
from sweeps.storage.result import Baseline, Result
from sweeps.tracking.callbacks import Callback

logger = logging.getLogger(__name__)

_EVERY_S = 2.0
_RETRY_S = 5.0
# At the end, how long one trial's delivery may take, and all of them after a stop.
_SILENCE_S = 60.0
_STOPPING_S = 15.0
_LAST_TRIES = 3


class Tracker(Protocol):
    """Every call may be repeated, and may raise."""

    name: str
    shortfall: Exception | None
    """Why some part was left out of a delivery that otherwise worked."""

    def open(self, result: Result) -> None: ...

    def send_trial(self, record: TrialRecord, closing: bool) -> None: ...

    def send_summary(self, result: Result) -> None:
        """The baselines, and at the end the verdict and the files."""


def run_name(record: TrialRecord) -> str:
    whose = "" if record.of_trial is None else f" of trial {record.of_trial}"
    return f"{record.label}{whose} {describe(record.params)}".strip()


def baseline_rows(baseline: Baseline, budget_steps: int) -> list[Row]:
    """At both ends of the budget, a baseline is a level line among the learning curves."""
    measures = {f"eval/{key}": value for key, value in baseline.search_measures.items()}
    return [Row(steps, time.time(), measures) for steps in (0, budget_steps)]


class BackgroundSync(Callback):
    def __init__(
        self,
        tracker: Tracker,
    ) -> None:
        self._tracker = tracker
        self._lock = threading.Lock()
        self._pending: dict[str, TrialRecord] = {}
        self._summary: Result | None = None
        self._summarised: dict[str, Baseline] | None = None
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._fault: Exception | None = None
        self._observations = False
        self._progressed = 0.0

    def on_sweep_start(self, result: Result) -> None:
        self._queue_all(result)
        self._thread = threading.Thread(target=self._deliver, args=(result,), daemon=True)
        self._thread.start()

    def on_trial_update(self, record: TrialRecord) -> None:
        with self._lock:
            self._pending[record.label] = record

    def on_progress(self, result: Result) -> None:
        if result.baselines != self._summarised:
            self._queue_summary(result)
        if bool(self._fault) != self._observations:
            self._observations = not self._observations
            name = self._tracker.name
            logger.info(
                f"{name} is not recording: {_brief(self._fault)} Training goes on, and results "
                "wait on disk."
                if self._fault
                else f"{name} is recording again, and has caught up."
            )

    def on_sweep_end(self, result: Result) -> None:
        self._queue_all(result)
        self._closing.set()
        started = self._progressed = time.monotonic()
        if self._thread is None:
            self.on_sweep_start(result)
        assert self._thread is not None
        while self._thread.is_alive() and time.monotonic() - self._progressed < _SILENCE_S:
            if result.state == "stopped" and time.monotonic() - started > _STOPPING_S:
                break
            self._thread.join(0.1)
        name, fault = self._tracker.name, self._fault or self._tracker.shortfall
        if isinstance(fault, DamagedFile):  # Trying again would not mend it.
            logger.info(f"{name} does not have everything: {fault}")
        elif fault or self._thread.is_alive():
            cause = _brief(fault) if fault else "It is slow."
            logger.info(
                f"{name} does not have everything: {cause} The same command delivers the rest."
            )

    def _queue_all(self, result: Result) -> None:
        for record in result.records:
            self.on_trial_update(record)
        self._queue_summary(result)

    def _queue_summary(self, result: Result) -> None:
        self._summarised = result.baselines
        with self._lock:
            self._summary = result

    def _deliver(self, result: Result) -> None:
        opened, last_tries = False, _LAST_TRIES
        while True:
            closing = self._closing.is_set()
            try:
                if not opened:
                    self._tracker.open(result)
                    opened = True
                self._send_pending()
                self._fault = None
            except Exception as error:
                if self._fault is None:
                    traceback.print_exc()
                # A request can fail after the server has acted on it, so ask again what it has.
                opened = False
                self._fault = error
            if closing:
                last_tries -= 1
                if not (self._fault and last_tries):
                    return
                time.sleep(1)
            self._closing.wait(_RETRY_S if self._fault else _EVERY_S)

    def _send_pending(self) -> None:
        with self._lock:
            records, summary = list(self._pending.values()), self._summary
        for record in records:
            self._tracker.send_trial(record, self._closing.is_set())
            self._progressed = time.monotonic()
            with self._lock:
                if self._pending[record.label] is record:
                    del self._pending[record.label]
        if summary is not None:
            self._tracker.send_summary(summary)
            with self._lock:
                self._summary = None if self._summary is summary else self._summary


def _brief(error: Exception) -> str:
    if isinstance(error, DamagedFile):
        return str(error)
    return without_secrets(str(error).split("\n")[0])[:160].rstrip(".") + "."
