"""Carrying a searched range further at one of its ends."""

import dataclasses

from sweeps.config.keys import checked
from sweeps.config.search_space import Choice, Dimension
from sweeps.errors import BadInput

_FURTHER = (0.5, 0.25, 0.1, 0.03)
"""As shares of the range. The first that the key allows is taken."""


def widened(key: str, dimension: Dimension, is_lower: bool) -> Dimension | None:
    """None if the key can go no further."""
    if isinstance(dimension, Choice):
        low, high, log = min(dimension.values), max(dimension.values), False
    else:
        low, high, log = dimension.low, dimension.high, dimension.log
    edge, other = (low, high) if is_lower else (high, low)
    for share in _FURTHER:
        beyond = edge * (edge / other) ** share if log else edge + share * (edge - other)
        try:
            value = checked(key, round(beyond) if isinstance(edge, int) else float(f"{beyond:.3g}"))
        except BadInput:
            continue
        if value in dimension:
            return None
        if isinstance(dimension, Choice):
            return dataclasses.replace(dimension, values=sorted([*dimension.values, value]))
        return dataclasses.replace(dimension, **{"low" if is_lower else "high": value})
    return None
