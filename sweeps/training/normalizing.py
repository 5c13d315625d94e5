"""The running statistics that weights carry, and applying them in NumPy."""

from collections.abc import Callable, Mapping

import numpy as np

from traffic_env.arrays import Array

OBSERVED = "observed."
"""The start of the names of the observations' statistics."""
RETURNS = "returns."
"""The same for the discounted returns. They fix the critic's unit, and acting needs none."""
LEAST_VARIANCE = 1e-8
MOST_DEVIATIONS = 10.0
"""Also bounds the first batch's inputs, which is sampled before there are any statistics."""


def is_normalized(weights: Mapping[str, Array]) -> bool:
    return f"{OBSERVED}mean" in weights


def normalizer(weights: Mapping[str, Array]) -> Callable[[Array], Array]:
    """For flat rows. It does nothing if the weights have no statistics."""
    if not is_normalized(weights):
        return lambda rows: rows
    mean = weights[f"{OBSERVED}mean"].astype(np.float32).ravel()
    deviation = np.sqrt(weights[f"{OBSERVED}variance"] + LEAST_VARIANCE).astype(np.float32).ravel()
    return lambda rows: ((rows - mean) / deviation).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
