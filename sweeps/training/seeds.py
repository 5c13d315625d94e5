"""SUMO seeds. Training, the search and the finals draw from ranges that do not overlap.

Seeds below a million are never used, so those that people type are always unseen.
"""

from collections.abc import Iterator

import numpy as np

from sweeps.config.schema import Config

SEARCH = range(1_000_000, 2_000_000)
FINALS = range(2_000_000, 3_000_000)
TRAINING = range(3_000_000, 2**31)
_RUN_OFF_EPISODES = 2


def evaluation_seeds(among: range, seed: int, count: int) -> list[int]:
    return [among[(seed * 1000 + index) % len(among)] for index in range(count)]


def search_traffic(config: Config) -> list[int]:
    return evaluation_seeds(SEARCH, config.seed, config.evaluation.episodes)


def run_off_traffic(config: Config) -> list[int]:
    """Further seeds of the search, for trials that are too close to call."""
    episodes = config.evaluation.episodes
    return evaluation_seeds(SEARCH, config.seed, episodes + _RUN_OFF_EPISODES)[episodes:]


def finals_traffic(config: Config) -> list[int]:
    return evaluation_seeds(FINALS, config.seed, config.finals.episodes)


def retraining_seeds(seed: int, count: int) -> list[int]:
    """Values of the `seed` key for the trainings of the finals, far from any that people type."""
    return [(seed + 1_000_003 * (index + 1)) % 2**31 for index in range(count)]


def training_seeds(random: np.random.Generator) -> Iterator[int]:
    while True:
        yield int(random.integers(TRAINING.start, TRAINING.stop))
