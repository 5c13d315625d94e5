"""What an environment tells of a step, for people rather than for learning."""

from collections.abc import Mapping
from typing import NamedTuple


class Told(NamedTuple):
    reward: float
    """Of all agents together, in the environment's own units."""
    numbers: Mapping[str, float]
