"""All that a sweep knows about what it trains."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from sweeps.config.schema import ScenarioConfig
from traffic_env.arrays import Array, ArrayEnv
from traffic_env.watching import Watcher

Act = Callable[[Array], Array]
"""Turns all agents' observations into their actions."""
Scores = dict[str, float]
"""The measures of one episode. The objective is among them."""


@dataclass(frozen=True)
class Objective:
    metric: str
    direction: str
    """`min` or `max`."""

    def loss(self, value: float) -> float:
        """The value turned so that less is better."""
        return value if self.direction == "min" else -value

    @property
    def floor(self) -> float:
        return 0.0 if self.metric.endswith("_s") else -math.inf

    @property
    def noun(self) -> str:
        return self.metric.removesuffix("_s")

    def text(self, value: float | None) -> str:
        return "-" if value is None else f"{value:.1f}{' s' * self.metric.endswith('_s')}"


class Problem(Protocol):
    """It is pickled to every node, so it carries the contents of the files that it needs."""

    @property
    def name(self) -> str: ...

    @property
    def objective(self) -> Objective: ...

    @property
    def baselines(self) -> tuple[str, ...]:
        """The controllers that every sweep scores. The first is what runs today."""

    @property
    def controllers(self) -> tuple[str, ...]:
        """Every controller that `score` knows by name."""

    @property
    def policy_keys(self) -> tuple[str, ...]:
        """The scenario keys that a trained policy takes with it."""

    def digest(self) -> str:
        """Changes when the contents of its files do."""

    def configured(self, config: ScenarioConfig) -> "Problem":
        """The same traffic under a trial's settings. Raises if they do not fit it."""

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        """Write its files into `root/folder`, and return the keys that find them from `root`."""

    def inspect(self) -> dict[str, Any]:
        """Rehearse an episode, and tell what was understood: at least `summary` and `warnings`."""

    def make_env(self) -> ArrayEnv: ...

    def score(self, controller: str | Act, seed: int) -> Scores: ...

    def watch(
        self, controller: str | Act, seed: int, film_s: float = 0.0, skip_s: float | None = None
    ) -> Watcher:
        """Follow an episode of a policy or the first baseline, filming `film_s` seconds of it."""

    def show(self, policy: Act, seed: int) -> None:
        """Run an episode on the screen."""
