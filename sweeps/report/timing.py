"""Where a sweep's time goes, and which override would shorten it. Pure functions.

The time that a sweep still needs.
"""

from collections import Counter
from collections.abc import Iterator

from sweeps.config.schema import Config
from sweeps.storage.records import UNFINISHED
from sweeps.storage.result import Diagnosis, Result
from sweeps.training.messages import ACTIVITIES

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


GPU_PAYS_FROM_S = 0.015
"""A GPU's own overhead is 6 ms a minibatch on a quick host, and more on a slow one."""
_IDLE_WORTH_TELLING = 0.25
_NO_GPU = "A GPU would not help"


def time_split(result: Result) -> dict[str, float]:
    """Seconds by activity, over all trials and finals."""
    total = _totals(result)
    return {activity: total[activity] for activity in ACTIVITIES}


def diagnose(result: Result, config: Config) -> Diagnosis | None:
    """None until a trial has been evaluated, which is part of its time, or a minute has passed."""
    seconds = time_split(result)
    total_s = sum(seconds.values())
    evaluated = any(record.evaluated_steps for record in result.trials)
    if not (result.plan and total_s > (0 if evaluated else ENOUGH_TRAINING_S)):
        return None
    shares = {activity: round(value / total_s, 3) for activity, value in seconds.items()}
    bottleneck = max(shares, key=shares.__getitem__)
    advice = [*_remedies(bottleneck, result, config), *_fill_runners(shares, result, config)]
    return Diagnosis(shares, bottleneck, " ".join(advice))


def _totals(result: Result) -> Counter[str]:
    total: Counter[str] = Counter()
    for record in result.records:
        total.update(record.seconds)
        total["minibatches"] += record.minibatches
    return total


def _remedies(bottleneck: str, result: Result, config: Config) -> Iterator[str]:
    assert result.plan is not None
    trial, used, total = result.plan.trial, result.plan.used, result.plan.total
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
    elif bottleneck == "learning":
        yield from _quicker_learning(result, config)
    elif trial.learners > 2 and not config.ppo.decentralized:
        yield "Learners wait for the slowest. ppo.decentralized=true would cut it off."
    else:
        yield (
            f"{_NO_GPU}. Each runner takes few steps between two updates: "
            f"ppo.train_batch_size={4 * config.ppo.train_batch_size} would wait less often."
        )


def _quicker_learning(result: Result, config: Config) -> Iterator[str]:
    assert result.plan is not None
    total, ppo = _totals(result), config.ppo
    each_s = total["learning"] / max(1, total["minibatches"])
    epochs = f"ppo.num_epochs={(ppo.num_epochs + 1) // 2}" if ppo.num_epochs > 1 else None
    if each_s < GPU_PAYS_FROM_S:
        key = "minibatch_size" if ppo.minibatch_size else "train_batch_size"
        ways = " or ".join(filter(None, [f"ppo.{key}={4 * getattr(ppo, key)}", epochs]))
        no_help = "More GPUs would not help" if total["gpu"] else _NO_GPU
        yield f"{no_help}: a minibatch takes only {1000 * each_s:.1f} ms. {ways} would take fewer."
        return
    if total["gpu"]:
        learners = 2 * result.plan.trial.learners
        way = f"cluster.learners={learners} would share it among more GPUs"
    elif result.plan.total.gpus and config.cluster.gpus_per_trial == 0:
        way = "cluster.gpus_per_trial=null would put it on a GPU"
    else:
        way = "A GPU would help, and is used as soon as a node has one that torch can see"
    yield f"A minibatch takes {1000 * each_s:.0f} ms. {way}."
    if epochs:
        yield f"{epochs} would lessen the work."


def _fill_runners(shares: dict[str, float], result: Result, config: Config) -> Iterator[str]:
    """Runners rest while their trial learns, unless they sample ahead or trials take turns."""
    assert result.plan is not None
    trial, at_once = result.plan.trial, result.plan.concurrent_trials
    idle = shares["learning"] + shares["waiting"]
    if idle < _IDLE_WORTH_TELLING or not trial.runners:
        return
    if not config.ppo.sample_ahead:
        yield (
            f"Runners wait {idle:.0%} of the time. ppo.sample_ahead=true would keep them at work, "
            "though it may learn a little less from each step."
        )
    elif config.cluster.gpus_per_trial == 1 and at_once < result.budget.trials:
        yield "cluster.gpus_per_trial=null would let trials share a GPU where that pays."
