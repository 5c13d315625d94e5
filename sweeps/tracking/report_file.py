"""Writes the report when a sweep has finished."""

import traceback
from collections.abc import Callable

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

        try:
            write_report(self._folder, result)
        except OSError:
            raise
        except Exception as error:  # The sweep's result stands without its page.
            traceback.print_exc()
            self._tell(f"The report could not be drawn: {error!r}. See {self._folder.log}.")
