"""Errors that are told to the user without a traceback."""

import errno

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
