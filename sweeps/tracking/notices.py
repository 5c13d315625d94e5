"""This module sends a notice to the addresses in `tracking.notify` when a sweep ends.

A `Notifier` is no `Callback`, because a sweep can also fail before it has callbacks, or in one of
them. Sending takes a bounded time and raises nothing, so it cannot change how the sweep ends.
"""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sweeps.config.notify_addresses import addresses_in, apprise_for, describe
from sweeps.config.secrets import NOTIFY, without_secrets
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BAD_INPUT, SweepFailed
from sweeps.report import text
from sweeps.storage.files import DamagedFile
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, job_id

TIMEOUT_S = 8.0
"""Sending to all the addresses together takes at most this long."""
_TYPES = {"finished": "success", "stopped": "warning", "failed": "failure"}
"""This maps a sweep's state to Apprise's type of notification, which sets a colour or an icon."""


class Notice(NamedTuple):
    """A Notice holds the name of a sweep, the state in which it ended, and a text about that."""

    sweep: str
    state: str
    message: str

    @property
    def title(self) -> str:
        """Return the subject line, which names the sweep and its state."""
        return f"Sweep {self.sweep} {self.state}"


class Notifier:
    """A Notifier tells the addresses in one sweep's `tracking.notify` how the sweep has ended.

    `command` is the command line that resumes the sweep. Without an address, nothing is sent.
    """

    def __init__(self, definition: SweepConfig, command: str) -> None:
        self._addresses, self._command = addresses_in(definition.secrets), command
        self._is_wanted = definition.config.tracking.notify is not None

    @contextlib.contextmanager
    def checking(self, name: str) -> Iterator[None]:
        """Send a notice if the sweep called `name` fails the block's checks inside a Ray job.

        Outside a job, whoever typed the command sees the error at once.
        """
        try:
            yield
        except BaseException as error:
            if job_id():
                state, cause = _state_and_cause(error)
                where = f"The job {job_id()} on {socket.gethostname()} ended before any training."
                self._send(name, state, [cause, where])
            raise

    @contextlib.contextmanager
    def running(self, folder: RunFolder) -> Iterator[None]:
        """Send one notice after the block that runs the sweep in `folder`, however it ends.

        There is none if the sweep had finished before and has not changed. Nor is there one for a
        typed command that finds the sweep running in another process.
        """
        if not self._addresses:
            if self._is_wanted:
                _print_note(
                    f"No notice will be sent, because the address in {NOTIFY} was hidden in the "
                    "command or file that you copied. For a notice, write the address again."
                )
            yield
            return
        before = _stored_result(folder)
        try:
            yield
        except BaseException as error:
            if job_id() or not _runs_elsewhere(folder):
                state, cause = _state_and_cause(error)
                self._send(folder.path.name, state, [cause, *_locations(folder)], folder)
            raise
        after = _stored_result(folder)
        if after and not (before and _is_same_finish(before, after)):
            lines = [*self._summary(after), *_locations(folder, after.state == "finished")]
            self._send(folder.path.name, after.state, lines, folder)

    def _summary(self, result: Result) -> Iterator[str]:
        """Yield the lines that say what a finished sweep recommends, or how far another has got."""
        if result.state != "finished":
            yield f"{result.error}, with {text.progress_line(result)}."
            yield f"To resume: {self._command}"
            return
        yield " ".join(text.recommendation_sentences(result))
        if result.recommendation:
            yield from result.recommendation.notes
        elif best := text.headline(result):
            yield best

    def _send(
        self, name: str, state: str, lines: Sequence[str], folder: RunFolder | None = None
    ) -> None:
        """Send these lines about the sweep called `name`, and print a note if that fails.

        The note is also kept in the sweep's `folder`, if it has one.
        """
        notice = Notice(_sendable(name), state, _sendable("\n".join(lines)))
        if failures := send(notice, self._addresses):
            _print_note(f"A notice could not be sent. {' '.join(failures)}", folder)


def send(notice: Notice, addresses: Sequence[str]) -> list[str]:
    """Send a notice to all addresses at once, and return a sentence for each one that failed.

    The sentences do not repeat the addresses. A socket's timeout bounds neither the lookup of a
    name nor a slow answer, so each address has a daemon thread, which is left behind if it is late.
    """
    failures: list[str | None] = [f"did not answer within {TIMEOUT_S:g} s"] * len(addresses)

    def deliver(index: int) -> None:
        try:
            failures[index] = _deliver(notice, addresses[index])
        except Exception as error:  # Its text may hold parts of the address.
            failures[index] = f"could not be reached ({type(error).__name__})"

    threads = [
        threading.Thread(target=deliver, args=[index], daemon=True)
        for index in range(len(addresses))
    ]
    deadline = time.monotonic() + TIMEOUT_S
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    return [
        f"{describe(number, len(addresses))} {failure}."
        for number, failure in enumerate(failures, 1)
        if failure
    ]


def _deliver(notice: Notice, address: str) -> str | None:
    """Send a notice to one address as plain text, and return None or a phrase on what failed."""
    import requests

    kind = _TYPES[notice.state]
    if service := apprise_for(address):
        if service.notify(notice.message, notice.title, kind, body_format="text"):
            return None
        return "could not be reached, or refused it. `apprise -vv -b test ADDRESS` shows why"
    # Apprise's json:// would drop the URL's query, in which some services keep a signature.
    fields = notice._asdict() | {"title": notice.title, "type": kind}
    # A redirected POST would become a GET, which succeeds and delivers nothing.
    status = requests.post(address, json=fields, allow_redirects=False).status_code
    return None if 200 <= status < 300 else f"answered with the HTTP status {status}"


def _state_and_cause(error: BaseException) -> tuple[str, str]:
    """Return the state in which an exception leaves a sweep, and a sentence on the cause."""
    if isinstance(error, SystemExit | KeyboardInterrupt):
        return "stopped", "Stopped by a signal."
    is_expected = isinstance(error, (*BAD_INPUT, SweepFailed))
    return "failed", f"Error: {error}" if is_expected else f"Error: {error!r}"


def _locations(folder: RunFolder, has_report: bool = False) -> Iterator[str]:
    """Yield the lines that say where a sweep's results are."""
    yield f"Results: {folder.path} on {socket.gethostname()}"
    if has_report and os.path.exists(folder.report):
        yield f"Report: {folder.report}"
    if job_id():
        yield f"To copy them: sweeps fetch --address URL {job_id()}"


def _runs_elsewhere(folder: RunFolder) -> bool:
    """Return whether another process holds the run folder's lock, as far as that can be read."""
    with contextlib.suppress(OSError):
        return folder.is_running()
    return False


def _stored_result(folder: RunFolder) -> Result | None:
    """Return the result that the run folder holds, or None if it has none that can be read."""
    with contextlib.suppress(OSError, DamagedFile):
        return Result.load(folder.result)
    return None


def _is_same_finish(before: Result, after: Result) -> bool:
    """Return whether both results are of a finished sweep, with the same trainings and scores."""

    def work(result: Result) -> str:
        trainings = [(record.label, record.state, record.ended) for record in result.records]
        scores = result.best, result.baselines, result.finetune, result.verdict, result.conditions
        return repr((result.state, trainings, scores))  # As text, so that NaN equals NaN.

    return before.state == "finished" and work(before) == work(after)


def _sendable(words: str) -> str:
    """Return text without secrets, and without the bytes of a path that are not UTF-8."""
    return without_secrets(words).encode(errors="replace").decode()


def _print_note(note: str, folder: RunFolder | None = None) -> None:
    """Print a note as the sweep's terminal output does, unless the terminal has been closed.

    This bypasses `sys.stdout`, whose unwritten text would change the exit status.
    """
    line = f"Note      {note}\n"
    if folder:
        folder.add_to_terminal_log(line)
    with contextlib.suppress(OSError):
        os.write(1, line.encode())
