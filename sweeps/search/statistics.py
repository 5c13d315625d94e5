"""This module computes confidence intervals for mean scores.

A score varies with the training seed and with the traffic seed, and an interval can cover one
source of variation or both. The finals' intervals also allow for picking the best of several
finalists (a Bonferroni correction) and for stopping early (alpha spending over interim analyses).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from traffic_env.arrays import Array

ALPHA = 0.05
"""The significance level, which gives 95% confidence intervals."""
_POWER = 0.8
_FIRST_ANALYSIS_SHARE = 0.7
"""The fraction of `ALPHA` that the first interim analysis spends."""


class Estimate(NamedTuple):
    """An Estimate holds a mean and its 95% confidence interval."""

    mean: float
    ci95: tuple[float, float] | None
    """The lower and the upper bound, or None if there are too few seeds for an interval."""

    def at_least(self, floor: float) -> "Estimate":
        """Return a copy whose lower bound is clipped to `floor`, the least possible value."""
        return self._replace(ci95=self.ci95 and (max(floor, self.ci95[0]), self.ci95[1]))

    @property
    def excludes_zero(self) -> bool:
        """Return whether zero lies outside the interval, which makes a difference significant."""
        return self.ci95 is not None and (self.ci95[0] > 0 or self.ci95[1] < 0)


def t_interval(values: Sequence[float]) -> Estimate:
    """Return the mean of `values` with its 95% confidence interval from Student's t distribution.

    There is one value for each traffic seed, or one for each training seed. A single value gives
    no interval.
    """
    mean, count = float(np.mean(values)), len(values)
    if count < 2:
        return Estimate(mean, None)
    return _estimate(mean, [(float(np.var(values, ddof=1)) / count, count)], ALPHA)


def two_way_interval(table: Array, alpha_divisor: float = 1) -> Estimate:
    """Return a table's mean with a 95% confidence interval that covers both kinds of seed.

    Training seeds and traffic seeds are treated as crossed random effects, whose variance
    components come from a two-way analysis of variance. A table with only one row or one column
    gives no interval.

    Args:
        table: Scores, or paired differences of scores, with a row for each training seed and a
            column for each traffic seed.
        alpha_divisor: The number by which `ALPHA` is divided, which widens the interval. If the
            table was picked as the best of several, pass their number, and the interval holds for
            all of them at once (a Bonferroni correction). At an interim analysis, divide that
            number by `share_of_alpha`.
    """
    trainings, episodes = table.shape
    mean = float(table.mean())
    if trainings < 2 or episodes < 2:
        return Estimate(mean, None)
    rows, columns = table.mean(axis=1), table.mean(axis=0)
    residual = float(((table - rows[:, None] - columns + mean) ** 2).sum())
    residual /= (trainings - 1) * (episodes - 1) * table.size
    # The variance of the row means includes the residual, so the traffic component leaves it out.
    training = max(residual, float(rows.var(ddof=1)) / trainings)
    traffic = max(0.0, float(columns.var(ddof=1)) / episodes - residual)
    return _estimate(mean, [(training, trainings), (traffic, episodes)], ALPHA / alpha_divisor)


def table_interval(table: Array, alpha_divisor: float, seed_matters: bool) -> Estimate:
    """Return a table's mean with its interval, which for one row is over the traffic alone.

    Several rows get the `two_way_interval`. One row gets no interval unless `seed_matters`, which
    says that different traffic seeds give different episodes.
    """
    if len(table) == 1:
        return t_interval(table[0]) if seed_matters else Estimate(float(table.mean()), None)
    return two_way_interval(table, alpha_divisor)


def seeds_to_detect(differences: Array, size: float, most: int) -> int:
    """Return how many seeds a paired t test needs to find a true difference of `size`.

    The test then succeeds four times in five, if the noise is that of `differences`, which has one
    value for each seed so far. The result is at most `most`.
    """
    counts = np.arange(2, most + 1)
    quantiles = stdtrit(counts - 1, 1 - ALPHA / 2) + stdtrit(counts - 1, _POWER)
    is_enough = quantiles * differences.std(ddof=1) / np.sqrt(counts) <= size
    return int(counts[is_enough].min(initial=most))


def share_of_alpha(seeds: int, interim_seeds: Sequence[int]) -> float:
    """Return the fraction of `ALPHA` that the analysis after `seeds` training seeds may spend.

    The finals hold an interim analysis at each of `interim_seeds`, and may stop at any of
    them. The fractions add up to 1 (alpha spending), so stopping early does not raise the overall
    error rate above `ALPHA`.

    The first analysis gets 70%, and the later ones share the rest equally. Most finals end at the
    first, and with so few seeds a small fraction would make its intervals very wide.
    """
    if len(interim_seeds) == 1:
        return 1.0
    if seeds <= interim_seeds[0]:
        return _FIRST_ANALYSIS_SHARE
    return (1 - _FIRST_ANALYSIS_SHARE) / (len(interim_seeds) - 1)


def lower_confidence_bound(table: Array, alpha: float) -> float:
    """Return a one-sided Student's t bound for a table's mean, at confidence level `1 - alpha`.

    The true mean lies below the bound with probability `alpha`. The sample is the row means, one
    for each training seed, so the variation between traffic seeds is not counted.
    """
    rows = table.mean(axis=1)
    quantile = float(stdtrit(len(rows) - 1, alpha))
    return float(rows.mean() + quantile * rows.std(ddof=1) / len(rows) ** 0.5)


def _estimate(mean: float, components: list[tuple[float, int]], alpha: float) -> Estimate:
    """Return `mean` with a two-sided interval that combines independent variance components.

    A component is a variance of the mean, with the number of seeds that it was estimated from.
    Each component gets its own quantile of Student's t. Pooling the degrees of freedom
    (Satterthwaite's approximation) would call equal settings different too often with three seeds.
    """
    squares = (float(stdtrit(n - 1, 1 - alpha / 2)) ** 2 * var for var, n in components)
    half_width = sum(squares) ** 0.5
    return Estimate(mean, (mean - half_width, mean + half_width))
