"""A light's reward, from the seconds that its travellers lose each second and the number standing.

All are costs, so 0 is the best. Under `DELAY_CHANGE`, a light earns the cost's change in a step.
"""

import math
from collections.abc import Callable


def delay(delay_rate: float, standing: int) -> float:
    """Time being lost. Nearly linear for ordinary queues, but a jam cannot swamp the gradient."""
    return -2.0 * math.log1p(delay_rate / 10.0)


def log_delay(delay_rate: float, standing: int) -> float:
    """Time being lost, on a log scale: quiet lights count nearly as much as busy ones."""
    return -0.5 * math.log1p(delay_rate)


def linear_delay(delay_rate: float, standing: int) -> float:
    """Time being lost, in which a jammed light's seconds count like any others.

    Its discounted changes add up to the discounted cost itself, but for a factor and a term that no
    action affects. Unlike the cost they stay small in a jam, so a critic can learn them.
    """
    return -delay_rate / 5.0


def queue(delay_rate: float, standing: int) -> float:
    """Travellers standing still."""
    return -2.0 * math.log1p(standing / 10.0)


DELAY_CHANGE = "delay_change"
REWARDS: dict[str, Callable[[float, int], float]] = {
    "delay": delay,
    "log_delay": log_delay,
    "queue": queue,
    DELAY_CHANGE: linear_delay,
}
