"""What every destination of a sweep's events looks like.

Keeps `result.json` up to date.

Writes the report when a sweep has finished.
"""

import contextlib
import logging
import time
from collections.abc import Callable

from sweeps.logs import left_out_on_failure
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import MlflowIds, Result
from sweeps.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)


class Recorder:
    """Called on the driver's thread, so nothing here may wait for a network."""

    def begin(self, result: Result) -> None:
        """The plan is made, and work starts. Not called if there is nothing left to do."""

    def changed(self, record: TrialRecord) -> None:
        """A trial started, progressed or ended."""

    def note(self, text: str) -> None:
        """Something that the user should know."""

    def refresh(self, result: Result) -> None:
        """About once a second."""

    def close(self, result: Result) -> None:
        """The sweep has finished, stopped or failed."""


class Recorders(Recorder):
    """Each member gets the result with the ids that MLflow has given out by then."""

    def __init__(self, members: list[Recorder], mlflow_ids: Callable[[], MlflowIds]) -> None:
        self._members, self._mlflow_ids = members, mlflow_ids

    def begin(self, result: Result) -> None:
        for member in self._members:
            member.begin(result)

    def changed(self, record: TrialRecord) -> None:
        for member in self._members:
            member.changed(record)

    def note(self, text: str) -> None:
        for member in self._members:
            member.note(text)

    def refresh(self, result: Result) -> None:
        linked = result.with_mlflow_ids(self._mlflow_ids())
        for member in self._members:
            member.refresh(linked)

    def close(self, result: Result) -> None:
        """In order, and all of them, even if one cannot write."""

        def close(member: Recorder) -> None:
            member.close(result.with_mlflow_ids(self._mlflow_ids()))

        with contextlib.ExitStack() as stack:
            for member in reversed(self._members):
                stack.callback(close, member)


_EVERY_S = 2.0


class ResultFile(Recorder):
    def __init__(self, folder: RunFolder) -> None:
        self._path = folder.result
        self._due = 0.0

    def begin(self, result: Result) -> None:
        self.refresh(result)

    def refresh(self, result: Result) -> None:
        if time.monotonic() >= self._due:
            self.close(result)

    def close(self, result: Result) -> None:
        result.save(self._path)
        self._due = time.monotonic() + _EVERY_S


class ReportFile(Recorder):
    def __init__(
        self,
        folder: RunFolder,
    ) -> None:
        self._folder = folder

    def close(self, result: Result) -> None:
        if result.state != "finished":
            return
        from sweeps.report.html_report import write_report  # Slow to import.

        with left_out_on_failure("The report", logging.INFO):
            for gap in write_report(self._folder, result):
                logger.info(gap)
