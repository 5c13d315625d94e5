"""This module routes what a sweep logs.

Modules talk to the user through `logging`. INFO is a note, which is shown at once and not kept.
WARNING is about the results, so the driver also stores it in `result.json` and the report.
"""

import contextlib
import logging
import traceback
from collections.abc import Callable, Iterator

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
def left_out_on_failure(what: str, level: int = logging.WARNING) -> Iterator[None]:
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
