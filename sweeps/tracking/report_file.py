"""Writes the report when a sweep has finished."""

import logging

from sweeps.logs import left_out_on_failure
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking.callbacks import Recorder

logger = logging.getLogger(__name__)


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
