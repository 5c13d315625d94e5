"""A light's reward, from the seconds that its travellers lose each second and the number standing.

All are costs, so 0 is the best.
"""

import math
from collections.abc import Callable


def delay(losing: float, standing: int) -> float:
    """Time being lost. Nearly linear for ordinary queues, but a jam cannot swamp the gradient."""
    return -2.0 * math.log1p(losing / 10.0)


def log_delay(losing: float, standing: int) -> float:
    """Time being lost, on a log scale: quiet lights count nearly as much as busy ones."""
    return -0.5 * math.log1p(losing)


def queue(losing: float, standing: int) -> float:
    """Travellers standing still."""
    return -2.0 * math.log1p(standing / 10.0)


REWARDS: dict[str, Callable[[float, int], float]] = {
    "delay": delay,
    "log_delay": log_delay,
    "queue": queue,
}
