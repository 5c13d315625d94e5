"""Keeps `result.json` up to date."""

import time

from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking.callbacks import Recorder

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
