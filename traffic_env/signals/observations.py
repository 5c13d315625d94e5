"""This module names the columns of each observation, in order.

An observation has one row for each phase of a light, and a row means the same at any junction.
`OBSERVATIONS` maps each value of `scenario.observation` to its column names. The package `features`
computes the values.
"""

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
MAX_FEATURE = 10.0
"""The upper bound of every feature."""

OBSERVATIONS: dict[str, tuple[str, ...]] = {
    "arrivals": FEATURES,
    "flow": (*FEATURES, *FLOW_FEATURES),
    "discharge": DISCHARGE_FEATURES,
    "queues": (*FEATURES[:11], "served_queued", "served_moving", "served_outside"),
}
