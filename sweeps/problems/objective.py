"""What a sweep optimises, and the limits that a policy must keep on other measures.

The objective and the limits that a SUMO scenario's config names among its measures.

Means of named numbers that not every step or episode has.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sweeps.config.schema import HighwayConfig, SignalsConfig
from sweeps.errors import BadInput
from traffic_env.errors import did_you_mean
from traffic_env.trips import Measures

EXISTING = "existing"
"""The baseline that is what runs today. It alone keeps its own rules."""


@dataclass(frozen=True)
class Limit:
    """A measure's mean may be no worse than `bound`."""

    measure: str
    bound: float | None
    """None stands for what the baseline `existing` has on the same traffic."""
    direction: str = "min"

    def excess(self, scores: Mapping[str, float]) -> float:
        """Above 0 where it is broken."""
        assert self.bound is not None
        over = scores[self.measure] - self.bound
        return over if self.direction == "min" else -over

    @property
    def breach(self) -> str:
        """What a policy that breaks it has."""
        if self.bound == 0 and self.direction == "min":
            return self.measure
        return f"too {'much' if self.direction == 'min' else 'little'} {self.measure}"


@dataclass(frozen=True)
class Objective:
    metric: str
    direction: str
    """`min` or `max`."""
    limits: tuple[Limit, ...] = ()
    existing: str = "the existing plan"
    """What the baseline `existing` is called in a sentence."""
    floor: float = -math.inf
    """The least that the measure can be, where that is known."""

    @property
    def needs_existing(self) -> bool:
        """Its limits cannot be judged until it has been put `beside` that baseline."""
        return any(limit.bound is None for limit in self.limits)

    def beside(self, existing: Mapping[str, float]) -> "Objective":
        limits = (
            dataclasses.replace(limit, bound=existing[limit.measure])
            if limit.bound is None
            else limit
            for limit in self.limits
        )
        return dataclasses.replace(self, limits=tuple(limits))

    def breach(self, scores: Mapping[str, float]) -> str | None:
        """Of the first limit that these scores break."""
        return next((limit.breach for limit in self.limits if limit.excess(scores) > 0), None)

    def loss(self, value: float) -> float:
        """The value turned so that less is better."""
        return value if self.direction == "min" else -value

    @property
    def noun(self) -> str:
        return self.metric.removesuffix("_s")

    def number(self, value: float) -> str:
        return f"{value:z.1f}" if self.metric.endswith("_s") or abs(value) >= 10 else f"{value:.3g}"

    def text(self, value: float | None) -> str:
        if value is None:
            return "-"
        return f"{self.number(value)} s" if self.metric.endswith("_s") else self.number(value)

    def span(self, interval: Sequence[float]) -> str:
        return " to ".join(map(self.number, interval))


_MORE_IS_BETTER = ("arrived", "throughput_per_hour")
_NO_OBJECTIVES = ("vehicles", "walkers", "class_delay_s")
"""No controller changes the first two, and the last is not one number."""


def objective_of(config: SignalsConfig | HighwayConfig, measures: type[Measures]) -> Objective:
    known = [f.name for f in dataclasses.fields(measures) if f.name not in _NO_OBJECTIVES]
    metric = _known("scenario.objective", config.objective or "delay_s", known)
    return Objective(metric, _direction(metric), tuple(_limits(config, known)), floor=0.0)


def _limits(config: SignalsConfig | HighwayConfig, known: list[str]) -> Iterator[Limit]:
    for name, bound in config.limits.items():
        measure = _known("scenario.limits", name, known)
        if bound == EXISTING:
            yield Limit(measure, None, _direction(measure))
        elif type(bound) in (int, float) and bound >= 0:
            yield Limit(measure, float(bound), _direction(measure))
        elif bound is not None:
            raise BadInput(
                f"scenario.limits.{name} is {bound!r}, but must be a number of at least 0, or "
                f"{EXISTING} for what runs today."
            )


def _known(key: str, measure: str, known: list[str]) -> str:
    if measure not in known:
        raise BadInput(
            f"{key} names {measure}, which is no measure of this scenario."
            f"{did_you_mean(measure, known)} Choose from {', '.join(known)}."
        )
    return measure


def _direction(measure: str) -> str:
    return "max" if measure in _MORE_IS_BETTER else "min"
