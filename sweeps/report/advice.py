"""Where the search should have gone further."""

import math
from collections.abc import Iterator

from sweeps.config.space import Interval, Params, Space, short

_EDGE = 0.05


def at_edges(space: Space, best: Params) -> Iterator[str]:
    """A warning for each best value within a twentieth of its range's end, or beyond it."""
    for key, dimension in space.items():
        value = best[key]
        if isinstance(dimension, Interval):
            low, high, log = dimension.low, dimension.high, dimension.log
            margin = _EDGE
        elif len(dimension.values) > 2 and all(type(v) in (int, float) for v in dimension.values):
            low, high, log, margin = min(dimension.values), max(dimension.values), False, 0.0
        else:
            continue
        if not isinstance(value, int | float):
            continue
        scale = (lambda x: math.log(max(x, 1e-300))) if log else float
        position = (scale(value) - scale(low)) / (scale(high) - scale(low))
        if not margin < position < 1 - margin:
            yield (
                f"The best {key}, {short(value)}, is at the "
                f"{'lower' if position < 0.5 else 'upper'} "
                f"edge of its range ({short(low)} to {short(high)}). A better value "
                "may lie beyond: "
                "widen the range."
            )
