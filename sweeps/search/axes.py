"""A searched key's values as positions from 0 to 1, on the scale that it is searched on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sweeps.config.search_space import Choice, Dimension, Interval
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
        if isinstance(dimension, Interval):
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
        if not isinstance(span := self.dimension, Interval):
            return self.levels.index(value) / max(1, len(self.levels) - 1)
        if not isinstance(value, int | float) or (span.log and value <= 0):
            return math.nan
        if span.log:
            return math.log(value / span.low) / math.log(span.high / span.low)
        return (value - span.low) / (span.high - span.low)

    def value(self, position: float) -> Any:
        if not isinstance(span := self.dimension, Interval):
            return self.levels[round(position * (len(self.levels) - 1))]
        if span.log:
            value = span.low * (span.high / span.low) ** position
        else:
            value = span.low + position * (span.high - span.low)
        return round(value) if span.integer else float(value)

    def spots(self, positions: Array) -> Array:
        """Where a fit to trials at these positions has something to say."""
        if self.levels:
            return np.unique(positions)
        return np.linspace(positions.min(), positions.max(), _SPOTS)
