"""This module finds the Pareto front of a search with several objectives."""

import statistics
from collections.abc import Sequence

import numpy as np

from sweeps.problems import Objective
from sweeps.search.ranking import can_win
from sweeps.storage.records import COMPLETE, TrialRecord
from sweeps.storage.result import ParetoPoint, Setting
from traffic_env.arrays import Array


def pareto_front(
    settings: Sequence[Setting], trials: Sequence[TrialRecord], objective: Objective
) -> tuple[ParetoPoint, ...]:
    """Return the settings that no other matches on every objective and beats on one.

    Only complete settings that keep the limits take part, each with the mean of its trials' last
    evaluations. The front keeps the order of `settings`, and is empty with one objective.
    """
    if not objective.others:
        return ()
    measures = {trial.number: trial.measures for trial in trials}
    points = [
        ParetoPoint(
            setting.best_trial,
            {
                metric: statistics.fmean(measures[number][metric] for number in setting.trials)
                for metric in objective.metrics
            },
        )
        for setting in settings
        if setting.state == COMPLETE and can_win(setting)
    ]
    losses = [[each.loss(point.values[each.metric]) for each in objective.each] for point in points]
    return tuple(points[row] for row in pareto_rows(np.array(losses))) if points else ()


def pareto_rows(losses: Array) -> list[int]:
    """Return, in order, the indices of the rows of `losses` that no other row dominates."""
    front, left = [], np.lexsort(losses.T)
    while left.size:  # In this order, no row is dominated by a later one.
        first, left = left[0], left[1:]
        front.append(int(first))
        gaps = losses[left] - losses[first]
        left = left[(gaps < 0).any(axis=1) | ~gaps.any(axis=1)]
    return sorted(front)
