"""This module estimates a sweep's remaining time, and finds the bottleneck of its trials.

It only computes from a `Result`, and reads no clock or file.
"""

from collections.abc import Iterator

from sweeps.config.schema import Config
from sweeps.storage.records import UNFINISHED
from sweeps.storage.result import Diagnosis, Result
from sweeps.training.messages import ACTIVITIES
from sweeps.training.trainer import Trainer

ENOUGH_TRAINING_S = 60.0
"""After this much training the speed counts as known, even if no trial has been evaluated yet."""

_NO_GPU = "A GPU would not help"


class Forecast:
    """A Forecast estimates how long a running sweep still needs.

    It divides the remaining steps by the steps per second so far, so the time for evaluations and
    restarts is included.
    """

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None
        self._latest = (0.0, 0)
        """The time and value of the step count's last change, which a large batch makes rare."""

    def time_left_s(self, result: Result, now_s: float) -> int | None:
        """Record the progress at `now_s`, and return the seconds left, or None if unknown."""
        records = result.records
        done = sum(record.steps for record in records)
        if self._start is None:
            if any(record.running for record in records):
                self._start = self._latest = (now_s, done)
            return None
        if done != self._latest[1]:
            self._latest = (now_s, done)
        elapsed_s, gained = self._latest[0] - self._start[0], done - self._start[1]
        is_speed_known = elapsed_s >= ENOUGH_TRAINING_S or any(r.evaluated_steps for r in records)
        if gained <= 0 or not is_speed_known:
            return None
        return round(max(0.0, steps_left(result) * elapsed_s / gained - (now_s - self._latest[0])))


def steps_left(result: Result) -> float:
    """Return the expected number of steps that the trials and the finals have yet to train."""
    budget = result.budget
    full_steps = budget.typical_steps
    ended = [trial.steps for trial in result.trials if trial.state != UNFINISHED]
    # Assume that pruning shortens future trials as much as it shortened the ended ones.
    typical = (sum(ended) + full_steps) / (len(ended) + 1)
    left = max(0, budget.trials - len(result.trials)) * typical
    left += max(0, budget.finals - len(result.finals)) * full_steps
    unfinished = [record for record in result.records if record.state == UNFINISHED]
    return left + sum(max(0, budget.steps_of(each.params) - each.steps) for each in unfinished)


def time_split(result: Result) -> dict[str, float]:
    """Return the seconds that all trials and finals spent on each activity, such as learning."""
    total = result.total_seconds
    return {activity: total[activity] for activity in ACTIVITIES}


def diagnose(result: Result, config: Config, trainer: Trainer) -> Diagnosis | None:
    """Return each activity's share of the time, the bottleneck, and advice on shortening it.

    Return None until a trial has been evaluated, since evaluation is part of the time, or until the
    trials have run for a minute in all.
    """
    seconds = time_split(result)
    total_s = sum(seconds.values())
    evaluated = any(record.evaluated_steps for record in result.trials)
    if not (result.plan and total_s > (0 if evaluated else ENOUGH_TRAINING_S)):
        return None
    shares = {activity: round(value / total_s, 3) for activity, value in seconds.items()}
    bottleneck = max(shares, key=shares.__getitem__)
    advice = [
        *_speed_advice(bottleneck, result, config),
        *trainer.speed_advice(bottleneck, shares, result, config),
    ]
    return Diagnosis(shares, bottleneck, " ".join(advice))


def _speed_advice(bottleneck: str, result: Result, config: Config) -> Iterator[str]:
    """Yield sentences on how to speed up `bottleneck`, the activity that takes the most time.

    They cover simulation, observation and evaluation, and hold for any trainer.
    """
    assert result.plan is not None
    used, total = result.plan.used, result.plan.total
    if config.finetune.episodes:
        yield (
            "That is in the trials. Fine-tuning and the baselines' tuning only simulate, so more "
            f"CPUs would shorten them. {_NO_GPU}."
        )
    elif bottleneck in ("simulation", "observation"):
        yield f"{_NO_GPU}: this runs on CPUs."
        if used.cpus == total.cpus:
            yield "More of them would, on this machine or on further nodes."
        else:
            is_fixed = config.cluster.runners is not None
            remedy = "Set cluster.runners=null" if is_fixed else "`sweeps plan` tells how"
            yield f"{remedy} to use the {total.cpus - used.cpus} that are idle."
    elif bottleneck == "evaluation":
        count, episodes = config.evaluation.count, config.evaluation.episodes
        fewer = f"count={(count + 1) // 2}" if count > 1 else f"episodes={(episodes + 1) // 2}"
        if count * episodes > 1:
            yield f"{_NO_GPU}. evaluation.{fewer} would shorten it."
        else:
            yield f"{_NO_GPU}. Shorter episodes would."
