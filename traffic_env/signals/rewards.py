"""This module defines the rewards that a light can be trained on.

Each is a function of `delay_rate`, the seconds that the light's travellers lose each second, and of
`standing`, the number of them that stand still. All are negated costs, so 0 is the best. Under
`DELAY_CHANGE`, a light's reward is the change in that value since the last step.
"""

import math
from collections.abc import Callable


def delay(delay_rate: float, standing: int) -> float:
    """Return a reward nearly linear in the delay, but damped so that no jam swamps the gradient.

    `delay_rate` is the seconds that a light's travellers lose each second. `standing` is ignored.
    """
    return -2.0 * math.log1p(delay_rate / 10.0)


def log_delay(delay_rate: float, standing: int) -> float:
    """Return a reward on a log scale of delay, so quiet lights count nearly like busy ones.

    `delay_rate` is the seconds that a light's travellers lose each second. `standing` is ignored.
    """
    return -0.5 * math.log1p(delay_rate)


def linear_delay(delay_rate: float, standing: int) -> float:
    """Return a reward linear in the delay, so a jammed light's seconds count like any others.

    Its discounted changes add up to the discounted cost itself, apart from a factor and a term that
    no action affects. Unlike the cost, the changes stay small in a jam, so a critic can learn them.

    `delay_rate` is the seconds that a light's travellers lose each second. `standing` is ignored.
    """
    return -delay_rate / 5.0


def queue(delay_rate: float, standing: int) -> float:
    """Return a reward that falls with `standing`, the number of travellers who stand still.

    The fall is logarithmic. `delay_rate` is ignored.
    """
    return -2.0 * math.log1p(standing / 10.0)


DELAY_CHANGE = "delay_change"
REWARDS: dict[str, Callable[[float, int], float]] = {
    "delay": delay,
    "log_delay": log_delay,
    "queue": queue,
    DELAY_CHANGE: linear_delay,
}
