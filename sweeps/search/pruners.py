"""This module decides which trials to stop early.

The default pruner, `unlikely`, stops a trial that trails the leading trials by more than chance
explains. It estimates that noise from the trials' own learning curves. The other values of
`search.pruner` select one of Optuna's pruners. A sweep that fine-tunes also stops each trial that
has made its initial policy worse.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from optuna import pruners
from scipy.special import ndtri, stdtrit

from sweeps.config.schema import Config
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.problems import Objective
from sweeps.storage.records import FAILED, SEARCH, UNFINISHED, TrialRecord
from traffic_env.arrays import Array

UNLIKELY = "unlikely"
"""The value of `search.pruner` that selects `unlikely_to_win`."""
_PRUNE_BEYOND_STDS = 2.0
"""A trial is pruned if it trails the leaders by more than this many times the noise."""
_MIN_PEERS = 3
"""How many trials must have reached an evaluation before any trial is judged at it."""
_LEADING_SHARE = 0.25
"""The fraction of the trials that count as the leaders."""
_MIN_RELATIVE_NOISE = 0.06
"""The least noise, as a fraction of the score.

Learning curves cannot show how much a whole training run owes to its seed.
"""
_CONFIDENCE = 0.975
"""The quantile at which Student's t is compared with the normal distribution."""
_HALF_NORMAL_STD = 0.6
"""The standard deviation of the lower half of a standard normal distribution."""
_REDUCTION_FACTOR = 3
"""Hyperband and successive halving keep one in this many trials at each rung."""

_OPTUNA_PRUNERS: dict[str, Callable[[int, int], pruners.BasePruner]] = {
    "median": lambda first, last: pruners.MedianPruner(2, n_warmup_steps=-(-last // 3)),
    "hyperband": lambda first, last: pruners.HyperbandPruner(first, last, _REDUCTION_FACTOR),
    "halving": lambda first, last: pruners.SuccessiveHalvingPruner(first, _REDUCTION_FACTOR),
}
"""A factory for each pruner, which takes the steps of the first and the last evaluation."""


class LeaderLevel(NamedTuple):
    """A LeaderLevel holds the best trials' median loss at one evaluation, for pruning the others.

    Its `noise` is the standard deviation of the difference that chance makes between two trials.
    """

    level: float
    """The leaders' median loss, on the scale of `as_losses`."""
    noise: float
    """The standard deviation of the chance difference between two trials."""


def unlikely_to_win(records: Sequence[TrialRecord], objective: Objective) -> list[TrialRecord]:
    """Return the unfinished trials whose latest score trails the best trials' beyond chance.

    That is by more than twice the noise, the standard deviation of the chance difference between
    two trials. `objective` says whether higher or lower scores are better. Running trials count as
    peers too, so the rule works when all trials start together. Failed and disqualified trials do
    not count as peers.

    With several objectives, a trial must trail on each. One trial must also beat it on all at once,
    since a good compromise trails each objective's leaders.
    """
    records = [record for record in records if record.state != FAILED]
    behind = _trailing(records, [record.curve for record in records], objective)
    for other in objective.others:
        curves = [record.other_curves.get(other.metric, []) for record in records]
        numbers = {record.number for record in _trailing(records, curves, other)}
        behind = [record for record in behind if record.number in numbers]
    return [each for each in behind if not objective.others or _is_beaten(each, records, objective)]


def _is_beaten(record: TrialRecord, records: Sequence[TrialRecord], objective: Objective) -> bool:
    """Return whether another trial dominated this one at the evaluation that this one is at."""
    point = len(record.curve) - 1

    def scores(each: TrialRecord) -> dict[str, float]:
        curves = each.other_curves | {objective.metric: each.curve}
        return {metric: curve[point] for metric, curve in curves.items()}

    peers = (r for r in records if r.curve[point:] and not r.disqualified)
    return any(objective.dominates(scores(peer), scores(record)) for peer in peers)


def _trailing(
    records: Sequence[TrialRecord], curves: Sequence[Sequence[float]], objective: Objective
) -> list[TrialRecord]:
    """Return the unfinished trials whose entry in `curves` trails the leaders' beyond chance."""
    table = as_table(curves)
    losses, relative = as_losses(table, objective), is_relative(table)
    is_disqualified = np.array([bool(record.disqualified) for record in records], bool)
    peers = np.where(is_disqualified[:, None], np.nan, losses)[list(map(bool, curves))]
    running = [row for row, each in enumerate(records) if each.state == UNFINISHED and curves[row]]
    eval_points = {row: len(curves[row]) - 1 for row in running}
    levels = {at: leader_level_at(peers, at, relative) for at in set(eval_points.values())}
    return [
        records[row]
        for row, at in eval_points.items()
        if (leaders := levels[at])
        and losses[row, at] > leaders.level + _PRUNE_BEYOND_STDS * leaders.noise
    ]


def does_harm(record: TrialRecord, objective: Objective) -> bool:
    """Return whether a trial's latest score is worse than that of the policy that it began with.

    With several objectives that is never known, since the trial may have gained on another.
    """
    if record.start is None or not record.curve or objective.others:
        return False
    return objective.loss(record.curve[-1]) > objective.loss(record.start)


def may_be_pruned(definition: SweepConfig, record: TrialRecord) -> bool:
    """Return whether a pruner is allowed to stop this trial.

    Only unfinished trials of the search can be pruned. The defaults run to the end, because tuning
    is measured against them. So do replicates, whose setting is judged by the mean over all seeds.
    """
    return (
        record.stage == SEARCH
        and record.state == UNFINISHED
        and not definition.is_replicated
        and setting_of(record.params) != definition.defaults
    )


def leader_level_at(losses: Array, eval_point: int, relative: bool) -> LeaderLevel | None:
    """Return the leading trials' loss and noise at one evaluation, or None if too few reached it.

    The leaders are the best trials at the furthest evaluation that enough trials have reached. The
    level is their median loss at `eval_point`. The noise is how much the better half of the trials
    has shifted against one another since then. So if slow starters tend to win, a slow start is
    tolerated.

    Args:
        losses: A row for each trial and a column for each evaluation, with NaN where unknown.
        eval_point: The index of the evaluation, from 0.
        relative: Whether the losses are logarithms. See `is_relative`.
    """
    reached = np.flatnonzero(np.isfinite(losses).sum(axis=0) >= _MIN_PEERS)
    if eval_point not in reached:
        return None
    last = reached[-1]
    ranked = losses[np.argsort(losses[:, last])[: np.isfinite(losses[:, last]).sum()]]
    leaders = ranked[: max(_MIN_PEERS, round(_LEADING_SHARE * len(ranked)))]
    better_half = ranked[: max(_MIN_PEERS, len(ranked) // 2)]
    level = float(np.median(leaders[:, eval_point]))
    if last > eval_point:
        noise = np.std(better_half[:, last] - better_half[:, eval_point], ddof=1)
    else:  # No later evaluation is known yet, so any spread among the good trials may be chance.
        noise = 2**0.5 * np.std(better_half[:, eval_point], ddof=1) / _HALF_NORMAL_STD
    # A few trials estimate the noise poorly, so widen it as Student's t widens an interval.
    noise *= stdtrit(len(better_half) - 1, _CONFIDENCE) / ndtri(_CONFIDENCE)
    min_noise = _MIN_RELATIVE_NOISE * (1.0 if relative else abs(level))
    return LeaderLevel(level, max(min_noise, float(noise)))


def is_relative(values: Array) -> bool:
    """Return whether all scores are positive, and so should be compared by their logarithms.

    A positive measure, such as a delay, varies in proportion to its size.
    """
    return not (values <= 0).any()


def as_losses(values: Sequence[float] | Array, objective: Objective) -> Array:
    """Convert scores to losses, for which lower is better and the noise is about constant.

    They are negated if `objective` is to be maximised. If all scores are positive, the losses are
    on a logarithmic scale. NaN stays NaN.
    """
    array = np.asarray(values, float)
    return objective.loss(1.0) * (np.log(array) if is_relative(array) else array)


def as_table(curves: Sequence[Sequence[float]]) -> Array:
    """Stack learning curves as the rows of an array, and pad the shorter ones with NaN."""
    lengths = np.fromiter(map(len, curves), int)
    table = np.full((len(curves), lengths.max(initial=0)), np.nan)
    values = np.fromiter(itertools.chain.from_iterable(curves), float)
    table[np.arange(table.shape[1]) < lengths[:, None]] = values
    return table


def create_optuna_pruner(definition: SweepConfig) -> pruners.BasePruner:
    """Create the Optuna pruner that `search.pruner` names, or a `NopPruner` if it names none."""
    config = definition.config
    if make := _OPTUNA_PRUNERS.get(config.search.pruner):
        return make(optuna_step(1, config), optuna_step(config.evaluation.count, config))
    return pruners.NopPruner()


def optuna_step(evaluation: int, config: Config) -> int:
    """Return the step at which an evaluation, counted from 1, is reported to Optuna.

    The step is the same for all trials, since Optuna's pruners compare trials at equal steps.
    """
    return max(evaluation, evaluation * config.budget.steps // config.evaluation.count)
