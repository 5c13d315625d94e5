"""This module finds the Pareto front of a search with several objectives."""

import statistics
from collections.abc import Sequence

from sweeps.problems import Objective
from sweeps.search.ranking import can_win
from sweeps.storage.records import COMPLETE, TrialRecord
from sweeps.storage.result import ParetoPoint, Setting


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
    return tuple(
        point
        for point in points
        if not any(objective.dominates(other.values, point.values) for other in points)
    )
