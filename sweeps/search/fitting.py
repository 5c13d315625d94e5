"""Whether one key explains the trials' losses, and in what shape. Pure functions of arrays."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtrit

from traffic_env.arrays import Array

_SHUFFLES = 1999
_KNOTS = 7
_TRIALS_FOR_A_PARABOLA = 8

Basis = Callable[[Array], Array]
"""Turns the key's positions into the columns of a linear model."""


class Fit(NamedTuple):
    chance: float
    """Of so good a fit, if the key did nothing."""
    at: Callable[[Array], Array]
    """The loss that it expects at each position."""
    terms: int


def fit(positions: Array, losses: Array, is_ordered: bool) -> Fit | None:
    """The best of a few shapes. Shuffling the losses tells how often chance does as well.

    So it assumes nothing about the noise, and allows for the choice among the shapes.
    """
    centred = losses - losses.mean()
    if len(set(positions.tolist())) < 2 or not centred.any():
        return None
    rows = np.tile(centred, (1 + _SHUFFLES, 1))
    rows[1:] = np.random.default_rng(0).permuted(rows[1:], axis=1)
    bases = list(_slopes_and_plateaus(positions) if is_ordered else [_levels(positions)])
    tried = [(basis, _chances(basis(positions), rows)) for basis in bases]
    if not (usable := [(basis, chances) for basis, chances in tried if chances is not None]):
        return None
    least = np.min([chances for _, chances in usable], axis=0)
    best = min(usable, key=lambda each: each[1][0])[0]

    def columns(places: Array) -> Array:
        return np.column_stack([np.ones(len(places)), best(places)])

    weights = np.linalg.lstsq(columns(positions), losses)[0]
    chance = float(np.mean(least <= least[0] * (1 + 1e-9)))
    return Fit(chance, lambda places: columns(places) @ weights, len(weights) - 1)


def largest_difference(positions: Array, losses: Array, is_ordered: bool) -> float | None:
    """Return how far the true losses at any two of these positions may lie apart.

    It is the far end of a 95% interval, for a parabola or for a mean at each value. None means
    that there are too few trials to tell.
    """
    distinct = np.unique(positions)
    if len(distinct) < 2:
        return None
    degree = 2 if len(distinct) > 2 and len(positions) >= _TRIALS_FOR_A_PARABOLA else 1

    def columns(places: Array) -> Array:
        if is_ordered:
            return np.vander(places, degree + 1)
        return (places[:, None] == distinct).astype(float)

    design, ends = columns(positions), columns(distinct)
    if (free := len(positions) - design.shape[1]) < 2:
        return None
    weights = np.linalg.lstsq(design, losses)[0]
    rest = losses - design @ weights
    covariance = np.linalg.pinv(design.T @ design) * (rest @ rest) / free
    pairs = (ends[:, None] - ends[None]).reshape(-1, design.shape[1])
    errors = np.sqrt(np.maximum(0, ((pairs @ covariance) * pairs).sum(axis=1)))
    return float((np.abs(pairs @ weights) + stdtrit(free, 0.975) * errors).max())


def _chances(columns: Array, rows: Array) -> Array | None:
    """The F test's, for each row of losses. None where the shape would fit nearly anything."""
    directions, sizes, _ = np.linalg.svd(columns - columns.mean(axis=0), full_matrices=False)
    directions = directions[:, sizes > 1e-9]
    terms = directions.shape[1]
    free = len(columns) - 1 - terms
    if not terms or free < 2:
        return None
    explained = ((rows @ directions) ** 2).sum(axis=1)
    rest = np.maximum((rows[0] ** 2).sum() - explained, 1e-12 * explained.max())
    return fdtrc(terms, free, (explained / terms) / (rest / free))


def _slopes_and_plateaus(positions: Array) -> Iterator[Basis]:
    """A straight line, or a level stretch with a slope on one side of it or on both."""
    distinct = np.unique(positions)
    knots = np.unique(np.quantile(distinct, np.linspace(0, 1, _KNOTS + 2)[1:-1]))
    inner = (
        [knot for knot in knots if distinct[1] < knot < distinct[-2]] if distinct[3:].size else []
    )
    yield lambda places: places[:, None]
    for low, high in itertools.combinations_with_replacement([-np.inf, *inner, np.inf], 2):
        if np.isfinite([low, high]).any():
            yield _plateau(low, high)


def _plateau(low: float, high: float) -> Basis:
    def columns(places: Array) -> Array:
        sides = [np.maximum(0, low - places), np.maximum(0, places - high)]
        ends = np.isfinite([low, high])
        return np.column_stack(list(itertools.compress(sides, ends)))

    return columns


def _levels(positions: Array) -> Basis:
    """One for each value."""
    others = np.unique(positions)[1:]
    return lambda places: (places[:, None] == others).astype(float)
