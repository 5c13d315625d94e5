"""The ways to stop a sweep so that it can be resumed."""

import os
import signal
import time
from pathlib import Path
from types import FrameType

TERMINATED = 128 + signal.SIGTERM


def terminations() -> list[signal.Signals]:
    """A closed terminal stops a sweep as SIGTERM does, unless it was started with `nohup`."""
    is_immune = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGTERM] if is_immune else [signal.SIGTERM, signal.SIGHUP]


class Stopped(Exception):
    def __init__(self, why: str, status: int) -> None:
        super().__init__(why)
        self.status = status


class StopRequests:
    """Signals only leave a note here. The driver reads it between writes, never during one."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._signal: int | None = None

    def install(self) -> None:
        """Also to be called after `ray.init`, which puts in a SIGTERM handler of its own."""
        for number in (signal.SIGINT, *terminations()):
            signal.signal(number, self._note)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def check(self, minutes: float | None, request: Path) -> None:
        if self._signal is not None:
            status = 128 + signal.SIGINT if self._signal == signal.SIGINT else TERMINATED
            raise Stopped(f"Stopped by {signal.Signals(self._signal).name}", status)
        if request.exists():
            raise Stopped("Stopped by `sweeps stop`", TERMINATED)
        if minutes is not None and self.elapsed_s > 60 * minutes:
            raise Stopped(f"Stopped, since budget.minutes={minutes:g} ran out", 0)

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and self._signal is not None:
            os._exit(128 + number)  # Ray's processes die with this one.
        self._signal = self._signal or number
