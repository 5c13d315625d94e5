"""This module chooses the seeds for training, for the search's evaluations and for the finals.

The three take their traffic seeds from ranges that do not overlap. Traffic seeds below a million
are never used, so a seed that a person types is always one that the sweep has not seen.
"""

from collections.abc import Iterator

import numpy as np

from sweeps.config.schema import Config

SEARCH = range(1_000_000, 2_000_000)
FINALS = range(2_000_000, 3_000_000)
TRAINING = range(3_000_000, 2**31)
_RUN_OFF_EPISODES = 2


def evaluation_seeds(seed_range: range, seed: int, count: int) -> list[int]:
    """Return `count` consecutive traffic seeds from a range, at an offset set by `seed`."""
    return [seed_range[(seed * 1000 + index) % len(seed_range)] for index in range(count)]


def search_traffic_seeds(config: Config) -> list[int]:
    """Return the traffic seeds on which every trial of the search is evaluated."""
    return evaluation_seeds(SEARCH, config.seed, config.evaluation.episodes)


def run_off_traffic_seeds(config: Config) -> list[int]:
    """Return the traffic seeds of the run-off: extra episodes for trials too close to rank."""
    episodes = config.evaluation.episodes
    return evaluation_seeds(SEARCH, config.seed, episodes + _RUN_OFF_EPISODES)[episodes:]


def finals_traffic_seeds(config: Config) -> list[int]:
    """Return the traffic seeds on which the finalists and the baselines are compared."""
    return evaluation_seeds(FINALS, config.seed, config.finals.episodes)


def retraining_seeds(seed: int, count: int) -> list[int]:
    """Return `count` training seeds for the finals, derived from the sweep's `seed`.

    They are far from any value of `seed` that a person types.
    """
    return [(seed + 1_000_003 * (index + 1)) % 2**31 for index in range(count)]


def training_seeds(random: np.random.Generator) -> Iterator[int]:
    """Yield random traffic seeds for training episodes, without end."""
    while True:
        yield int(random.integers(TRAINING.start, TRAINING.stop))
