"""What a sweep has found. Each field is a field of `result.json`; docs/results.md explains them."""

from dataclasses import dataclass, field
from typing import Literal

from sweeps.config.search_space import Params, describe
from sweeps.problems import Scores

Span = tuple[float, float]
"""A 95% interval."""
Outcome = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Setting:
    """One set of searched values, judged by the mean of its trials on the search's seeds."""

    params: Params
    trials: tuple[int, ...]
    best_trial: int
    state: str
    mean: float | None
    ci95: Span | None
    disqualified: str | None


@dataclass(frozen=True)
class Baseline:
    mean: float
    ci95: Span | None
    seeds: tuple[int, ...]
    measures: Scores
    search_mean: float
    search_measures: Scores
    rules: Params = field(default_factory=dict)
    """The winner's values of the rules that were searched, under which it ran."""
    tuned: Params = field(default_factory=dict)
    """Empty where the untuned one did best."""
    tuning_episodes: int = 0
    file: str | None = None
    """In the run folder, that with which a user runs it."""

    def label(self, name: str) -> str:
        return f"{name} {describe(self.rules)}".strip()


@dataclass(frozen=True)
class Best:
    trial: int | None
    """None for defaults that the search did not try."""
    params: Params
    mean: float
    ci95: Span | None = None
    measures: Scores = field(default_factory=dict)
    caveats: tuple[str, ...] = ()
    """Sentences that belong with every comparison of it."""


@dataclass(frozen=True)
class Placing:
    """How a finalist did."""

    name: str
    trial: int | None
    params: Params
    mean: float
    ci95: Span | None
    training_seeds: int | None = None
    """None in a verdict of format 1, where every setting has as many."""


@dataclass(frozen=True)
class Gain:
    """The winner's lead over a rival, whose own figure is `mean`."""

    mean: float
    gain: float
    gain_ci95: Span | None
    outcome: Outcome


@dataclass(frozen=True)
class Comparison(Gain):
    against: str
    baseline: bool
    without_lockups: Gain | None = None
    """On the traffic seeds where neither side locked the network, if either did on some."""
    alike_within: float | None = None
    """`finals.margin`, if the whole interval lies within it."""


@dataclass(frozen=True)
class Lockup:
    """A traffic seed on which a controller jammed the network, as it did not on others."""

    controller: str
    seed: int
    value: float


@dataclass(frozen=True)
class Verdict:
    sentence: str
    settings: tuple[Placing, ...]
    """The winner comes first."""
    comparisons: tuple[Comparison, ...]
    training_seeds: int
    traffic_seeds: int
    lockups: tuple[Lockup, ...] = ()
    unlike_existing: tuple[str, ...] = ()
    """How the winner's rules differ from those of what runs today."""
    collisions: dict[str, int] = field(default_factory=dict)
    """Over all its episodes, for each controller that had any."""


@dataclass(frozen=True)
class Cell:
    controller: str
    mean: float
    ci95: Span | None
    difference: float | None
    """From the first controller, seed by seed."""
    difference_ci95: Span | None
    class_delay_s: dict[str, float]


@dataclass(frozen=True)
class Condition:
    """Several controllers on the same traffic."""

    values: Params
    """The keys in which it differs from the other conditions."""
    controllers: tuple[Cell, ...]
