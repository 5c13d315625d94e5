"""This module holds the numbers that episodes and steps report, and averages them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

Scores = dict[str, float]
"""The measures of one episode. The objective is among them."""


class StepInfo(NamedTuple):
    """A StepInfo holds one step's total reward and the numbers in its `info`, as metrics.

    They are for people to read, and are not used for learning.
    """

    reward: float
    """The sum of all agents' rewards, in the environment's own units."""
    numbers: Mapping[str, float]
    """The numbers in the `info` of a user's environment, by metric name."""


def mean_of(entries: Sequence[dict[str, float]]) -> dict[str, float]:
    """Return the mean of each key, taken over the entries that have that key."""
    keys = {key: None for entry in entries for key in entry}
    return {key: float(np.mean([entry[key] for entry in entries if key in entry])) for key in keys}


def are_all_equal(episodes: Sequence[Scores]) -> bool:
    """Return whether there are several episodes, all with the very same measures."""
    return len(episodes) > 1 and all(episode == episodes[0] for episode in episodes)


class Means:
    """A Means keeps a running mean of each named number. Not every step need report every name."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    def add(self, numbers: Mapping[str, float]) -> None:
        """Add each number to the running mean that is kept under its name."""
        for name, number in numbers.items():
            self._sums[name] += number
            self._counts[name] += 1

    def include(self, other: "Means") -> None:
        """Merge all the numbers that `other` has collected into these running means."""
        for name, total in other._sums.items():
            self._sums[name] += total
            self._counts[name] += other._counts[name]

    def values(self) -> dict[str, float]:
        """Return, for each name, the mean of the numbers that have been added under it."""
        return {name: total / self._counts[name] for name, total in self._sums.items()}
