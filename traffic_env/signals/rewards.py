"""Rewards, one for each light. All are costs, so 0 is the best."""

from collections.abc import Callable

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.sensors import Readings


def delay(readings: Readings) -> Array:
    """Time being lost. Nearly linear for ordinary queues, but a jam cannot swamp the gradient."""
    return -2.0 * np.log1p(readings.losing / 10.0)


def log_delay(readings: Readings) -> Array:
    """Time being lost, on a log scale: quiet lights count nearly as much as busy ones."""
    return -0.5 * np.log1p(readings.losing)


def queue(readings: Readings) -> Array:
    """Travellers standing still."""
    return -2.0 * np.log1p(readings.standing / 10.0)


REWARDS: dict[str, Callable[[Readings], Array]] = {
    "delay": delay,
    "log_delay": log_delay,
    "queue": queue,
}
