"""Where a sweep's time goes, and which override would shorten it. Pure functions.

The time that a sweep still needs.
"""

from collections.abc import Iterator

from sweeps.config.schema import Config
from sweeps.storage.records import UNFINISHED
from sweeps.storage.result import Diagnosis, Result
from sweeps.training.messages import ACTIVITIES
from sweeps.training.trainer import Trainer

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


_NO_GPU = "A GPU would not help"


def time_split(result: Result) -> dict[str, float]:
    """Seconds by activity, over all trials and finals."""
    total = result.total_seconds
    return {activity: total[activity] for activity in ACTIVITIES}


def diagnose(result: Result, config: Config, trainer: Trainer) -> Diagnosis | None:
    """None until a trial has been evaluated, which is part of its time, or a minute has passed."""
    seconds = time_split(result)
    total_s = sum(seconds.values())
    evaluated = any(record.evaluated_steps for record in result.trials)
    if not (result.plan and total_s > (0 if evaluated else ENOUGH_TRAINING_S)):
        return None
    shares = {activity: round(value / total_s, 3) for activity, value in seconds.items()}
    bottleneck = max(shares, key=shares.__getitem__)
    advice = [
        *_remedies(bottleneck, result, config),
        *trainer.speed_advice(bottleneck, shares, result, config),
    ]
    return Diagnosis(shares, bottleneck, " ".join(advice))


def _remedies(bottleneck: str, result: Result, config: Config) -> Iterator[str]:
    assert result.plan is not None
    used, total = result.plan.used, result.plan.total
    if bottleneck in ("simulation", "observation"):
        yield f"{_NO_GPU}: this runs on CPUs."
        if used.cpus == total.cpus:
            yield "More of them would, on this machine or on further nodes."
        else:
            fixed = "cluster.runners" if config.cluster.runners is not None else None
            way = f"Set {fixed}=null" if fixed else "`sweeps plan` tells how"
            yield f"{way} to use the {total.cpus - used.cpus} that are idle."
    elif bottleneck == "inference":
        smaller = "A smaller model" if config.model.module else "A narrower model.hidden"
        yield f"{_NO_GPU}: runners act on CPUs. {smaller} would."
    elif bottleneck == "evaluation":
        count, episodes = config.evaluation.count, config.evaluation.episodes
        fewer = f"count={(count + 1) // 2}" if count > 1 else f"episodes={(episodes + 1) // 2}"
        way = (
            f"evaluation.{fewer} would shorten it"
            if count * episodes > 1
            else "Shorter episodes would"
        )
        yield f"{_NO_GPU}. {way}."
