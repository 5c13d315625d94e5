"""Means of named numbers that not every step or episode has."""

from collections import defaultdict
from collections.abc import Mapping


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
