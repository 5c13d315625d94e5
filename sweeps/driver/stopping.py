"""The ways to stop a sweep so that it can be resumed."""

import os
import signal
import time
from pathlib import Path
from types import FrameType


class Stopped(Exception):
    def __init__(self, why: str, status: int) -> None:
        super().__init__(why)
        self.status = status


class StopWatch:
    """Signals only leave a note here. The driver reads it between writes, never during one."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._signal: int | None = None

    def install(self) -> None:
        """Also to be called after `ray.init`, which puts in a SIGTERM handler of its own."""
        signal.signal(signal.SIGINT, self._note)
        signal.signal(signal.SIGTERM, self._note)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def check(self, minutes: float | None, request: Path) -> None:
        if self._signal is not None:
            raise Stopped(f"Stopped by {signal.Signals(self._signal).name}", 128 + self._signal)
        if request.exists():
            raise Stopped("Stopped by `sweeps stop`", 128 + signal.SIGTERM)
        if minutes is not None and self.elapsed_s > 60 * minutes:
            raise Stopped(f"Stopped, since budget.minutes={minutes:g} ran out", 0)

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and self._signal is not None:
            os._exit(128 + number)  # Ray's processes die with this one.
        self._signal = self._signal or number
