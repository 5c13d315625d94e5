"""This module sends a run folder to a tracker from a thread, so that training never waits.

The run folder serves as the queue. A tracker is told which trials have changed, reads their history
from disk and sends what its service lacks. So whatever an outage or a crash leaves unsent is sent
later.
"""

import logging
import threading
import time
import traceback
from typing import Protocol

from sweeps.config.search_space import describe
from sweeps.config.secrets import without_secrets
from sweeps.storage.files import DamagedFile
from sweeps.storage.records import UNFINISHED, MetricsRow, TrialRecord
from sweeps.storage.result import Baseline, FinetuningResult, Result
from sweeps.tracking.callbacks import Callback

logger = logging.getLogger(__name__)

_SEND_EVERY_S = 2.0
_RUNNING_TRIALS_PER_S = 5
"""With many running trials, each is sent less often. A call costs far more than a row in it."""
_RETRY_S = 5.0
_STALL_TIMEOUT_S = 60.0
"""At the end of a sweep, the longest wait for any one trial to be sent."""
_STOP_TIMEOUT_S = 15.0
"""If the sweep was stopped, the longest wait for everything to be sent."""
_FINAL_ATTEMPTS = 3
"""At the end of a sweep, how many times sending is tried before it is given up."""


class Tracker(Protocol):
    """A Tracker sends a sweep's metrics to one service, such as MLflow or TensorBoard.

    Any method may raise, and must be safe to call again with the same data.
    """

    name: str
    partial_error: Exception | None
    """The error for which some part was left out, when everything else was sent."""

    def open(self, result: Result) -> None:
        """Connect to the service. This is called first, and again after any error."""

    def send_trial(self, record: TrialRecord, closing: bool) -> None:
        """Send what is new of one trial. `closing` says that the sweep is ending."""

    def send_summary(self, result: Result) -> None:
        """Send the baselines, fine-tuning and, once the sweep has ended, its verdict and files."""


class BackgroundSync(Callback):
    """A BackgroundSync is a callback that feeds one tracker from a background thread.

    The thread retries after an error, so a tracker's outage never fails the sweep.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._lock = threading.Lock()
        self._pending: dict[str, TrialRecord] = {}
        self._summary: Result | None = None
        self._queued: Result | None = None
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None
        self._reported_error = False
        self._last_sent = 0.0

    def on_sweep_start(self, result: Result) -> None:
        """Queue the sweep's results so far for the tracker, and start the sending thread."""
        self._queue_all(result)
        self._thread = threading.Thread(target=self._send_loop, args=(result,), daemon=True)
        self._thread.start()

    def on_trial_update(self, record: TrialRecord) -> None:
        """Queue the trial, in place of any earlier record of it that is still unsent."""
        with self._lock:
            self._pending[record.label] = record

    def on_progress(self, result: Result) -> None:
        """Queue changed baselines or fine-tuning, and say when the tracker fails or recovers."""
        queued = self._queued
        if not queued or (result.baselines, result.finetune) != (queued.baselines, queued.finetune):
            self._queue_summary(result)
        if bool(self._error) != self._reported_error:
            self._reported_error = not self._reported_error
            name = self._tracker.name
            logger.info(
                f"{name} is not recording: {_short_message(self._error)} Training goes on, and "
                "results wait on disk."
                if self._error
                else f"{name} is recording again, and has caught up."
            )

    def on_sweep_end(self, result: Result) -> None:
        """Queue the sweep's final results for the tracker, and wait a limited time for delivery.

        If some remain unsent, log a note that says why.
        """
        self._queue_all(result)
        self._closing.set()
        started = self._last_sent = time.monotonic()
        if self._thread is None:
            self.on_sweep_start(result)
        assert self._thread is not None
        while self._thread.is_alive() and time.monotonic() - self._last_sent < _STALL_TIMEOUT_S:
            if result.state == "stopped" and time.monotonic() - started > _STOP_TIMEOUT_S:
                break
            self._thread.join(0.1)
        name, error = self._tracker.name, self._error or self._tracker.partial_error
        if isinstance(error, DamagedFile):  # Trying again would not help.
            logger.info(f"{name} does not have everything: {error}")
        elif error or self._thread.is_alive():
            cause = _short_message(error) if error else "It is slow."
            logger.info(
                f"{name} does not have everything: {cause} The same command delivers the rest."
            )

    def _queue_all(self, result: Result) -> None:
        for record in result.records:
            self.on_trial_update(record)
        self._queue_summary(result)

    def _queue_summary(self, result: Result) -> None:
        self._queued = result
        with self._lock:
            self._summary = result

    def _send_loop(self, result: Result) -> None:
        """Keep sending what is queued until the sweep ends. This is the thread's main function."""
        opened, attempts_left = False, _FINAL_ATTEMPTS
        while True:
            closing, pause_s = self._closing.is_set(), _RETRY_S
            try:
                if not opened:
                    self._tracker.open(result)
                    opened = True
                pause_s = max(_SEND_EVERY_S, self._send_pending() / _RUNNING_TRIALS_PER_S)
                self._error = None
            except Exception as error:
                if self._error is None:
                    traceback.print_exc()
                # A request can fail after the server has acted on it, so ask again what it has.
                opened = False
                self._error = error
            if closing:
                attempts_left -= 1
                if not (self._error and attempts_left):
                    return
                time.sleep(1)
            self._closing.wait(pause_s)

    def _send_pending(self) -> int:
        """Send the queued trials and summary, and dequeue each unless a newer one has arrived.

        Return how many of those trials were unfinished.
        """
        with self._lock:
            records, summary = list(self._pending.values()), self._summary
        for record in records:
            self._tracker.send_trial(record, self._closing.is_set())
            self._last_sent = time.monotonic()
            with self._lock:
                if self._pending[record.label] is record:
                    del self._pending[record.label]
        if summary is not None:
            self._tracker.send_summary(summary)
            with self._lock:
                self._summary = None if self._summary is summary else self._summary
        return sum(record.state == UNFINISHED for record in records)


def run_name(record: TrialRecord) -> str:
    """Return the name of a trial's or a final's run in a tracker, such as "trial 3 lr=0.004"."""
    origin = "" if record.of_trial is None else f" of trial {record.of_trial}"
    return f"{record.label}{origin} {describe(record.params)}".strip()


def baseline_rows(baseline: Baseline, budget_steps: int) -> list[MetricsRow]:
    """Return a baseline's measures as two rows of metrics, at steps 0 and `budget_steps`.

    A tracker then draws the baseline as a horizontal line among the learning curves.
    """
    measures = {f"eval/{key}": value for key, value in baseline.search_measures.items()}
    return [MetricsRow(steps, time.time(), measures) for steps in (0, budget_steps)]


def finetuning_rows(finetune: FinetuningResult, metric: str) -> list[MetricsRow]:
    """Return fine-tuning's scores as rows of metrics, whose steps are its episodes."""
    now, size = time.time(), finetune.round_size
    rows = [
        MetricsRow(each.episodes, now, {f"finetune/{metric}": each.objective})
        for each in finetune.curve
    ]
    medians = enumerate(finetune.round_medians, 1)
    return rows + [
        MetricsRow(n * size, now, {"finetune/round_median": value}) for n, value in medians
    ]


def _short_message(error: Exception) -> str:
    """Return the first line of an error's message, shortened and with any secrets removed.

    The message of a `DamagedFile` error is returned unchanged.
    """
    if isinstance(error, DamagedFile):
        return str(error)
    return without_secrets(str(error).split("\n")[0])[:160].rstrip(".") + "."
