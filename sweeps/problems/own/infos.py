"""The numbers in a step's `info`, as metrics."""

import math
import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sweeps.problems.means import Means

MOST_METRICS = 20
_LONGEST_NAME = 100


def as_metric(name: str) -> str:
    """MLflow refuses most other characters."""
    return re.sub(r"[^\w-]+", "_", name)


def each_agents(infos: Mapping[Any, Any]) -> list[Mapping[Any, Any]]:
    """Each agent's info, or the one that a multi-agent environment gives for all."""
    return [info for info in infos.values() if isinstance(info, Mapping)] or [infos]


class InfoNumbers:
    """Follows the first `MOST_METRICS` keys that hold a number."""

    def __init__(self) -> None:
        self._metrics: dict[str, str] = {}
        self.left_out: str | None = None
        """The first key that there was no room for."""

    def of(self, infos: Mapping[Any, Any]) -> dict[str, float]:
        """Each is the mean over the agents that report it."""
        means = Means()
        for info in each_agents(infos):
            for key, number in _numbers(info):
                if key not in self._metrics and len(self._metrics) < MOST_METRICS:
                    self._metrics[key] = f"info/{as_metric(key)[:_LONGEST_NAME] or '_'}"
                if key in self._metrics:
                    means.add({self._metrics[key]: number})
                else:
                    self.left_out = self.left_out or key
        return means.values()


def _numbers(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in info.items():
        if isinstance(value, numbers.Real | np.bool_):
            if math.isfinite(value):
                yield f"{prefix}{key}", float(value)
        elif isinstance(value, Mapping) and not prefix:
            yield from _numbers(value, f"{key}_")
