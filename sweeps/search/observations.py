"""This module turns the records of the settings tried so far into what a sampler learns from.

It gives each setting that has ended a loss, and chooses the settings that a sampler sees once there
are too many for it.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sweeps.config.search_space import Params, Space
from sweeps.config.sweep_config import setting_of
from sweeps.problems import Objective
from sweeps.search.pareto import pareto_rows
from sweeps.search.pruners import as_losses
from sweeps.storage.records import COMPLETE, FAILED, UNFINISHED, TrialRecord
from traffic_env.arrays import Array

Replicates = Sequence[TrialRecord]
"""The records of all trials that train one setting."""


class Observation(NamedTuple):
    """An Observation holds the values of a setting that has been tried, and how it has fared."""

    params: Params
    is_inside: bool
    """Whether the values lie inside the search space."""
    has_ended: bool
    is_complete: bool
    is_disqualified: bool
    means: list[float] | None
    """The mean of each objective, or None if the setting has failed or has not ended."""
    violations: dict[str, float]


def observe(replicates: Replicates, space: Space, objective: Objective) -> Observation | None:
    """Return what a setting's trials tell a sampler, or None if the user has dropped one."""
    if any(record.dropped for record in replicates):
        return None
    params = setting_of(replicates[0].params)
    has_ended = not any(r.state == UNFINISHED or r.machine_fault for r in replicates)
    has_failed = any(r.state == FAILED or r.objective is None for r in replicates)
    return Observation(
        params,
        lies_within(space, params),
        has_ended,
        is_complete=replicates[0].state == COMPLETE,
        is_disqualified=any(record.disqualified for record in replicates),
        means=mean_values(replicates, objective) if has_ended and not has_failed else None,
        violations=constraint_violations(replicates, objective),
    )


def losses_of(
    observations: Sequence[Observation], objective: Objective, supports_constraints: bool
) -> Array:
    """Return the values to minimise, with a row for each setting and a column for each objective.

    A pruned setting counts as no better than the median of the complete ones. A failed setting
    counts as the worst, and so does one that broke a limit, unless the sampler
    `supports_constraints`. A setting that has not ended gets NaN. At least one must have `means`.
    """
    scored = [index for index, each in enumerate(observations) if each.means]
    columns = zip(*(each.means for each in observations if each.means), strict=True)
    table = np.transpose(list(map(as_losses, columns, objective.each)))
    is_complete = np.array([observations[index].is_complete for index in scored])
    median = np.median(table[is_complete] if is_complete.any() else table, axis=0)
    spread = np.ptp(table, axis=0)
    worst = table.max(axis=0) + 0.1 * np.where(spread, spread, 1.0)
    losses = np.tile(worst, (len(observations), 1))
    losses[scored] = np.where(is_complete[:, None], table, np.maximum(median, table))
    if not supports_constraints:
        losses[[each.is_disqualified for each in observations]] = worst
    losses[[not each.has_ended for each in observations]] = np.nan
    return losses


def visible(observations: Sequence[Observation], losses: Array, best: int, most: int) -> list[int]:
    """Return, in order, the indices of the settings inside the search space that a sampler sees.

    It sees all that have not ended, and at most `most` others: the `best` by `losses` that keep the
    limits, and then the latest.
    """
    inside = [index for index, each in enumerate(observations) if each.is_inside]
    ended = [index for index in inside if observations[index].has_ended]
    if len(ended) <= most:
        return inside
    feasible = np.array([i for i in ended if not observations[i].is_disqualified], int)
    chosen = set(feasible[_leading(losses[feasible], best)].tolist())
    chosen.update([index for index in ended[-most:] if index not in chosen][len(chosen) - most :])
    return sorted(chosen | {index for index in inside if not observations[index].has_ended})


def lies_within(space: Space, setting: Params) -> bool:
    """Return whether every value of `setting` lies inside the search space.

    The defaults may lie outside. Such a setting is hidden from Optuna, which drops a key from its
    model for all trials if one trial lacks that key.
    """
    return all(value in space[key] for key, value in setting.items())


def constraint_violations(replicates: Replicates, objective: Objective) -> dict[str, float]:
    """Return by how much a setting's worst replicate exceeds each limit, as Optuna's constraints.

    A value above 0 means that the limit is broken. If a disqualified trial has no recorded amount,
    its violation counts as 1.
    """
    return {
        limit.measure: max(
            record.excess.get(limit.measure, float(bool(record.disqualified)))
            for record in replicates
        )
        for limit in objective.limits
    }


def mean_values(replicates: Replicates, objective: Objective) -> list[float]:
    """Return the mean of each objective over the latest evaluations of a setting's trials."""
    rows = (
        [record.objective or 0.0, *(record.measures[each.metric] for each in objective.others)]
        for record in replicates
    )
    return [statistics.fmean(column) for column in zip(*rows, strict=True)]


def _leading(losses: Array, count: int) -> list[int]:
    """Return the indices of the `count` best rows of losses.

    With several objectives, they are taken from the Pareto front, then from the front of the rest,
    and so on. A front that is too large is thinned evenly.
    """
    left = np.lexsort(losses.T[::-1])
    if losses.shape[1] == 1:
        return left[:count].tolist()
    chosen: list[int] = []
    while len(chosen) < count and left.size:
        front = left[pareto_rows(losses[left])]
        places = np.linspace(0, len(front) - 1, min(len(front), count - len(chosen)))
        chosen += front[places.round().astype(int)].tolist()
        left = left[~np.isin(left, front)]
    return chosen
