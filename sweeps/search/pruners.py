"""Which trials to stop: our rule, which knows its noise, and Optuna's pruners.

How much the trials' scores move by chance, judged from their own curves.
"""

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

FEWEST_PEERS = 3
_LEADING_SHARE = 0.25
_LEAST_NOISE = 0.06
"""Of the score. The curves cannot show what a whole training owes to its seed."""
_SURE = 0.975
_SPREAD_OF_A_HALF = 0.6
"""The standard deviation of the lower half of a normal distribution."""


class LeaderLevel(NamedTuple):
    """What a contender looks like at one evaluation, as losses."""

    level: float
    noise: float
    """Of the difference between two trials."""


def is_relative(values: Array) -> bool:
    """A positive measure varies by a share of itself, so it is judged by its logarithm."""
    return not (values <= 0).any()


def as_losses(values: Sequence[float] | Array, objective: Objective) -> Array:
    """Less is better, and noise is about the same size everywhere. NaN stays."""
    array = np.asarray(values, float)
    return objective.loss(1.0) * (np.log(array) if is_relative(array) else array)


def as_table(curves: Sequence[Sequence[float]]) -> Array:
    """A row for each curve, with NaN beyond its end."""
    table = np.full((len(curves), max(map(len, curves), default=0)), np.nan)
    for row, curve in zip(table, curves, strict=True):
        row[: len(curve)] = curve
    return table


def leader_level_at(losses: Array, mark: int, relative: bool) -> LeaderLevel | None:
    """From the trials that lead at the furthest evaluation that enough of them have reached.

    Their level is where they stood at `mark`, and the noise is how their order has shifted since.
    So where late starters win, a slow start is allowed for.
    """
    reached = np.flatnonzero(np.isfinite(losses).sum(axis=0) >= FEWEST_PEERS)
    if mark not in reached:
        return None
    last = reached[-1]
    ranked = losses[np.argsort(losses[:, last])[: np.isfinite(losses[:, last]).sum()]]
    leaders = ranked[: max(FEWEST_PEERS, round(_LEADING_SHARE * len(ranked)))]
    better_half = ranked[: max(FEWEST_PEERS, len(ranked) // 2)]
    level = float(np.median(leaders[:, mark]))
    if last > mark:
        noise = np.std(better_half[:, last] - better_half[:, mark], ddof=1)
    else:  # Nothing is known yet of what comes later, so any spread among the good may be chance.
        noise = 2**0.5 * np.std(better_half[:, mark], ddof=1) / _SPREAD_OF_A_HALF
    noise *= stdtrit(len(better_half) - 1, _SURE) / ndtri(_SURE)  # Few trials show it poorly.
    least = _LEAST_NOISE * (1.0 if relative else abs(level))
    return LeaderLevel(level, max(least, float(noise)))


UNLIKELY = "unlikely"
_NOISES_BEHIND = 2.0
_KEPT_OF_A_RUNG = 3

_OF_OPTUNA: dict[str, Callable[[int, int], pruners.BasePruner]] = {
    "median": lambda first, last: pruners.MedianPruner(2, n_warmup_steps=-(-last // 3)),
    "hyperband": lambda first, last: pruners.HyperbandPruner(first, last, _KEPT_OF_A_RUNG),
    "halving": lambda first, last: pruners.SuccessiveHalvingPruner(first, _KEPT_OF_A_RUNG),
}
"""Each is made from the steps of the first evaluation and of the last."""


def optunas_pruner(definition: SweepConfig) -> pruners.BasePruner:
    if make := _OF_OPTUNA.get(definition.config.search.pruner):
        return make(step_of(1, definition.config), step_of_the_last(definition.config))
    return pruners.NopPruner()


def step_of(mark: int, config: Config) -> int:
    """What Optuna is told as the step of an evaluation. It is the same for all trials."""
    return max(mark, mark * config.budget.steps // config.evaluation.count)


def step_of_the_last(config: Config) -> int:
    return step_of(config.evaluation.count, config)


def may_be_pruned(definition: SweepConfig, record: TrialRecord) -> bool:
    """The defaults run to the end, since tuning is measured against them.

    So do replicates: their setting is judged by a mean over all its seeds.
    """
    return (
        record.stage == SEARCH
        and record.state == UNFINISHED
        and not definition.is_replicated
        and setting_of(record.params) != definition.defaults
    )


def unlikely_to_win(records: Sequence[TrialRecord], objective: Objective) -> list[TrialRecord]:
    """The unfinished trials that are too far behind to become contenders.

    Running trials count as peers, so it works when all have started together.
    """
    scored = [record for record in records if record.curve and record.state != FAILED]
    table = as_table([record.curve for record in scored])
    losses = as_losses(table, objective)
    peers = np.where([[not record.disqualified] for record in scored], losses, np.nan)
    marks = {len(record.curve) - 1 for record in scored if record.state == UNFINISHED}
    standards = {mark: leader_level_at(peers, mark, is_relative(table)) for mark in marks}
    behind = []
    for record, row in zip(scored, losses, strict=True):
        mark = len(record.curve) - 1
        standard = standards[mark] if record.state == UNFINISHED else None
        if standard and row[mark] > standard.level + _NOISES_BEHIND * standard.noise:
            behind.append(record)
    return behind
