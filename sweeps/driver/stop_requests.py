"""This module detects requests to stop a sweep in such a way that it can be resumed.

A request is a signal, the file that `sweeps stop` writes, or the end of `budget.minutes`.
"""

import os
import signal
import time
from pathlib import Path
from types import FrameType

TERMINATED = 128 + signal.SIGTERM
"""The exit status of a sweep that SIGTERM, SIGHUP or `sweeps stop` has stopped."""


class Stopped(Exception):
    """Stopped is raised to end a sweep early on request. `status` is the process's exit status."""

    def __init__(self, reason: str, status: int) -> None:
        super().__init__(reason)
        self.status = status


class StopRequests:
    """StopRequests records stop signals, and raises `Stopped` when the driver asks for them.

    The signal handler only records the signal. The driver asks between writes, so a stop never
    interrupts a write.
    """

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._signal: int | None = None

    def install(self) -> None:
        """Install the signal handlers.

        Call this again after `ray.init`, which installs a SIGTERM handler of its own.
        """
        for number in (signal.SIGINT, *termination_signals()):
            signal.signal(number, self._on_signal)

    @property
    def elapsed_s(self) -> float:
        """Return the seconds since this object was created, at the start of the command."""
        return time.monotonic() - self._started

    def raise_if_requested(self, minutes: float | None, request_file: Path) -> None:
        """Raise `Stopped` if a signal came, the request file exists or `minutes` have passed."""
        if self._signal is not None:
            status = 128 + signal.SIGINT if self._signal == signal.SIGINT else TERMINATED
            raise Stopped(f"Stopped by {signal.Signals(self._signal).name}", status)
        if request_file.exists():
            raise Stopped("Stopped by `sweeps stop`", TERMINATED)
        if minutes is not None and self.elapsed_s > 60 * minutes:
            raise Stopped(f"Stopped, since budget.minutes={minutes:g} ran out", 0)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        """Record the first signal. A Ctrl-C that follows it ends the process at once."""
        if number == signal.SIGINT and self._signal is not None:
            os._exit(128 + number)  # Ray's processes die with this one.
        self._signal = self._signal or number


def termination_signals() -> list[signal.Signals]:
    """Return the signals that terminate a sweep: SIGTERM, and SIGHUP unless it is ignored.

    So closing the terminal stops a sweep as SIGTERM does, unless it was started with `nohup`.
    """
    ignores_sighup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGTERM] if ignores_sighup else [signal.SIGTERM, signal.SIGHUP]
