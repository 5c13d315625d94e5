"""This module chooses offsets under which platoons meet as little red as possible."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.retiming.lane_flows import Platoon
from traffic_env.signals.timing.cycle import right_of_way
from traffic_env.signals.timing.transitions import SignalInterval

_ROUNDS = 10
_QUEUE_CLEARS_S = 10.0
"""After a green's start, departures fall to the rate of arrivals over about this time."""
_DISPERSION = 0.15
"""A platoon spreads by this fraction of its travel time."""
_STOP_S = 5.0
"""The cost of a stop, on top of the wait."""


def choose_offsets(
    cycles: Sequence[Sequence[SignalInterval]], platoons: Mapping[Platoon, float], pace: float
) -> list[int]:
    """Return the second at which each light's cycle starts, so that platoons meet little red.

    `cycles` holds each light's signal intervals. `platoons` holds the flow a second of each group
    of vehicles that passes one light and then another. Only lights with equal cycle times are
    coordinated. `pace` is the travel time as a multiple of that at the speed limit.
    """
    seconds = [_by_second(cycle) for cycle in cycles]
    costs: dict[int, dict[int, Array]] = defaultdict(dict)
    """For each two lights, the cost by the number of seconds that the second starts later."""
    for platoon, per_s in platoons.items():
        source, target = platoon.source, platoon.target
        if len(seconds[source]) == len(seconds[target]):
            upstream, downstream = seconds[source], seconds[target]
            cost = per_s * _waits_s(
                upstream[:, platoon.source_link],
                downstream[:, platoon.target_link],
                pace * platoon.travel_s,
            )
            costs[source][target] = costs[source].get(target, 0.0) + cost
            costs[target][source] = costs[target].get(source, 0.0) + np.roll(cost[::-1], 1)
    offsets: dict[int, int] = {}

    def cost_by_offset(light: int) -> Array:
        placed = (
            np.roll(costs[other][light], offsets[other])
            for other in costs[light]
            if other in offsets
        )
        return sum(placed, np.zeros(len(seconds[light])))

    # Place the light with the most to gain first. Then improve each offset, in rounds.
    unplaced = list(range(len(cycles)))
    while unplaced:
        light = max(unplaced, key=lambda each: np.ptp(cost_by_offset(each)))
        offsets[light] = int(cost_by_offset(light).argmin())
        unplaced.remove(light)
    for light in list(offsets) * _ROUNDS:
        offsets[light] = int(cost_by_offset(light).argmin())
    return [offsets[light] for light in range(len(cycles))]


def _by_second(cycle: Sequence[SignalInterval]) -> Array:
    """Return whether each link may go, by second of the cycle and link."""
    ends_ms = np.cumsum([duration_ms for _, duration_ms in cycle])
    going = np.array([[right_of_way(signal) > 0 for signal in state] for state, _ in cycle])
    return going[np.searchsorted(ends_ms, np.arange(500, ends_ms[-1], 1000))]


def _waits_s(upstream: Array, downstream: Array, travel_s: float) -> Array:
    """Return a vehicle's mean wait at the second of two lights, for each offset between them.

    `upstream` and `downstream` say whether the vehicle's link at each light may go, by second of
    the cycle. The result has an entry for each whole second of offset.

    `travel_s` is the travel time from the first light to the second.
    """
    times = np.arange(len(upstream))
    if not (upstream.any() and downstream.any()):
        return np.zeros(len(times))
    ahead = (times[:, None] + times) % len(times)
    green_for_s = np.argmin(upstream[(times[:, None] - times) % len(times)], axis=1)
    departures = upstream * (1 + 2 * np.exp(-green_for_s / _QUEUE_CLEARS_S))
    lateness_s = (times - travel_s) % len(times)
    spread = np.exp(-lateness_s / (1 + _DISPERSION * travel_s))
    arrivals = spread[(times[:, None] - times) % len(times)] @ departures
    wait_s = np.argmax(downstream[ahead], axis=1) + _STOP_S * ~downstream
    return arrivals[ahead] @ wait_s / arrivals.sum()
