"""Which searched keys matter, and where they are good. A pure function of the records.

All trials are compared at the last evaluation that every ended one reached, so pruning biases
nothing. Keys are taken up one by one, each on what the earlier ones leave unexplained.

A searched key's values as positions from 0 to 1, on the scale that it is searched on.

Whether one key explains the trials' losses, and in what shape. Pure functions of arrays.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtrit

from sweeps.config.search_space import Choice, Dimension, Range
from sweeps.config.sweep_config import SweepConfig
from sweeps.problems import Objective
from sweeps.search.pruners import as_losses, is_relative
from sweeps.storage.records import COMPLETE, FAILED, PRUNED, TrialRecord
from traffic_env.arrays import Array

_FEWEST_FOR_AN_ORDER = 4
_SPOTS = 101


@dataclass(frozen=True)
class Axis:
    dimension: Dimension
    levels: list[Any]
    """For a choice, its values and any other that was tried."""

    @classmethod
    def of(cls, dimension: Dimension, tried: Sequence[Any]) -> "Axis":
        if isinstance(dimension, Range):
            return cls(dimension, [])
        every = {repr(value): value for value in (*dimension.values, *tried)}
        levels = Choice(list(every.values()))
        return cls(dimension, sorted(levels.values) if levels.is_numeric else levels.values)

    @property
    def is_ordered(self) -> bool:
        has_many = len(self.levels) >= _FEWEST_FOR_AN_ORDER
        return not self.levels or (has_many and Choice(self.levels).is_numeric)

    def position(self, value: Any) -> float:
        """NaN for a default that has no place on the scale, such as 0 on a logarithmic one."""
        if not isinstance(span := self.dimension, Range):
            return self.levels.index(value) / max(1, len(self.levels) - 1)
        if not isinstance(value, int | float) or (span.log and value <= 0):
            return math.nan
        if span.log:
            return math.log(value / span.low) / math.log(span.high / span.low)
        return (value - span.low) / (span.high - span.low)

    def value(self, position: float) -> Any:
        if not isinstance(span := self.dimension, Range):
            return self.levels[round(position * (len(self.levels) - 1))]
        if span.log:
            value = span.low * (span.high / span.low) ** position
        else:
            value = span.low + position * (span.high - span.low)
        return round(value) if span.integer else float(value)

    def grid_points(self, positions: Array) -> Array:
        """Where a fit to trials at these positions has something to say."""
        if self.levels:
            return np.unique(positions)
        return np.linspace(positions.min(), positions.max(), _SPOTS)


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


FEWEST_TRIALS = 6
_FALSE_ALARMS = 0.07
"""The share of sweeps in which some key is named although none matters."""
_USUAL_MARGIN = 0.03
_LARGEST_LOG = 20.0


class Point(NamedTuple):
    record: TrialRecord
    value: float
    """A trial that failed has the worst of the others'."""


class GridPoint(NamedTuple):
    """What is expected at one value of a key, and the scatter that noise and other keys add."""

    value: Any
    position: float
    mean: float
    band: tuple[float, float]
    is_good: bool


@dataclass(frozen=True)
class Importance:
    key: str
    axis: Axis
    share: float
    """Of the differences between the trials. 0 unless it is shown to matter."""
    grid_points: list[GridPoint]
    hidden: float | None
    """How large a difference the noise could hide among its good values, or among all if it is not
    shown to matter. None where too few trials had them. See `Importances.is_relative` for its unit."""

    @property
    def good(self) -> list[GridPoint]:
        return [grid_point for grid_point in self.grid_points if grid_point.is_good]


@dataclass(frozen=True)
class Importances:
    mark: int
    """The number of the evaluation at which the trials are compared."""
    points: list[Point]
    keys: list[Importance]
    """The strongest first."""
    is_relative: bool
    """Whether a hidden difference is a share of the better value, or in the objective's unit."""

    @property
    def significant(self) -> list[Importance]:
        return [importance for importance in self.keys if importance.share]


def compute_importances(
    definition: SweepConfig, trials: Sequence[TrialRecord], objective: Objective
) -> Importances | None:
    ended = [trial for trial in trials if trial.state in (COMPLETE, PRUNED) and trial.curve]
    if not ended or not definition.searched:
        return None
    mark = min(len(trial.curve) for trial in ended)
    points = _points(trials, mark, objective)
    values = np.array([point.value for point in points])
    losses, relative = as_losses(values, objective), is_relative(values)
    margin = definition.config.finals.margin or _USUAL_MARGIN
    margin *= 1.0 if relative else abs(float(losses.min()))
    axes, positions = {}, {}
    for key, dimension in definition.searched.items():
        tried = [p.record.params for p in points]
        axis = axes[key] = Axis.of(dimension, [params[key] for params in tried if key in params])
        positions[key] = np.array([axis.position(p[key]) if key in p else math.nan for p in tried])
    found, rest = _explain(losses, positions, axes, margin)
    free = max(1, len(rest) - 1 - sum(shape.terms for shape, _ in found.values()))
    noise = math.sqrt(float(rest @ rest) / free)

    def as_value(loss: float) -> float:
        return math.exp(objective.loss(loss)) if relative else objective.loss(loss)

    def importance(key: str) -> Importance:
        shape, share = found.get(key, (None, 0.0))
        is_known = np.isfinite(positions[key])
        known = positions[key][is_known]
        places = axes[key].grid_points(known) if known.size else known
        means = losses.mean() + (shape.at(places) if shape else np.zeros(len(places)))
        left = losses[is_known] - losses.mean() - (shape.at(known) if shape else 0.0)
        reach = 2 * math.sqrt(float(left @ left) / max(1, len(left) - 1))
        grid_points = [
            GridPoint(
                axes[key].value(place),
                place,
                as_value(mean),
                (as_value(mean - reach), as_value(mean + reach)),
                mean <= means.min() + max(noise, margin),
            )
            for place, mean in zip(places.tolist(), means.tolist(), strict=True)
        ]
        own = rest[is_known] + (shape.at(known) if shape else 0.0)  # Without the other keys.
        among = _are_good(known, grid_points) if shape else np.ones(len(known), bool)
        hidden = largest_difference(known[among], own[among], axes[key].is_ordered)
        if hidden is not None and relative:
            hidden = math.expm1(min(hidden, _LARGEST_LOG))
        return Importance(key, axes[key], share, grid_points, hidden)

    return Importances(
        mark, points, sorted(map(importance, axes), key=lambda each: -each.share), relative
    )


def _are_good(positions: Array, grid_points: Sequence[GridPoint]) -> Array:
    """Return for each position whether the nearest spot is a good one."""
    nearest = np.abs(
        positions[:, None] - [grid_point.position for grid_point in grid_points]
    ).argmin(axis=1)
    return np.array([grid_point.is_good for grid_point in grid_points])[nearest]


def _points(trials: Sequence[TrialRecord], mark: int, objective: Objective) -> list[Point]:
    reached = [
        Point(t, t.curve[mark - 1]) for t in trials if t.state != FAILED and t.curve[mark - 1 :]
    ]
    worst = max((point.value for point in reached), key=objective.loss)
    at_fault = (t for t in trials if t.state == FAILED and not (t.machine_fault or t.dropped))
    return reached + [Point(trial, worst) for trial in at_fault]


def _explain(
    losses: Array, positions: dict[str, Array], axes: dict[str, Axis], margin: float
) -> tuple[dict[str, tuple[Fit, float]], Array]:
    """The keys that matter, each with its shape and its share, and what they leave."""
    found: dict[str, tuple[Fit, float]] = {}
    rest = losses - losses.mean()
    total = float(rest @ rest)
    while len(losses) >= FEWEST_TRIALS:
        fits = {}
        for key in [key for key in axes if key not in found]:
            known = np.isfinite(positions[key])
            if known.any() and (
                shape := fit(positions[key][known], rest[known], axes[key].is_ordered)
            ):
                explained = np.zeros(len(rest))
                explained[known] = shape.at(positions[key][known])
                if shape.chance <= _FALSE_ALARMS / len(axes) and np.ptp(explained[known]) > margin:
                    fits[key] = shape, explained
        if not fits:
            break
        key = max(fits, key=lambda key: fits[key][1] @ fits[key][1])
        shape, explained = fits[key]
        found[key], rest = (shape, float(explained @ explained) / total), rest - explained
    return found, rest
