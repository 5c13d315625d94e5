"""The names and the order of the features that describe a phase."""

# Ways to count a vehicle.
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
# Which vehicles a phase counts: those it lets go, with no one at a red signal ahead in their lane;
# of these, those that must yield; and those it would start or stop, compared with the
# current phase.
_GROUPS = ("served", "yielding", "started", "stopped")

FEATURES = (
    *("exists", "allowed", "current", "green_age", "switch_time", "red_wait"),
    *("walkers", "exit_queue", "all_queued", "all_moving", "stuck"),
    *(f"{group}_{kind}" for group in _GROUPS for kind in VEHICLE_COUNTS),
)
# Ways to count the vehicles near the line, and the lanes that they head.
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
EXISTS, ALLOWED, CURRENT = 0, 1, 2
"""The columns that every observation starts with."""
MAX_FEATURE = 10.0

OBSERVATIONS: dict[str, tuple[str, ...]] = {
    "arrivals": FEATURES,
    "flow": (*FEATURES, *FLOW_FEATURES),
    "queues": (*FEATURES[:11], "served_queued", "served_moving", "served_outside"),
}
