"""This module defines the errors that are shown to the user without a traceback."""

import errno

from traffic_env.errors import ScenarioError


class BadInput(ValueError):
    """BadInput is raised for invalid input, which is found before any training starts.

    The `sweeps` command prints the message and exits with status 2.

    Args:
        *args: The message, which names the cause and the way out.
    """


class SweepFailed(RuntimeError):
    """SweepFailed is raised when a sweep cannot go on.

    What the sweep has stored is kept, so the same command resumes it. The `sweeps` command prints
    the message and exits with status 1.

    Args:
        *args: The message, which says what went wrong.
    """


DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO, errno.EFBIG}
"""The `errno` values that mean a file cannot be stored, as on a full or read-only disk."""
BAD_INPUT = (BadInput, ScenarioError)
"""The exceptions that mean that the user's input is invalid."""


def first_lines(error: BaseException) -> str:
    """Return an error's message up to its first blank line, joined into one line.

    If the message is empty, return the name of the error's class.
    """
    return " ".join(str(error).strip().split("\n\n")[0].split()) or type(error).__name__
