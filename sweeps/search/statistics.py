"""Intervals for means over traffic seeds, and over training and traffic seeds together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from traffic_env.arrays import Array

ALPHA = 0.05


class Estimate(NamedTuple):
    mean: float
    ci95: tuple[float, float] | None

    @property
    def excludes_zero(self) -> bool:
        return self.ci95 is not None and (self.ci95[0] > 0 or self.ci95[1] < 0)


def over_traffic(values: Sequence[float]) -> Estimate:
    """Student's interval. One episode gives none."""
    mean = float(np.mean(values))
    if len(values) < 2:
        return Estimate(mean, None)
    return _estimate(mean, float(np.var(values, ddof=1)) / len(values), len(values) - 1, ALPHA)


def over_training_and_traffic(table: Array, choices: int = 1) -> Estimate:
    """For a table with a row for each training seed and a column for each traffic seed.

    Rows and columns are crossed random effects, with Satterthwaite's degrees of freedom. Where the
    table was picked as the best of several `choices`, the interval widens to hold for all of them.
    """
    trainings, episodes = table.shape
    mean = float(table.mean())
    if trainings < 2 or episodes < 2:
        return Estimate(mean, None)
    rows, columns = table.mean(axis=1), table.mean(axis=0)
    # The rows' spread holds the training variation and the residual. Only traffic is left to add.
    training = float(rows.var(ddof=1)) / trainings
    residual = float(((table - rows[:, None] - columns + mean) ** 2).sum())
    residual /= (trainings - 1) * (episodes - 1) * table.size
    traffic = max(0.0, float(columns.var(ddof=1)) / episodes - residual)
    variance = max(training, residual) + traffic
    spread = max(training, residual) ** 2 / (trainings - 1) + traffic**2 / (episodes - 1)
    return _estimate(mean, variance, variance**2 / spread if spread else 1, ALPHA / choices)


def _estimate(mean: float, variance: float, freedom: float, alpha: float) -> Estimate:
    half = float(stdtrit(freedom, 1 - alpha / 2)) * variance**0.5
    return Estimate(mean, (mean - half, mean + half))
