"""Optuna's samplers, and a search space in Optuna's terms."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from optuna import distributions, samplers

from sweeps.config.search_space import Choice, Dimension

Distributions = dict[str, distributions.BaseDistribution]


@dataclass(frozen=True)
class Draw:
    """One suggestion that a sampler is made for."""

    space: Distributions
    index: int
    """How many settings have been suggested before."""
    seed: int
    """Of this suggestion alone, or a reopened study would repeat its first ones."""
    sweep_seed: int
    is_conditional: bool


@dataclass(frozen=True)
class Sampler:
    make: Callable[[Draw], samplers.BaseSampler]
    learns: bool = True
    """It models the results, so it needs some first."""
    takes_limits: bool = True
    is_replayed: bool = False
    """It keeps a state in its study, which only going through the earlier trials restores."""


class _Sobol(samplers.QMCSampler):
    """Optuna's would read the space and its place in the sequence from the study."""

    def __init__(self, draw: Draw) -> None:
        super().__init__(scramble=True, seed=draw.sweep_seed)
        self._draw = draw

    def infer_relative_search_space(self, *_: Any, **__: Any) -> Distributions:
        return {key: each for key, each in self._draw.space.items() if not each.single()}

    def _find_sample_id(self, *_: Any, **__: Any) -> int:
        return self._draw.index


SAMPLERS = {
    "tpe": Sampler(
        lambda draw: samplers.TPESampler(
            n_startup_trials=1, seed=draw.seed, multivariate=True, group=draw.is_conditional
        )
    ),
    "gp": Sampler(lambda draw: samplers.GPSampler(n_startup_trials=1, seed=draw.seed)),
    "cmaes": Sampler(
        lambda draw: samplers.CmaEsSampler(seed=draw.seed), takes_limits=False, is_replayed=True
    ),
    "qmc": Sampler(_Sobol, learns=False),
    "random": Sampler(lambda draw: samplers.RandomSampler(draw.seed), learns=False),
}
FIRST_SAMPLER = SAMPLERS["qmc"]
"""It spreads the trials evenly until a sampler that learns has enough results."""


def distribution_of(dimension: Dimension) -> distributions.BaseDistribution:
    if isinstance(dimension, Choice):
        return distributions.CategoricalDistribution([encode(v) for v in dimension.values])
    low, high, log = dimension.low, dimension.high, dimension.log
    if dimension.integer:
        return distributions.IntDistribution(int(low), int(high), log=log)
    return distributions.FloatDistribution(low, high, log=log)


def encode(value: Any) -> Any:
    """Optuna stores only scalars."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def decode(dimension: Dimension, encoded: Any) -> Any:
    if isinstance(dimension, Choice):
        return next(value for value in dimension.values if encode(value) == encoded)
    return encoded
