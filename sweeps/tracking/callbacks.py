"""What every destination of a sweep's events looks like."""

import contextlib
from collections.abc import Callable

from sweeps.storage.records import TrialRecord
from sweeps.storage.result import MlflowIds, Result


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
    """Each member gets the result with the ids that MLflow has given out by then."""

    def __init__(self, members: list[Recorder], mlflow_ids: Callable[[], MlflowIds]) -> None:
        self._members, self._mlflow_ids = members, mlflow_ids

    def begin(self, result: Result) -> None:
        for member in self._members:
            member.begin(result)

    def changed(self, record: TrialRecord) -> None:
        for member in self._members:
            member.changed(record)

    def note(self, text: str) -> None:
        for member in self._members:
            member.note(text)

    def refresh(self, result: Result) -> None:
        linked = result.with_mlflow_ids(self._mlflow_ids())
        for member in self._members:
            member.refresh(linked)

    def close(self, result: Result) -> None:
        """In order, and all of them, even if one cannot write."""

        def close(member: Recorder) -> None:
            member.close(result.with_mlflow_ids(self._mlflow_ids()))

        with contextlib.ExitStack() as stack:
            for member in reversed(self._members):
                stack.callback(close, member)
