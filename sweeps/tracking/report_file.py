"""Writes the report when a sweep has finished."""

from collections.abc import Callable

from sweeps.errors import left_out_on_failure
from sweeps.store.result import Result
from sweeps.store.run_folder import RunFolder
from sweeps.tracking.recorder import Recorder


class ReportFile(Recorder):
    def __init__(self, folder: RunFolder, tell: Callable[[str], None]) -> None:
        self._folder, self._tell = folder, tell

    def close(self, result: Result) -> None:
        if result.state != "finished":
            return
        from sweeps.report.page import write_report  # Slow to import.

        with left_out_on_failure("The report", self._tell):
            for gap in write_report(self._folder, result):
                self._tell(gap)
