"""Errors that are told to the user without a traceback."""

import contextlib
import errno
import traceback
from collections.abc import Callable, Iterator

from traffic_env.errors import ScenarioError


class BadInput(ValueError):
    """Found before any training. The message names the cause and the way out."""


class SweepFailed(RuntimeError):
    """The sweep cannot go on. What it has stored stays, so the same command resumes it."""


DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO, errno.EFBIG}
BAD_INPUT = (BadInput, ScenarioError)


def first_lines(error: BaseException) -> str:
    """A library's message up to its first blank line, as one line."""
    return " ".join(str(error).strip().split("\n\n")[0].split()) or type(error).__name__


@contextlib.contextmanager
def left_out_on_failure(what: str, tell: Callable[[str], None]) -> Iterator[None]:
    """Report a fault in a picture or a table, and go on without it. A full disk still raises."""
    try:
        yield
    except OSError:
        raise
    except BadInput as error:
        tell(f"{what} is left out. {error}")
    except Exception as error:
        traceback.print_exc()
        tell(f"{what} is left out, by a fault of traffic-sweeps: {error!r}. The results stand.")
