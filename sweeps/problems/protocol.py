"""All that a sweep knows about what it trains."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from sweeps.config.schema import ScenarioConfig
from sweeps.problems.own.files import OwnFiles
from traffic_env.arrays import Array, ArrayEnv, Spaces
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
    forbidden: str | None = None
    """A measure that must be 0 for a policy to win."""
    existing: str = "the existing plan"
    """What the baseline `existing` is called in a sentence."""

    def breach(self, scores: Scores) -> str | None:
        """The forbidden measure, if these scores have any of it."""
        return self.forbidden if self.forbidden and scores[self.forbidden] > 0 else None

    def loss(self, value: float) -> float:
        """The value turned so that less is better."""
        return value if self.direction == "min" else -value

    @property
    def floor(self) -> float:
        return 0.0 if self.metric.endswith("_s") else -math.inf

    @property
    def noun(self) -> str:
        return self.metric.removesuffix("_s")

    def number(self, value: float) -> str:
        return f"{value:.1f}" if self.metric.endswith("_s") or abs(value) >= 10 else f"{value:.3g}"

    def text(self, value: float | None) -> str:
        return "-" if value is None else self.number(value) + " s" * self.metric.endswith("_s")

    def span(self, interval: Sequence[float]) -> str:
        return " to ".join(map(self.number, interval))


def mean_of(entries: Sequence[dict[str, float]]) -> dict[str, float]:
    """For each key, over the entries that have it."""
    keys = {key: None for entry in entries for key in entry}
    return {key: float(np.mean([entry[key] for entry in entries if key in entry])) for key in keys}


def at_random(spaces: Spaces, seed: int) -> Act:
    """A controller that takes any allowed action."""
    space, random = copy.deepcopy(spaces.action), np.random.default_rng(seed)
    space.seed(seed)

    def choose(observations: Array) -> Array:
        if not spaces.mask or not len(observations):
            return np.array([space.sample() for _ in observations])
        allowed = observations.reshape(len(observations), -1)[:, spaces.mask] != 0
        return (random.random(allowed.shape) + allowed).argmax(axis=1)

    return choose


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

    @property
    def own(self) -> OwnFiles:
        """The user's code and files, for their environment or their model."""

    @property
    def watchable(self) -> bool:
        """Whether `watch` and `show` work."""

    def digest(self) -> str:
        """Changes when the contents of its files do."""

    def configured(self, config: ScenarioConfig) -> "Problem":
        """The same traffic under a trial's settings. Raises if they do not fit it."""

    def pack(self, root: Path, folder: str) -> dict[str, Any]:
        """Write its files into `root/folder`, and return the keys that find them from `root`."""

    def inspect(self) -> dict[str, Any]:
        """Rehearse an episode, and tell what was understood: at least `summary` and `warnings`."""

    def make_env(self, index: int = 0) -> ArrayEnv:
        """For the runner with this index in its trial."""

    def score(self, controller: str | Act, seed: int) -> Scores: ...

    def watch(
        self, controller: str | Act, seed: int, film_s: float = 0.0, skip_s: float | None = None
    ) -> Watcher:
        """Follow an episode of a policy or the first baseline, filming `film_s` seconds of it."""

    def show(self, policy: Act, seed: int) -> None:
        """Run an episode on the screen."""
