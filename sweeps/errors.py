"""Errors that are told to the user without a traceback."""

import errno

from traffic_env.errors import ScenarioError


class BadInput(ValueError):
    """Found before any training. The message names the cause and the way out."""


class SweepFailed(RuntimeError):
    """The sweep cannot go on. What it has stored stays, so the same command resumes it."""


DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO, errno.EFBIG}
BAD_INPUT = (BadInput, ScenarioError)
