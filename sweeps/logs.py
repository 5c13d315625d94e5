"""This module routes a sweep's log messages, and redirects what its processes print.

Modules talk to the user through `logging`. An INFO message is a note, which is shown at once and
not kept. A WARNING is about the results, so the driver also stores it in `result.json` and the
report. What Ray, SUMO and the trials print goes to a log file.
"""

import contextlib
import io
import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def capture_messages(level: int, receive: Callable[[str], None]) -> Iterator[None]:
    """Pass this package's log messages of exactly `level` to `receive`, within the block.

    An enclosing capture of the same level does not get these messages.
    """
    package = logging.getLogger("sweeps")
    package.setLevel(logging.INFO)
    outer = package.handlers
    others = [
        each for each in outer if not (isinstance(each, _CallbackHandler) and each.level == level)
    ]
    package.handlers = [*others, _CallbackHandler(level, receive)]
    try:
        yield
    finally:
        package.handlers = outer


@contextlib.contextmanager
def omit_on_failure(what: str, level: int = logging.WARNING) -> Iterator[None]:
    """Log and suppress an error in making the figure or table that `what` names.

    The caller goes on without that part. An `OSError`, as from a full disk, is still raised.
    """
    try:
        yield
    except OSError:
        raise
    except BadInput as error:
        logger.log(level, f"{what} is left out. {error}")
    except Exception as error:
        traceback.print_exc()
        fault = f"{what} is left out, by a fault of traffic-sweeps: {error!r}. The results stand."
        logger.log(level, fault)


@contextlib.contextmanager
def redirect_output(log: Path) -> Iterator[TextIO]:
    """Send standard output and standard error to a log file, and yield the real standard output.

    The file descriptors themselves are redirected, because much of the output comes from C++.
    Secrets are removed from what Python code prints to the log.
    """
    _flush()
    originals = [os.dup(1), os.dup(2)]
    with log.open("ab", buffering=0) as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    streams = sys.stdout, sys.stderr
    sys.stdout = sys.stderr = _RedactingStream(
        _IgnoreWriteErrors(2, "wb", closefd=False), "utf-8", "replace", write_through=True
    )
    try:
        real_stdout = io.BufferedWriter(_IgnoreWriteErrors(os.dup(originals[0]), "wb"))
        with io.TextIOWrapper(real_stdout, errors="replace", line_buffering=True) as terminal:
            yield terminal
    finally:
        sys.stdout, sys.stderr = streams
        for descriptor, original in enumerate(originals, start=1):
            os.dup2(original, descriptor)
            os.close(original)


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Send standard output to standard error within the block.

    This keeps what the user's code or its SUMO prints out of a command's JSON.
    """
    _flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)


class _CallbackHandler(logging.Handler):
    """A _CallbackHandler passes the text of each log record of exactly one level to a function."""

    def __init__(self, level: int, receive: Callable[[str], None]) -> None:
        super().__init__(level)
        self._receive = receive

    def emit(self, record: logging.LogRecord) -> None:
        """Pass the record's text on if the record has this handler's level."""
        if record.levelno == self.level:
            self._receive(record.getMessage())


class _IgnoreWriteErrors(io.FileIO):
    """This file object ignores errors in writing.

    A full disk, a closed terminal or a closed pipe must not turn a print into a crash.
    """

    def write(self, data: Any) -> int:
        """Write the data, and report it as written even if that fails."""
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


class _RedactingStream(io.TextIOWrapper):
    """This text stream removes secrets from what is written to it."""

    def write(self, text: str) -> int:
        """Write the text without its secrets."""
        super().write(without_secrets(text))
        return len(text)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
