"""The time that a sweep still needs."""

from sweeps.storage.records import UNFINISHED
from sweeps.storage.result import Result

ENOUGH_TRAINING_S = 60.0
"""After this much training the pace is known, even if no evaluation has happened yet."""


class Forecast:
    """Divides the steps still to come by the pace so far, evaluations and restarts included."""

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None
        self._latest = (0.0, 0)
        """When the step count last changed, and to what. A large batch makes that rare."""

    def time_left_s(self, result: Result, now_s: float) -> int | None:
        records = result.records
        done = sum(record.steps for record in records)
        if self._start is None:
            if any(record.running for record in records):
                self._start = self._latest = (now_s, done)
            return None
        if done != self._latest[1]:
            self._latest = (now_s, done)
        elapsed_s, gained = self._latest[0] - self._start[0], done - self._start[1]
        if gained <= 0 or not (
            elapsed_s >= ENOUGH_TRAINING_S or any(r.evaluated_steps for r in records)
        ):
            return None
        return round(max(0.0, steps_left(result) * elapsed_s / gained - (now_s - self._latest[0])))


def steps_left(result: Result) -> float:
    budget = result.budget
    whole = budget.typical_steps
    ended = [trial.steps for trial in result.trials if trial.state != UNFINISHED]
    # Pruning shortens the trials to come as it has those so far.
    typical = (sum(ended) + whole) / (len(ended) + 1)
    left = max(0, budget.trials - len(result.trials)) * typical
    left += max(0, budget.finals - len(result.finals)) * whole
    begun = [record for record in result.records if record.state == UNFINISHED]
    return left + sum(max(0, budget.steps_of(each.params) - each.steps) for each in begun)
