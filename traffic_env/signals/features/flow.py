"""This module computes the features that the `flow` observation adds for congested networks.

Once every approach has a queue, counting vehicles says little. A phase's value then depends on how
many lanes it can keep flowing, and on whether their vehicles have anywhere to go.
"""

import math
from typing import Any

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.features.arrivals import group_offsets
from traffic_env.signals.observations import FLOW_FEATURES, LANE_COUNTS, MAX_FEATURE
from traffic_env.signals.sensors import NEAR_M, STANDING_MPS, Readings, serving_phases
from traffic_env.signals.signal_state import LightState, SignalState

_WIDTH = len(FLOW_FEATURES)
_NEXT_IN_ORDER, _PLANNED, _OVERDUE, _LOSING, _FIRST_GROUP = range(5)
_NEAR, _LANES, _FLOWING, _STALLED, _EXIT_FULL, _ONWARD_FULL, _ONWARD_GREEN = range(len(LANE_COUNTS))
_LAYOUT = (_WIDTH, _FIRST_GROUP, len(LANE_COUNTS))
_START_UP_MS = 3000
"""A queue's first vehicle counts as stalled if it still stands this long into its green."""


def flow_features(readings: Readings, signals: SignalState, now_ms: int) -> Array:
    """Return the features that the `flow` observation adds, by light, phase and feature.

    `FLOW_FEATURES` names the columns, such as the lanes that a phase keeps flowing and how full
    their exits are.
    """
    size = signals.max_phases * _WIDTH
    counts = np.zeros(len(signals.lights) * size, np.float32)
    cells: Any = counts.data
    for number, light in enumerate(signals.lights):
        rows = cells[number * size : (number + 1) * size]
        planned_s, green_ms = light.planned_s, max(0, now_ms - light.green_from_ms)
        overdue = green_ms / 1000 / planned_s[light.current]
        for phase in range(light.num_phases):
            row = phase * _WIDTH
            rows[row + _PLANNED], rows[row + _OVERDUE] = planned_s[phase] / 20, overdue
            rows[row + _LOSING] = readings.delay_rate[number] / 5
        rows[light.next_in_order * _WIDTH + _NEXT_IN_ORDER] = 1.0
        if readings.detections[number]:
            _count_lanes(rows, readings, light, number, green_ms > _START_UP_MS)
    counts += 1
    np.log(counts, out=counts)
    return np.minimum(counts, MAX_FEATURE, out=counts).reshape(-1, signals.max_phases, _WIDTH)


def _count_lanes(
    rows: Any, readings: Readings, light: LightState, number: int, is_past_start_up: bool
) -> None:
    """Add the vehicles and lanes near light `number`'s stop lines to its feature rows, `rows`.

    A lane counts as flowing or stalled by its first vehicle. It can be stalled only if
    `is_past_start_up`, which says that the green has lasted long enough for a queue to move.
    """
    near = [detection for detection in readings.detections[number] if detection[0] < NEAR_M]
    current, lanes = light.current, set()
    for (distance_m, link, lane, speed, held, _, weight, _), serving in serving_phases(near, light):
        if held:
            continue
        groups = group_offsets(serving, light.yields_in[link], current, light.num_phases, _LAYOUT)
        for group in groups:
            rows[group + _NEAR] += weight * (1 - distance_m / NEAR_M)
        if lane in lanes:
            continue
        lanes.add(lane)
        moves = speed >= STANDING_MPS
        is_stalled = is_past_start_up and not moves and bool(serving >> current & 1)
        exit_full = readings.exit_full.get((number, link), 0.0)
        next_full, next_green = readings.downstream.get((number, link), (0.0, 0.0))
        for group in groups:
            rows[group + _LANES] += 1.0
            rows[group + _FLOWING] += math.sqrt(speed / 10) if moves else 0.0
            rows[group + _STALLED] += is_stalled
            rows[group + _EXIT_FULL] += exit_full
            rows[group + _ONWARD_FULL] += next_full
            rows[group + _ONWARD_GREEN] += next_green
