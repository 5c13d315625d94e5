"""This module names the columns of each observation, in order.

An observation has one row for each phase of a light, and a row means the same at any junction.
`OBSERVATIONS` maps each value of `scenario.observation` to its column names. The package `features`
computes the values.
"""

from collections.abc import Iterable
from typing import Any

from traffic_env.signals.plugins import Target, is_plugin

__all__ = ["ALLOWED", "CURRENT", "EXISTS", "FEATURES", "OBSERVATIONS"]

# The vehicle counts that each group has.
VEHICLE_COUNTS = (
    "queued",
    "due_4s",
    "due_8s",
    "due_16s",
    "moving",
    "speed",
    "outside",
    "held",
    "exit_full",
)
# The groups of vehicles that a phase's row counts. "served" are those that the phase lets go, with
# no one at a red signal ahead in their lane. "yielding" are the served ones that must yield.
# "started" and "stopped" are those that a switch from the current phase would start or stop.
_GROUPS = ("served", "yielding", "started", "stopped")

FEATURES = (
    *("exists", "allowed", "current", "green_age", "switch_time", "red_wait"),
    *("walkers", "exit_queue", "all_queued", "all_moving", "stuck"),
    *(f"{group}_{kind}" for group in _GROUPS for kind in VEHICLE_COUNTS),
)
# What `flow` adds to each group: the vehicles near the stop line, and the lanes that they lead.
LANE_COUNTS = (
    "near",
    "lanes",
    "lanes_flowing",
    "lanes_stalled",
    "lanes_exit_full",
    "lanes_onward_full",
    "lanes_onward_green",
)
FLOW_FEATURES = (
    *("next_in_order", "planned_green", "overdue", "losing"),
    *(f"{group}_{kind}" for group in _GROUPS for kind in LANE_COUNTS),
)
DISCHARGE_FEATURES = (
    *("exists", "allowed", "current", "next_in_order", "switch_time", "planned_green"),
    *("red_wait", "walkers", "current_age", "current_queued", "current_stuck"),
    *("soon", "later", "queued", "speed", "outside", "held", "stopped"),
    *("yielding", "stalled", "slowed", "exit_full", "onward_full", "onward_green"),
    "phase_id",
)
PHASE_IDS = 2**20
"""A phase's id is an integer below this bound. The column `phase_id` holds id / PHASE_IDS."""
EXISTS, ALLOWED, CURRENT = 0, 1, 2
"""The indices of the three columns that every observation starts with."""
FIRST_OWN = 3
"""The index at which a user's own features stand, before the remaining built-in ones."""
_OWN = "own_"
MAX_FEATURE = 10.0
"""The upper bound of every built-in feature."""

OBSERVATIONS: dict[str, tuple[str, ...]] = {
    "arrivals": FEATURES,
    "flow": (*FEATURES, *FLOW_FEATURES),
    "discharge": DISCHARGE_FEATURES,
    "queues": (*FEATURES[:11], "served_queued", "served_moving", "served_outside"),
}


def split_observation(observation: Any) -> tuple[str | None, Target | None]:
    """Return the built-in set and the plug-in that an observation consists of, or None for either.

    An observation is `SET`, `module:name` or `SET+module:name`. In Python it may also be the
    plug-in itself, or a pair of a set and a plug-in.
    """
    if isinstance(observation, tuple):
        return observation
    if not is_plugin(observation):
        return observation, None
    if callable(observation):
        return None, observation
    base, _, target = observation.rpartition("+")
    return base or None, target


def with_own_features(base: str | None, own: Iterable[object]) -> tuple[str, ...]:
    """Return the names of the columns of a built-in set, or of none, with a user's features.

    Those get the prefix `own_`, so that none is mistaken for a built-in feature.
    """
    names = OBSERVATIONS[base] if base else FEATURES[:FIRST_OWN]
    return (*names[:FIRST_OWN], *(f"{_OWN}{name}" for name in own), *names[FIRST_OWN:])


def count_own_features(names: Iterable[str]) -> int:
    """Return how many of these columns hold a user's features."""
    return sum(name.startswith(_OWN) for name in names)


def numbered_features(observation: str, own: int) -> tuple[str, ...]:
    """Return an observation's columns, with numbers for the names of its `own` user's features."""
    return with_own_features(split_observation(observation)[0], range(own))


def feature_names(observation: str, width: int) -> tuple[str, ...]:
    """Return the names of an observation's `width` columns, without running its plug-in."""
    return numbered_features(observation, width - len(numbered_features(observation, 0)))
