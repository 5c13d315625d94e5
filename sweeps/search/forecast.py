"""The time that a sweep still needs."""

import time

from sweeps.store.result import UNFINISHED, Result


class Forecast:
    """Divides the steps still to come by the pace so far, evaluations and restarts included."""

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None

    def time_left_s(self, result: Result) -> float | None:
        records = [*result.trials, *result.finals]
        done = sum(record.steps for record in records)
        if self._start is None:
            if any(record.running for record in records):
                self._start = (time.monotonic(), done)
            return None
        elapsed_s, gained = time.monotonic() - self._start[0], done - self._start[1]
        if gained <= 0 or not any(record.evaluated_steps for record in records):
            return None
        return round(steps_left(result) * elapsed_s / gained)


def steps_left(result: Result) -> float:
    budget = result.budget["steps"]
    ended = [trial.steps for trial in result.trials if trial.state != UNFINISHED]
    # Pruning shortens the trials to come as it has those so far.
    typical = (sum(ended) + budget) / (len(ended) + 1)
    left = max(0, result.budget["trials"] - len(result.trials)) * typical
    left += max(0, result.budget["finals"] - len(result.finals)) * budget
    records = (*result.trials, *result.finals)
    return left + sum(max(0, budget - r.steps) for r in records if r.state == UNFINISHED)
