"""The further features that congestion needs.

Once every approach has a queue, counting vehicles says little. What a phase is worth then depends
on how many lanes it can keep flowing, and on whether their vehicles have anywhere to go.
"""

import math
from typing import Any

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.features.arrivals import served, views_holding
from traffic_env.signals.features.sensors import NEAR_M, STANDING_MPS, Readings
from traffic_env.signals.observations import FLOW, FLOW_KINDS, HIGH
from traffic_env.signals.signal_state import Board, LightState

_WIDTH = len(FLOW)
_NEXT_IN_ORDER, _PLANNED, _OVERDUE, _LOSING, _FIRST_VIEW = range(5)
_NEAR, _LANES, _FLOWING, _STALLED, _EXIT_FULL, _ONWARD_FULL, _ONWARD_GREEN = range(len(FLOW_KINDS))
_LAYOUT = (_WIDTH, _FIRST_VIEW, len(FLOW_KINDS))
_START_UP_MS = 3000
"""A queue's first vehicle that still stands so far into its green is held up by something."""


def flow_features(readings: Readings, board: Board, now_ms: int) -> Array:
    """All of `FLOW`, by light and phase."""
    size = board.phases * _WIDTH
    counts = np.zeros(len(board.lights) * size, np.float32)
    cells: Any = counts.data
    for number, light in enumerate(board.lights):
        own = cells[number * size : (number + 1) * size]
        planned_s, green_ms = light.planned_s, max(0, now_ms - light.green_from_ms)
        overdue = green_ms / 1000 / planned_s[light.current]
        for phase in range(light.phases):
            row = phase * _WIDTH
            own[row + _PLANNED], own[row + _OVERDUE] = planned_s[phase] / 20, overdue
            own[row + _LOSING] = readings.losing[number] / 5
        own[light.next_in_order * _WIDTH + _NEXT_IN_ORDER] = 1.0
        if readings.seen[number]:
            _count_lanes(own, readings, light, number, green_ms > _START_UP_MS)
    counts += 1
    np.log(counts, out=counts)
    return np.minimum(counts, HIGH, out=counts).reshape(-1, board.phases, _WIDTH)


def _count_lanes(
    own: Any, readings: Readings, light: LightState, number: int, is_under_way: bool
) -> None:
    """A lane counts through its first vehicle, if that is near the line."""
    near = [sighting for sighting in readings.seen[number] if sighting[0] < NEAR_M]
    current, lanes = light.current, set()
    for (distance_m, link, lane, speed, held, _), going in served(near, light):
        if held:
            continue
        views = views_holding(going, light.yields_in[link], current, light.phases, _LAYOUT)
        for view in views:
            own[view + _NEAR] += 1 - distance_m / NEAR_M
        if lane in lanes:
            continue
        lanes.add(lane)
        moves = speed >= STANDING_MPS
        is_stalled = is_under_way and not moves and bool(going >> current & 1)
        exit_full = readings.exit_full.get((number, link), 0.0)
        onward_full, onward_green = readings.onward.get((number, link), (0.0, 0.0))
        for view in views:
            own[view + _LANES] += 1.0
            own[view + _FLOWING] += math.sqrt(speed / 10) if moves else 0.0
            own[view + _STALLED] += is_stalled
            own[view + _EXIT_FULL] += exit_full
            own[view + _ONWARD_FULL] += onward_full
            own[view + _ONWARD_GREEN] += onward_green
