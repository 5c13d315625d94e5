"""Which searched keys matter, and where they are good. A pure function of the records.

All trials are compared at the last evaluation that every ended one reached, so pruning biases
nothing. Keys are taken up one by one, each on what the earlier ones leave unexplained.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sweeps.config.sweep_config import Definition
from sweeps.problems import Objective
from sweeps.search.axes import Axis
from sweeps.search.fitting import Fit, fit, largest_difference
from sweeps.search.noise import as_losses, is_relative
from sweeps.storage.records import COMPLETE, FAILED, PRUNED, TrialRecord
from traffic_env.arrays import Array

FEWEST_TRIALS = 6
_FALSE_ALARMS = 0.07
"""The share of sweeps in which some key is named although none matters."""
_USUAL_MARGIN = 0.03
_LARGEST_LOG = 20.0


class Point(NamedTuple):
    record: TrialRecord
    value: float
    """A trial that failed has the worst of the others'."""


class Spot(NamedTuple):
    """What is expected at one value of a key, and the scatter that noise and other keys add."""

    value: Any
    position: float
    mean: float
    band: tuple[float, float]
    is_good: bool


@dataclass(frozen=True)
class Effect:
    key: str
    axis: Axis
    share: float
    """Of the differences between the trials. 0 unless it is shown to matter."""
    spots: list[Spot]
    hidden: float | None
    """How large a difference the noise could hide among its good values, or among all if it is not
    shown to matter. None where too few trials had them. See `Effects.is_relative` for its unit."""

    @property
    def good(self) -> list[Spot]:
        return [spot for spot in self.spots if spot.is_good]


@dataclass(frozen=True)
class Effects:
    mark: int
    """The number of the evaluation at which the trials are compared."""
    points: list[Point]
    keys: list[Effect]
    """The strongest first."""
    is_relative: bool
    """Whether a hidden difference is a share of the better value, or in the objective's unit."""

    @property
    def that_matter(self) -> list[Effect]:
        return [effect for effect in self.keys if effect.share]


def effects_of(
    definition: Definition, trials: Sequence[TrialRecord], objective: Objective
) -> Effects | None:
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

    def effect(key: str) -> Effect:
        shape, share = found.get(key, (None, 0.0))
        is_known = np.isfinite(positions[key])
        known = positions[key][is_known]
        places = axes[key].spots(known) if known.size else known
        means = losses.mean() + (shape.at(places) if shape else np.zeros(len(places)))
        left = losses[is_known] - losses.mean() - (shape.at(known) if shape else 0.0)
        reach = 2 * math.sqrt(float(left @ left) / max(1, len(left) - 1))
        spots = [
            Spot(
                axes[key].value(place),
                place,
                as_value(mean),
                (as_value(mean - reach), as_value(mean + reach)),
                mean <= means.min() + max(noise, margin),
            )
            for place, mean in zip(places.tolist(), means.tolist(), strict=True)
        ]
        own = rest[is_known] + (shape.at(known) if shape else 0.0)  # Without the other keys.
        among = _are_good(known, spots) if shape else np.ones(len(known), bool)
        hidden = largest_difference(known[among], own[among], axes[key].is_ordered)
        if hidden is not None and relative:
            hidden = math.expm1(min(hidden, _LARGEST_LOG))
        return Effect(key, axes[key], share, spots, hidden)

    return Effects(mark, points, sorted(map(effect, axes), key=lambda each: -each.share), relative)


def _are_good(positions: Array, spots: Sequence[Spot]) -> Array:
    """Return for each position whether the nearest spot is a good one."""
    nearest = np.abs(positions[:, None] - [spot.position for spot in spots]).argmin(axis=1)
    return np.array([spot.is_good for spot in spots])[nearest]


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
