"""This module defines `Callback`, through which the driver announces a sweep's events.

It also holds the callbacks that write `result.json` and the report.
"""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable

from sweeps.logs import omit_on_failure
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import MlflowIds, Result
from sweeps.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)

_SAVE_EVERY_S = 2.0
_SAVED_RECORDS_PER_S = 300
"""A large sweep saves less often, so that saving takes a fixed share of the driver's time."""
_MOST_SKIPPED_SAVES = 2
"""This many saves in a row are left out if only the estimates of time have changed."""


class Callback:
    """A Callback receives a sweep's events. Each method does nothing unless it is overridden.

    The methods are called on the driver's thread, so they must not wait for a network.
    """

    def on_sweep_start(self, result: Result) -> None:
        """Handle the start of work, once the plan is made. It is skipped if no work is left."""

    def on_trial_update(self, record: TrialRecord) -> None:
        """Handle a trial or a final that has started, made progress or ended."""

    def on_note(self, text: str) -> None:
        """Handle a message that the user should see."""

    def on_progress(self, result: Result) -> None:
        """Handle a new snapshot of the sweep, which arrives about once a second.

        Beyond a thousand trials it arrives less often.
        """

    def on_sweep_end(self, result: Result) -> None:
        """Handle the end of the sweep, whether it has finished, stopped or failed."""


class CallbackList(Callback):
    """A CallbackList passes each event on to several callbacks, in order.

    In `on_progress` and `on_sweep_end`, it adds to the result the ids that MLflow has assigned by
    then.
    """

    def __init__(self, callbacks: list[Callback], mlflow_ids: Callable[[], MlflowIds]) -> None:
        self._callbacks, self._mlflow_ids = callbacks, mlflow_ids

    def on_sweep_start(self, result: Result) -> None:
        """Pass the start of the sweep to each callback."""
        for callback in self._callbacks:
            callback.on_sweep_start(result)

    def on_trial_update(self, record: TrialRecord) -> None:
        """Pass the trial's record to each callback."""
        for callback in self._callbacks:
            callback.on_trial_update(record)

    def on_note(self, text: str) -> None:
        """Pass a message for the user to each callback."""
        for callback in self._callbacks:
            callback.on_note(text)

    def on_progress(self, result: Result) -> None:
        """Pass the sweep's present result, with its MLflow ids added, to each callback."""
        linked = result.with_mlflow_ids(self._mlflow_ids())
        for callback in self._callbacks:
            callback.on_progress(linked)

    def on_sweep_end(self, result: Result) -> None:
        """Pass the final result to every callback in order, even if an earlier one raises."""

        def notify(callback: Callback) -> None:
            callback.on_sweep_end(result.with_mlflow_ids(self._mlflow_ids()))

        with contextlib.ExitStack() as stack:
            for callback in reversed(self._callbacks):
                stack.callback(notify, callback)


class ResultFileCallback(Callback):
    """A ResultFileCallback keeps the run folder's `result.json` up to date."""

    def __init__(self, folder: RunFolder) -> None:
        self._path = folder.result
        self._next_save, self._skipped = 0.0, 0
        self._saved: Result | None = None

    def on_sweep_start(self, result: Result) -> None:
        """Write the sweep's initial state to `result.json`."""
        self.on_progress(result)

    def on_progress(self, result: Result) -> None:
        """Write the sweep's state to `result.json`, unless that was done a moment ago."""
        if time.monotonic() < self._next_save:
            return
        if self._skipped < _MOST_SKIPPED_SAVES and _without_times(result) == self._saved:
            self._skipped += 1
            self._pause(result)
        else:
            self.on_sweep_end(result)

    def on_sweep_end(self, result: Result) -> None:
        """Write `result` to `result.json`, however recently that file was last written."""
        result.save(self._path)
        self._saved, self._skipped = _without_times(result), 0
        self._pause(result)

    def _pause(self, result: Result) -> None:
        pause_s = max(_SAVE_EVERY_S, len(result.records) / _SAVED_RECORDS_PER_S)
        self._next_save = time.monotonic() + pause_s


class ReportCallback(Callback):
    """A ReportCallback writes `report.html` and the CSV files when a sweep has finished."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def on_sweep_end(self, result: Result) -> None:
        """Write the report if the sweep has finished, and log any part that is left out."""
        if result.state != "finished":
            return
        from sweeps.report.content import ReportContent  # Slow to import.
        from sweeps.report.html_report import write_report

        with omit_on_failure("The report", logging.INFO):
            for warning in write_report(ReportContent(self._folder, result)):
                logger.info(warning)


def _without_times(result: Result) -> Result:
    return dataclasses.replace(result, time_left_s=None, expected_s=None)
