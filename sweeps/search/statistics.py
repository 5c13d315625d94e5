"""Intervals for means over traffic seeds, and over training and traffic seeds together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from traffic_env.arrays import Array

ALPHA = 0.05
_FIRST_LOOK = 0.7


class Estimate(NamedTuple):
    mean: float
    ci95: tuple[float, float] | None

    def at_least(self, floor: float) -> "Estimate":
        """With no part of the interval below what the measure can be."""
        return self._replace(ci95=self.ci95 and (max(floor, self.ci95[0]), self.ci95[1]))

    @property
    def excludes_zero(self) -> bool:
        return self.ci95 is not None and (self.ci95[0] > 0 or self.ci95[1] < 0)


def interval_over_seeds(values: Sequence[float]) -> Estimate:
    """Student's interval, over traffic seeds or over training seeds. One value gives none."""
    mean, count = float(np.mean(values)), len(values)
    if count < 2:
        return Estimate(mean, None)
    return _estimate(mean, [(float(np.var(values, ddof=1)) / count, count)], ALPHA)


def interval_over_training_and_traffic(table: Array, choices: float = 1) -> Estimate:
    """For a table with a row for each training seed and a column for each traffic seed.

    Rows and columns are crossed random effects. Where the table was picked as the best of several
    `choices`, the interval widens to hold for all of them at once (Bonferroni).
    """
    trainings, episodes = table.shape
    mean = float(table.mean())
    if trainings < 2 or episodes < 2:
        return Estimate(mean, None)
    rows, columns = table.mean(axis=1), table.mean(axis=0)
    residual = float(((table - rows[:, None] - columns + mean) ** 2).sum())
    residual /= (trainings - 1) * (episodes - 1) * table.size
    # The rows' spread holds the training variation and the residual. Only traffic is left to add.
    training = max(residual, float(rows.var(ddof=1)) / trainings)
    traffic = max(0.0, float(columns.var(ddof=1)) / episodes - residual)
    return _estimate(mean, [(training, trainings), (traffic, episodes)], ALPHA / choices)


def share_of_alpha(seeds: int, interim_seed_counts: Sequence[int]) -> float:
    """Each look at which the finals may stop spends a part of the 5%, so that stopping is free.

    The first gets most: finals mostly end there, and its few seeds make a narrow part dear.
    """
    if len(interim_seed_counts) == 1:
        return 1.0
    return (
        _FIRST_LOOK
        if seeds <= interim_seed_counts[0]
        else (1 - _FIRST_LOOK) / (len(interim_seed_counts) - 1)
    )


def least_likely_mean(table: Array, chance: float) -> float:
    """The truth lies below this with the given chance. The rows count as the only sample."""
    rows = table.mean(axis=1)
    quantile = float(stdtrit(len(rows) - 1, chance))
    return float(rows.mean() + quantile * rows.std(ddof=1) / len(rows) ** 0.5)


def _estimate(mean: float, parts: list[tuple[float, int]], alpha: float) -> Estimate:
    """Each part is a variance of the mean, and the number of seeds that it was estimated from.

    Each gets its own Student's quantile. Pooling the degrees of freedom, as
    Satterthwaite does, calls equal settings different too often when there are only three seeds.
    """
    half = sum(float(stdtrit(n - 1, 1 - alpha / 2)) ** 2 * part for part, n in parts) ** 0.5
    return Estimate(mean, (mean - half, mean + half))
