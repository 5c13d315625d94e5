"""What every destination of a sweep's events looks like."""

import contextlib

from sweeps.store.result import Result, TrialRecord


class Recorder:
    """Called on the driver's thread, so nothing here may wait for a network."""

    def begin(self, result: Result) -> None:
        """The plan is made, and work starts. Not called if there is nothing left to do."""

    def changed(self, record: TrialRecord) -> None:
        """A trial started, progressed or ended."""

    def note(self, text: str) -> None:
        """Something that the user should know."""

    def refresh(self, result: Result) -> None:
        """About once a second."""

    def close(self, result: Result) -> None:
        """The sweep has finished, stopped or failed."""


class Recorders(Recorder):
    def __init__(self, members: list[Recorder]) -> None:
        self.members = members

    def begin(self, result: Result) -> None:
        for member in self.members:
            member.begin(result)

    def changed(self, record: TrialRecord) -> None:
        for member in self.members:
            member.changed(record)

    def note(self, text: str) -> None:
        for member in self.members:
            member.note(text)

    def refresh(self, result: Result) -> None:
        for member in self.members:
            member.refresh(result)

    def close(self, result: Result) -> None:
        """In order, and all of them, even if one cannot write."""
        with contextlib.ExitStack() as stack:
            for member in reversed(self.members):
                stack.callback(member.close, result)
