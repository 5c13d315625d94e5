"""This module compares the time that vehicles lose at each traffic light under two controllers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

_NOTICEABLE_FRACTION, _NOTICEABLE_S = 0.1, 60.0


class LightChange(NamedTuple):
    """A LightChange compares one traffic light under today's control and under another controller.

    `before_s` and `after_s` are the time that all vehicles together lose on their way to the light
    under each, as a mean over the recorded episodes.
    """

    id: str
    before_s: float
    after_s: float
    is_worse: bool
    """Whether more was lost in every recorded episode, and over a tenth and a minute on average."""


def light_changes(roads: Mapping[str, Any], before: str, after: str) -> list[LightChange]:
    """Return how each light fares under the controller `after` against `before`, the worst first.

    `roads` is the content of `roads.json`. The list is empty unless that has both controllers'
    losses by light. A light at which no time was lost under either is left out.
    """
    lost = roads.get("light_lost_s", {})
    if not (before in lost and after in lost):
        return []
    changes = []
    for light in lost[before]:
        old, new = np.array(lost[before][light]), np.array(lost[after][light])
        if not (old.any() or new.any()):
            continue
        is_noticeable = (new - old).mean() > max(_NOTICEABLE_FRACTION * old.mean(), _NOTICEABLE_S)
        is_worse = bool(is_noticeable and (new > old).all())
        changes.append(LightChange(light, float(old.mean()), float(new.mean()), is_worse))
    return sorted(changes, key=lambda each: (not each.is_worse, each.before_s - each.after_s))
