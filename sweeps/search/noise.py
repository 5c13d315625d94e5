"""How much the trials' scores move by chance, judged from their own curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from sweeps.problems import Objective
from traffic_env.arrays import Array

FEWEST_PEERS = 3
_LEADING_SHARE = 0.25
_LEAST_NOISE = 0.06
"""Of the score. The curves cannot show what a whole training owes to its seed."""
_SURE = 0.975
_SPREAD_OF_A_HALF = 0.6
"""The standard deviation of the lower half of a normal distribution."""


class Standard(NamedTuple):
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


def standard_at(losses: Array, mark: int, relative: bool) -> Standard | None:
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
    return Standard(level, max(least, float(noise)))
