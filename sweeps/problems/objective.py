"""This module defines the objective that a sweep optimises, and the limits on other measures.

It also reads both from the config of a SUMO scenario.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace

from sweeps.config.schema import HighwayConfig, SignalsConfig
from sweeps.errors import BadInput
from traffic_env.errors import did_you_mean
from traffic_env.signals.priority import VEHICLE_CLASSES
from traffic_env.trips import Measures

EXISTING = "existing"
"""The name of the baseline that is the scenario's existing control.

It alone keeps its own rules.
"""
EXISTING_NOUNS = {
    "signals": "the existing plan",
    "highway": "SUMO's own drivers",
    "gym": "the existing control",
}
"""This is what that baseline is called in a sentence, by the kind of scenario."""
_NOUNS = {
    "arrived": "arrivals",
    "co2_kg": "kg of CO2",
    "delay_p95_s": "95th-percentile delay",
    "fuel_kg": "kg of fuel",
    "longest_wait_s": "longest wait",
    "throughput_per_hour": "hourly throughput",
    "waiting_s": "waiting time",
}
_MORE_IS_BETTER = ("arrived", "throughput_per_hour")
_NOT_OBJECTIVES = ("vehicles", "walkers", "class_delay_s")
"""These cannot be objectives: no controller changes the first two, and the last is a dict."""


@dataclass(frozen=True)
class Limit:
    """A Limit requires the mean of a measure, such as collisions, to be no worse than `bound`.

    `direction` says whether lower or higher is better. A `bound` of None stands for the value that
    the baseline `existing` gets on the same traffic.
    """

    measure: str
    bound: float | None
    """None stands for the value of the baseline `existing` on the same traffic."""
    direction: str = "min"

    def excess(self, scores: Mapping[str, float]) -> float:
        """Return by how much the scores exceed the limit. A value above 0 means it is broken."""
        assert self.bound is not None
        over = scores[self.measure] - self.bound
        return over if self.direction == "min" else -over

    @property
    def violation(self) -> str:
        """Return a phrase for a violation of this limit, such as "too much delay_s"."""
        if self.bound == 0 and self.direction == "min":
            return self.measure
        return f"too {'much' if self.direction == 'min' else 'little'} {self.measure}"


@dataclass(frozen=True)
class Objective:
    """An Objective names the measure that ranks a sweep's settings, and limits other measures."""

    metric: str
    direction: str
    """`min` or `max`."""
    limits: tuple[Limit, ...] = ()
    existing: str = EXISTING_NOUNS["signals"]
    """What the baseline `existing` is called in a sentence."""
    floor: float = -math.inf
    """The lowest value that the measure can take, if that is known."""
    others: tuple["Objective", ...] = ()
    """The further objectives of a search for the Pareto front. They do not pick the winner."""

    @property
    def each(self) -> tuple["Objective", ...]:
        """Return this objective, followed by the others."""
        return self, *self.others

    @property
    def metrics(self) -> list[str]:
        """Return the measures of all objectives."""
        return [each.metric for each in self.each]

    def dominates(self, scores: Mapping[str, float], other: Mapping[str, float]) -> bool:
        """Return whether `scores` are as good as `other` on every objective, and better on one."""
        gaps = [each.loss(scores[each.metric] - other[each.metric]) for each in self.each]
        return max(gaps) <= 0 and min(gaps) < 0

    @property
    def needs_existing(self) -> bool:
        """Return whether any limit still needs its bound from the baseline `existing`.

        Such limits cannot be judged until `with_existing_bounds` has filled in their bounds.
        """
        return any(limit.bound is None for limit in self.limits)

    def with_existing_bounds(self, existing: Mapping[str, float]) -> "Objective":
        """Return a copy of this objective in which each limit without a bound has been given one.

        The bound is that measure's value in `existing`, the scores of the scenario's existing
        control.
        """
        limits = (
            replace(limit, bound=existing[limit.measure]) if limit.bound is None else limit
            for limit in self.limits
        )
        return replace(self, limits=tuple(limits))

    def violation(self, scores: Mapping[str, float]) -> str | None:
        """Return a phrase for the first limit that these scores break, or None if all are kept."""
        return next((limit.violation for limit in self.limits if limit.excess(scores) > 0), None)

    def total_excess(self, scores: Mapping[str, float]) -> float:
        """Return the sum of the fractions of their bounds by which the scores exceed the limits."""
        return sum(max(0.0, each.excess(scores)) / (each.bound or 1.0) for each in self.limits)

    def loss(self, value: float) -> float:
        """Return the value, negated if the objective is maximised, so that lower is better."""
        return value if self.direction == "min" else -value

    @property
    def noun(self) -> str:
        """Return the metric's name for use in a sentence, such as "delay" for `delay_s`."""
        plain = self.metric.removesuffix("_s").replace("_delay", " delay")
        return _NOUNS.get(self.metric, plain)

    def number(self, value: float) -> str:
        """Format a value of the objective without its unit."""
        return f"{value:z.1f}" if self.metric.endswith("_s") or abs(value) >= 10 else f"{value:.3g}"

    def text(self, value: float | None) -> str:
        """Format a value of the objective with its unit, or return "-" for None."""
        if value is None:
            return "-"
        return f"{self.number(value)} s" if self.metric.endswith("_s") else self.number(value)

    def span(self, interval: Sequence[float]) -> str:
        """Format an interval as "LOW to HIGH", without a unit."""
        return " to ".join(map(self.number, interval))


def objective_of(
    config: SignalsConfig | HighwayConfig, measures: type[Measures], classes: Collection[str] = ()
) -> Objective:
    """Return the objectives and the limits that a SUMO scenario's config names.

    They may also name the delay of any of the vehicle `classes`, such as `bus_delay_s`.

    Raises:
        BadInput: A name is not a usable field of `measures`, or a bound is invalid.
    """
    known = [f.name for f in fields(measures) if f.name not in _NOT_OBJECTIVES]
    known += [f"{name}_delay_s" for name in classes]
    names = config.objectives or ["delay_s"]
    metrics = [_require_known("scenario.objective", name, known) for name in names]
    first, *others = (Objective(metric, _direction(metric), floor=0.0) for metric in metrics)
    return replace(first, limits=tuple(_limits(config, known)), others=tuple(others))


def named_measures(config: SignalsConfig | HighwayConfig) -> list[str]:
    """Return the measures that a SUMO scenario's config names as objectives or gives a limit."""
    return [*config.objectives, *(name for name, each in config.limits.items() if each is not None)]


def _limits(config: SignalsConfig | HighwayConfig, known: list[str]) -> Iterator[Limit]:
    """Yield the limits in `scenario.limits`, and skip those that are set to null.

    Raise `BadInput` if a bound is invalid, or a measure's name is not in `known`.
    """
    for name, bound in config.limits.items():
        if bound is None and name.endswith("_delay_s"):  # The scenario may lack that class.
            continue
        measure = _require_known("scenario.limits", name, known)
        if bound == EXISTING:
            yield Limit(measure, None, _direction(measure))
        elif type(bound) in (int, float) and bound >= 0:
            yield Limit(measure, float(bound), _direction(measure))
        elif bound is not None:
            raise BadInput(
                f"scenario.limits.{name} is {bound!r}, but must be a number of at least 0, or "
                f"{EXISTING} to use the value of the existing control."
            )


def _require_known(key: str, measure: str, known: list[str]) -> str:
    """Return `measure`, or raise an error that names the config `key` if it is not in `known`."""
    if measure in known:
        return measure
    classes = [name for name in VEHICLE_CLASSES if f"{name}_delay_s" in known]
    if classes and (name := measure.removesuffix("_delay_s")) in VEHICLE_CLASSES:
        raise BadInput(
            f"{key} names {measure}, but this scenario has no vehicle of the class {name}. Its "
            f"classes are {', '.join(classes)}. A vehicle's class is the vClass of its vType."
        )
    raise BadInput(
        f"{key} names {measure}, which is no measure of this scenario."
        f"{did_you_mean(measure, known)} Choose from {', '.join(known)}."
    )


def _direction(measure: str) -> str:
    return "max" if measure in _MORE_IS_BETTER else "min"
