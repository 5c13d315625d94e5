"""What a sweep optimises, and the limits that a policy must keep on other measures."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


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
