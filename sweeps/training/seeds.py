"""SUMO seeds. Training, the search and the finals draw from ranges that do not overlap.

Seeds below a million are never used, so those that people type are always unseen.
"""

from collections.abc import Iterator

import numpy as np

SEARCH = range(1_000_000, 2_000_000)
FINALS = range(2_000_000, 3_000_000)
TRAINING = range(3_000_000, 2**31)


def evaluation_seeds(among: range, seed: int, count: int) -> list[int]:
    return [among[(seed * 1000 + index) % len(among)] for index in range(count)]


def finals_seeds(seed: int, count: int) -> list[int]:
    """Values of the `seed` key for training again, far from any that people type."""
    return [(seed + 1_000_003 * (index + 1)) % 2**31 for index in range(count)]


def training_seeds(random: np.random.Generator) -> Iterator[int]:
    while True:
        yield int(random.integers(TRAINING.start, TRAINING.stop))
