"""What every destination of a sweep's events looks like.

Keeps `result.json` up to date.

Writes the report when a sweep has finished.
"""

import contextlib
import logging
import time
from collections.abc import Callable

from sweeps.logs import omit_on_failure
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import MlflowIds, Result
from sweeps.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)


class Callback:
    """Called on the driver's thread, so nothing here may wait for a network."""

    def on_sweep_start(self, result: Result) -> None:
        """The plan is made, and work starts. Not called if there is nothing left to do."""

    def on_trial_update(self, record: TrialRecord) -> None:
        """A trial started, progressed or ended."""

    def on_note(self, text: str) -> None:
        """Something that the user should know."""

    def on_progress(self, result: Result) -> None:
        """About once a second."""

    def on_sweep_end(self, result: Result) -> None:
        """The sweep has finished, stopped or failed."""


class CallbackList(Callback):
    """Each member gets the result with the ids that MLflow has given out by then."""

    def __init__(self, members: list[Callback], mlflow_ids: Callable[[], MlflowIds]) -> None:
        self._members, self._mlflow_ids = members, mlflow_ids

    def on_sweep_start(self, result: Result) -> None:
        for member in self._members:
            member.on_sweep_start(result)

    def on_trial_update(self, record: TrialRecord) -> None:
        for member in self._members:
            member.on_trial_update(record)

    def on_note(self, text: str) -> None:
        for member in self._members:
            member.on_note(text)

    def on_progress(self, result: Result) -> None:
        linked = result.with_mlflow_ids(self._mlflow_ids())
        for member in self._members:
            member.on_progress(linked)

    def on_sweep_end(self, result: Result) -> None:
        """In order, and all of them, even if one cannot write."""

        def on_sweep_end(member: Callback) -> None:
            member.on_sweep_end(result.with_mlflow_ids(self._mlflow_ids()))

        with contextlib.ExitStack() as stack:
            for member in reversed(self._members):
                stack.callback(on_sweep_end, member)


_EVERY_S = 2.0


class ResultFileCallback(Callback):
    def __init__(self, folder: RunFolder) -> None:
        self._path = folder.result
        self._due = 0.0

    def on_sweep_start(self, result: Result) -> None:
        self.on_progress(result)

    def on_progress(self, result: Result) -> None:
        if time.monotonic() >= self._due:
            self.on_sweep_end(result)

    def on_sweep_end(self, result: Result) -> None:
        result.save(self._path)
        self._due = time.monotonic() + _EVERY_S


class ReportCallback(Callback):
    def __init__(
        self,
        folder: RunFolder,
    ) -> None:
        self._folder = folder

    def on_sweep_end(self, result: Result) -> None:
        if result.state != "finished":
            return
        from sweeps.report.html_report import write_report  # Slow to import.

        with omit_on_failure("The report", logging.INFO):
            for gap in write_report(self._folder, result):
                logger.info(gap)
