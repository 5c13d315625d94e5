"""This module routes what a sweep logs.

Modules talk to the user through `logging`. INFO is a note, which is shown at once and not kept.
WARNING is about the results, so the driver also stores it in `result.json` and the report.

Sending what Ray, SUMO and the trials print to a log file.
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


class _Receiver(logging.Handler):
    def __init__(self, level: int, receive: Callable[[str], None]) -> None:
        super().__init__(level)
        self._receive = receive

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == self.level:
            self._receive(record.getMessage())


@contextlib.contextmanager
def capture_messages(level: int, receive: Callable[[str], None]) -> Iterator[None]:
    """Pass the package's messages of exactly this level to `receive`, and to no outer capture."""
    package = logging.getLogger("sweeps")
    package.setLevel(logging.INFO)
    outer = package.handlers
    others = [each for each in outer if not (isinstance(each, _Receiver) and each.level == level)]
    package.handlers = [*others, _Receiver(level, receive)]
    try:
        yield
    finally:
        package.handlers = outer


@contextlib.contextmanager
def omit_on_failure(what: str, level: int = logging.WARNING) -> Iterator[None]:
    """Log a fault in a picture or a table, and go on without it. A full disk still raises."""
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
    """Yields the real standard output. Descriptors move, since much of the noise is from C++."""
    _flush()
    originals = [os.dup(1), os.dup(2)]
    with log.open("ab", buffering=0) as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    streams = sys.stdout, sys.stderr
    sys.stdout = sys.stderr = _Redacting(
        _IgnoreWriteErrors(2, "wb", closefd=False), "utf-8", "replace", write_through=True
    )
    try:
        shown = io.BufferedWriter(_IgnoreWriteErrors(os.dup(originals[0]), "wb"))
        with io.TextIOWrapper(shown, errors="replace", line_buffering=True) as terminal:
            yield terminal
    finally:
        sys.stdout, sys.stderr = streams
        for descriptor, original in enumerate(originals, start=1):
            os.dup2(original, descriptor)
            os.close(original)


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """So that nothing that the user's code or its SUMO prints gets into a command's JSON."""
    _flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)


class _IgnoreWriteErrors(io.FileIO):
    """A full disk, a closed terminal or a closed pipe must not turn a print into a crash."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


class _Redacting(io.TextIOWrapper):
    def write(self, text: str) -> int:
        super().write(without_secrets(text))
        return len(text)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
