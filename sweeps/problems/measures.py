"""This module holds the numbers that episodes and steps report, and averages them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np


class StepInfo(NamedTuple):
    reward: float
    """Of all agents together, in the environment's own units."""
    numbers: Mapping[str, float]


Scores = dict[str, float]
"""The measures of one episode. The objective is among them."""


def mean_of(entries: Sequence[dict[str, float]]) -> dict[str, float]:
    """For each key, over the entries that have it."""
    keys = {key: None for entry in entries for key in entry}
    return {key: float(np.mean([entry[key] for entry in entries if key in entry])) for key in keys}


def are_all_equal(episodes: Sequence[Scores]) -> bool:
    """Return whether there are several episodes, all with the very same measures."""
    return len(episodes) > 1 and all(episode == episodes[0] for episode in episodes)


class Means:
    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    def add(self, numbers: Mapping[str, float]) -> None:
        for name, number in numbers.items():
            self._sums[name] += number
            self._counts[name] += 1

    def include(self, other: "Means") -> None:
        for name, total in other._sums.items():
            self._sums[name] += total
            self._counts[name] += other._counts[name]

    def values(self) -> dict[str, float]:
        return {name: total / self._counts[name] for name, total in self._sums.items()}
