"""Sending what Ray, SUMO and the trials print to a log file."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from sweeps.config.keys import without_secrets


@contextlib.contextmanager
def noise_to(log: Path) -> Iterator[TextIO]:
    """Yields the real standard output. Descriptors move, since much of the noise is from C++."""
    _flush()
    originals = [os.dup(1), os.dup(2)]
    # Unbuffered, and deaf to errors: a full disk must not turn a library's print into a crash.
    with log.open("ab", buffering=0) as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    streams = sys.stdout, sys.stderr
    sys.stdout = sys.stderr = _Forgiving(
        io.FileIO(2, "wb", closefd=False), "utf-8", "replace", write_through=True
    )
    try:
        with open(os.dup(originals[0]), "w", errors="replace") as terminal:
            yield terminal
    finally:
        sys.stdout, sys.stderr = streams
        for descriptor, original in enumerate(originals, start=1):
            os.dup2(original, descriptor)
            os.close(original)


@contextlib.contextmanager
def output_to_errors() -> Iterator[None]:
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


class _Forgiving(io.TextIOWrapper):
    def write(self, text: str) -> int:
        with contextlib.suppress(OSError):
            super().write(without_secrets(text))
        return len(text)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
