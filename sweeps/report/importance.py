"""This module estimates which searched keys affect the score, and which of their values are good.

All trials are compared at the last evaluation that every ended trial reached, so pruning causes no
bias. The keys are selected one at a time, and each is fitted to the residuals that the earlier ones
leave. A permutation test decides whether a key matters.

The fits work on positions and losses. A position is a key's value mapped to the range 0 to 1, on
the scale on which the key is searched. A loss is a score transformed so that less is better (see
`as_losses`). Everything here is a pure function of the trials' records.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtrit

from sweeps.config.keys import DEFAULTS
from sweeps.config.search_space import Choice, Dimension, Range
from sweeps.config.sweep_config import SweepConfig
from sweeps.problems import Objective
from sweeps.search.pruners import as_losses, is_relative
from sweeps.storage.records import COMPLETE, FAILED, PRUNED, TrialRecord
from traffic_env.arrays import Array

_FEWEST_ORDERED_LEVELS = 4
"""A numeric choice with at least this many values is fitted like a range."""
_GRID_SIZE = 101

_PERMUTATIONS = 1999
_KNOTS = 7
_TRIALS_FOR_A_PARABOLA = 8

Basis = Callable[[Array], Array]
"""A function that turns a key's positions into the columns of a linear model."""

FEWEST_TRIALS = 6
"""With fewer trials than this, no key is said to matter."""
_SIGNIFICANCE = 0.07
"""The accepted fraction of sweeps in which some key is said to matter although none does."""
_LARGEST_LOG = 20.0


@dataclass(frozen=True)
class Axis:
    """An Axis maps a searched key's values to positions from 0 to 1, and back."""

    dimension: Dimension
    levels: list[Any]
    """For a choice, its values and any others that were tried. For a range, it is empty."""

    @classmethod
    def of(cls, dimension: Dimension, tried: Sequence[Any]) -> "Axis":
        """Return the axis of a range or a choice, given the values that trials have tried."""
        if isinstance(dimension, Range):
            return cls(dimension, [])
        every = {repr(value): value for value in (*dimension.values, *tried)}
        levels = Choice(list(every.values()))
        return cls(dimension, sorted(levels.values) if levels.is_numeric else levels.values)

    @property
    def is_ordered(self) -> bool:
        """Return whether the key is a range, or a numeric choice with enough values for a curve."""
        has_many = len(self.levels) >= _FEWEST_ORDERED_LEVELS
        return not self.levels or (has_many and Choice(self.levels).is_numeric)

    def position(self, value: Any) -> float:
        """Return the position of a value, where 0 and 1 are the ends of the axis.

        A default that has no place on the scale, such as 0 on a logarithmic one, gives NaN.
        """
        if not isinstance(span := self.dimension, Range):
            return self.levels.index(value) / max(1, len(self.levels) - 1)
        if not isinstance(value, int | float) or (span.log and value <= 0):
            return math.nan
        if span.log:
            return math.log(value / span.low) / math.log(span.high / span.low)
        return (value - span.low) / (span.high - span.low)

    def value(self, position: float) -> Any:
        """Return the searched key's value at a position, where 0 and 1 are the ends of its axis."""
        if not isinstance(span := self.dimension, Range):
            return self.levels[round(position * (len(self.levels) - 1))]
        if span.log:
            value = span.low * (span.high / span.low) ** position
        else:
            value = span.low + position * (span.high - span.low)
        return round(value) if span.integer else float(value)

    def grid_points(self, positions: Array) -> Array:
        """Return the positions at which to evaluate a fit to trials at these `positions`.

        They are the values that were tried for a choice, and an even grid between the outermost
        trials for a range.
        """
        if self.levels:
            return np.unique(positions)
        return np.linspace(positions.min(), positions.max(), _GRID_SIZE)


class TrialPoint(NamedTuple):
    """A TrialPoint holds a trial and its score at the evaluation where trials are compared."""

    record: TrialRecord
    value: float
    """The score. A failed trial is given the worst score of the other trials."""


class GridPoint(NamedTuple):
    """A GridPoint holds the score that the fit predicts at one value of a key.

    `band` is the scatter that noise and the other keys add, as two standard deviations on each
    side. `is_good` says whether the prediction is within the noise or the margin of the best one.
    """

    value: Any
    position: float
    mean: float
    band: tuple[float, float]
    is_good: bool


@dataclass(frozen=True)
class Importance:
    """An Importance says how much one searched key affects the score, and where the key is good."""

    key: str
    axis: Axis
    share: float
    """The fraction of the scores' variance that the key explains, or 0 if not significant."""
    grid_points: list[GridPoint]
    hidden: float | None
    """The largest difference in score that the noise could hide, or None with too few trials.

    It covers the key's good values, or all its values if the key is not shown to matter.
    `Importances.is_relative` gives its unit.
    """

    @property
    def good(self) -> list[GridPoint]:
        """Return the points along a key's fitted curve whose predicted score ties with the best."""
        return [grid_point for grid_point in self.grid_points if grid_point.is_good]


@dataclass(frozen=True)
class Importances:
    """An Importances holds the `Importance` of each searched key, and the scores behind them."""

    eval_point: int
    """The number of the evaluation at which the trials are compared."""
    points: list[TrialPoint]
    keys: list[Importance]
    """The importance of each key, the largest first."""
    is_relative: bool
    """Whether `Importance.hidden` is a fraction of the better score, or in the objective's unit."""

    @property
    def significant(self) -> list[Importance]:
        """Return the importances of the keys that are shown to matter."""
        return [importance for importance in self.keys if importance.share]


class Fit(NamedTuple):
    """A Fit is a curve fitted to the trials' scores against one searched key, with its p-value.

    It maps a position (the key's value scaled from 0 to 1) to a loss (a score where less is
    better).
    """

    p_value: float
    """The probability of a fit at least this good if the key had no effect."""
    predict: Callable[[Array], Array]
    """A function that returns the expected loss at each of the given positions."""
    terms: int
    """The number of fitted coefficients, apart from the intercept."""


def compute_importances(
    definition: SweepConfig, trials: Sequence[TrialRecord], objective: Objective
) -> Importances | None:
    """Estimate from the trials' scores how much each searched key matters.

    Return None if no key is searched, or if no evaluated trial has completed or been pruned.
    """
    ended = [trial for trial in trials if trial.state in (COMPLETE, PRUNED) and trial.curve]
    if not ended or not definition.searched:
        return None
    eval_point = min(len(trial.curve) for trial in ended)
    points = _trial_points(trials, eval_point, objective)
    values = np.array([point.value for point in points])
    losses, relative = as_losses(values, objective), is_relative(values)
    margin = definition.config.finals.margin or DEFAULTS["finals.margin"]
    margin *= 1.0 if relative else abs(float(losses.min()))
    tried = [p.record.params for p in points]
    axes, positions = {}, {}
    for key, dimension in definition.searched.items():
        axis = axes[key] = Axis.of(dimension, [params[key] for params in tried if key in params])
        positions[key] = np.array([axis.position(p[key]) if key in p else math.nan for p in tried])
    found, residuals = _select_keys(losses, positions, axes, margin)
    dof = max(1, len(residuals) - 1 - sum(fit.terms for fit, _ in found.values()))
    noise = math.sqrt(float(residuals @ residuals) / dof)

    def as_value(loss: float) -> float:
        return math.exp(objective.loss(loss)) if relative else objective.loss(loss)

    def importance(key: str) -> Importance:
        fit, share = found.get(key, (None, 0.0))
        is_known = np.isfinite(positions[key])
        known = positions[key][is_known]
        grid = axes[key].grid_points(known) if known.size else known
        means = losses.mean() + (fit.predict(grid) if fit else np.zeros(len(grid)))
        errors = losses[is_known] - losses.mean() - (fit.predict(known) if fit else 0.0)
        spread = 2 * math.sqrt(float(errors @ errors) / max(1, len(errors) - 1))
        grid_points = [
            GridPoint(
                axes[key].value(position),
                position,
                as_value(mean),
                (as_value(mean - spread), as_value(mean + spread)),
                mean <= means.min() + max(noise, margin),
            )
            for position, mean in zip(grid.tolist(), means.tolist(), strict=True)
        ]
        # These are the losses without the effects of the other keys.
        partial = residuals[is_known] + (fit.predict(known) if fit else 0.0)
        included = _are_good(known, grid_points) if fit else np.ones(len(known), bool)
        hidden = largest_difference(known[included], partial[included], axes[key].is_ordered)
        if hidden is not None and relative:
            hidden = math.expm1(min(hidden, _LARGEST_LOG))
        return Importance(key, axes[key], share, grid_points, hidden)

    largest_first = sorted(map(importance, axes), key=lambda each: -each.share)
    return Importances(eval_point, points, largest_first, relative)


def fit_curve(positions: Array, losses: Array, is_ordered: bool) -> Fit | None:
    """Fit a few shapes of curve to trials' scores against one key, and return the best fit.

    `positions` are the key's values scaled from 0 to 1, and `losses` are the scores with less as
    better. With `is_ordered`, the shapes are a line and plateaus. Otherwise each value gets its own
    mean. The fit's p-value comes from a permutation test, which repeats the fits on shuffled
    losses. So it assumes nothing about the noise, and allows for the choice among the shapes.
    Return None if the positions or the losses are all equal, or if there are too few trials.
    """
    centred = losses - losses.mean()
    if len(set(positions.tolist())) < 2 or not centred.any():
        return None
    rows = np.tile(centred, (1 + _PERMUTATIONS, 1))
    rows[1:] = np.random.default_rng(0).permuted(rows[1:], axis=1)
    bases = list(_slopes_and_plateaus(positions) if is_ordered else [_one_hot(positions)])
    tried = [(basis, _f_test(basis(positions), rows)) for basis in bases]
    if not (usable := [(basis, p_values) for basis, p_values in tried if p_values is not None]):
        return None
    least = np.min([p_values for _, p_values in usable], axis=0)
    best = min(usable, key=lambda each: each[1][0])[0]

    def columns(x: Array) -> Array:
        return np.column_stack([np.ones(len(x)), best(x)])

    weights = np.linalg.lstsq(columns(positions), losses)[0]
    p_value = float(np.mean(least <= least[0] * (1 + 1e-9)))
    return Fit(p_value, lambda x: columns(x) @ weights, len(weights) - 1)


def largest_difference(positions: Array, losses: Array, is_ordered: bool) -> float | None:
    """Return an upper bound on how much the true score differs between any two values of a key.

    `positions` are the trials' values of the key scaled from 0 to 1, and `losses` are their scores
    with less as better. The bound is in the unit of `losses`, and is the far end of a 95% interval.
    It comes from a parabola or a line if the key `is_ordered`, and otherwise from the mean at each
    value. Return None if there are too few trials to tell.
    """
    distinct = np.unique(positions)
    if len(distinct) < 2:
        return None
    degree = 2 if len(distinct) > 2 and len(positions) >= _TRIALS_FOR_A_PARABOLA else 1

    def columns(x: Array) -> Array:
        if is_ordered:
            return np.vander(x, degree + 1)
        return (x[:, None] == distinct).astype(float)

    design, ends = columns(positions), columns(distinct)
    if (dof := len(positions) - design.shape[1]) < 2:
        return None
    weights = np.linalg.lstsq(design, losses)[0]
    residuals = losses - design @ weights
    covariance = np.linalg.pinv(design.T @ design) * (residuals @ residuals) / dof
    quantile = stdtrit(dof, 0.975)

    def largest_from(end: Array) -> float:  # All pairs at once would not fit in memory.
        pairs = end - ends
        errors = np.sqrt(np.maximum(0, ((pairs @ covariance) * pairs).sum(axis=1)))
        return float((np.abs(pairs @ weights) + quantile * errors).max())

    return max(map(largest_from, ends))


def _trial_points(
    trials: Sequence[TrialRecord], eval_point: int, objective: Objective
) -> list[TrialPoint]:
    """Return each trial's score at its evaluation number `eval_point`, counted from 1.

    A failed trial gets the worst score of the others. A trial is left out if it has not got that
    far, was dropped, or failed through a machine's fault.
    """
    reached = [
        TrialPoint(t, t.curve[eval_point - 1])
        for t in trials
        if t.state != FAILED and t.curve[eval_point - 1 :]
    ]
    worst = max((point.value for point in reached), key=objective.loss)
    at_fault = (t for t in trials if t.state == FAILED and not (t.machine_fault or t.dropped))
    return reached + [TrialPoint(trial, worst) for trial in at_fault]


def _select_keys(
    losses: Array, positions: dict[str, Array], axes: dict[str, Axis], margin: float
) -> tuple[dict[str, tuple[Fit, float]], Array]:
    """Select the searched keys that affect the trials' scores, one by one, the strongest first.

    `losses` are the scores with less as better, and `positions` has each key's values scaled from 0
    to 1. A key is selected if its fit is significant and spans more than `margin`, in the unit of
    `losses`. Return the fit and the share of the variance for each selected key, and the residuals
    that remain.
    """
    found: dict[str, tuple[Fit, float]] = {}
    residuals = losses - losses.mean()
    total = float(residuals @ residuals)
    while len(losses) >= FEWEST_TRIALS:
        fits = {}
        for key in [key for key in axes if key not in found]:
            known = np.isfinite(positions[key])
            x = positions[key][known]
            if known.any() and (fit := fit_curve(x, residuals[known], axes[key].is_ordered)):
                explained = np.zeros(len(residuals))
                explained[known] = fit.predict(x)
                if fit.p_value <= _SIGNIFICANCE / len(axes) and np.ptp(explained[known]) > margin:
                    fits[key] = fit, explained
        if not fits:
            break
        key = max(fits, key=lambda key: fits[key][1] @ fits[key][1])
        fit, explained = fits[key]
        found[key], residuals = (fit, float(explained @ explained) / total), residuals - explained
    return found, residuals


def _are_good(positions: Array, grid_points: Sequence[GridPoint]) -> Array:
    """Return a mask of the `positions` on a key's axis at which the fitted score ties for best.

    Each position is judged by the nearest of `grid_points`.
    """
    nearest = np.abs(positions[:, None] - [point.position for point in grid_points]).argmin(axis=1)
    return np.array([grid_point.is_good for grid_point in grid_points])[nearest]


def _f_test(columns: Array, rows: Array) -> Array | None:
    """Return the F-test's p-value of a linear model with these columns, for each row of losses.

    Return None if the model has no terms, or so many that it would fit nearly anything.
    """
    directions, sizes, _ = np.linalg.svd(columns - columns.mean(axis=0), full_matrices=False)
    directions = directions[:, sizes > 1e-9]
    terms = directions.shape[1]
    dof = len(columns) - 1 - terms
    if not terms or dof < 2:
        return None
    explained = ((rows @ directions) ** 2).sum(axis=1)
    residuals = np.maximum((rows[0] ** 2).sum() - explained, 1e-12 * explained.max())
    return fdtrc(terms, dof, (explained / terms) / (residuals / dof))


def _slopes_and_plateaus(positions: Array) -> Iterator[Basis]:
    """Yield the shapes of curve to fit to the scores of a key whose values have an order.

    They are a line, and plateaus that slope on one side or both. The plateaus end at quantiles of
    `positions`, the key's tried values scaled from 0 to 1. Each shape is a function that builds
    regression columns.
    """
    distinct = np.unique(positions)
    knots = np.unique(np.quantile(distinct, np.linspace(0, 1, _KNOTS + 2)[1:-1]))
    inner = [knot for knot in knots if len(distinct) > 3 and distinct[1] < knot < distinct[-2]]
    yield lambda x: x[:, None]
    for low, high in itertools.combinations_with_replacement([-np.inf, *inner, np.inf], 2):
        if np.isfinite([low, high]).any():
            yield _plateau(low, high)


def _plateau(low: float, high: float) -> Basis:
    """Return a function that builds the regression columns of a curve with a flat middle.

    The curve is flat from `low` to `high`, and linear beyond each of these that is finite.
    """

    def columns(x: Array) -> Array:
        sides = [np.maximum(0, low - x), np.maximum(0, x - high)]
        ends = np.isfinite([low, high])
        return np.column_stack(list(itertools.compress(sides, ends)))

    return columns


def _one_hot(positions: Array) -> Basis:
    """Return a function that builds regression columns which fit a mean to each distinct value.

    `positions` are the values that trials gave to a key, scaled from 0 to 1.
    """
    others = np.unique(positions)[1:]
    return lambda x: (x[:, None] == others).astype(float)
