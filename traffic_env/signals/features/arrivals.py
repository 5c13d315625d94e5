"""This module computes the `arrivals` features: one row of vehicle counts for each phase."""

import functools
import math
from typing import Any

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.observations import ALLOWED, EXISTS, FEATURES, MAX_FEATURE, VEHICLE_COUNTS
from traffic_env.signals.sensors import STANDING_MPS, Detection, Readings, serving_phases
from traffic_env.signals.signal_state import LightState, SignalState, bit_indices

_WIDTH = len(FEATURES)
_CURRENT, _AGE, _SWITCH, _RED_WAIT, _PEDESTRIANS, _EXIT_QUEUE, _ALL_QUEUED, _ALL_MOVING, _STUCK = (
    range(2, 11)
)
_FIRST_GROUP = 11
_QUEUED, _DUE_4S, _DUE_8S, _DUE_16S, _MOVING, _SPEED, _OUTSIDE, _HELD, _EXIT_FULL = range(
    len(VEHICLE_COUNTS)
)
_LAYOUT = (_WIDTH, _FIRST_GROUP, len(VEHICLE_COUNTS))
_CRAWL_MPS = 3.0


def arrival_features(readings: Readings, signals: SignalState, now_ms: int) -> Array:
    """Return the `arrivals` observation as an array by light, phase and feature.

    `FEATURES` names the columns: mostly counts of queued and approaching vehicles, on a log scale.

    Most counts are 0, so adding up the others one by one is quicker than NumPy on whole arrays.
    """
    size = signals.max_phases * _WIDTH
    counts = np.zeros(len(signals.lights) * size, np.float32)
    cells: Any = counts.data
    fixed = []
    for number, light in enumerate(signals.lights):
        rows = cells[number * size : (number + 1) * size]
        seen, stuck = readings.detections[number], readings.stuck[number]
        queued, moving = _count(rows, seen, light, number, readings.exit_full) if seen else (0, 0)
        age = (now_ms - light.green_from_ms) / 10_000 if now_ms > light.green_from_ms else 0.0
        for row in range(0, light.num_phases * _WIDTH, _WIDTH):
            rows[row + _AGE] = age
            if seen or stuck:
                rows[row + _ALL_QUEUED], rows[row + _ALL_MOVING] = queued, moving
                rows[row + _STUCK] = stuck
        for link, wait_ms in light.red_wait_ms.items():
            for cell in _cells(light.green_in[link], _RED_WAIT):
                rows[cell] = max(rows[cell], wait_ms / 30_000)
        switch_ms = light.switch_ms[light.current]
        fixed.append(_signal_columns(signals.max_phases, light.current, light.allowed, *switch_ms))
    for by_link, column, weight in (
        (readings.pedestrians, _PEDESTRIANS, 1),
        (readings.exit_queue, _EXIT_QUEUE, 0.25),
    ):
        for (number, link), count in by_link.items():
            for cell in _cells(signals.lights[number].green_in[link], column):
                cells[number * size + cell] += weight * count
    counts += 1  # log1p is several times slower.
    np.log(counts, out=counts)
    np.minimum(counts, MAX_FEATURE, out=counts)
    counts += np.frombuffer(b"".join(fixed), np.float32)
    return counts.reshape(-1, signals.max_phases, _WIDTH)


def _count(
    rows: Any,
    seen: list[Detection],
    light: LightState,
    number: int,
    exit_full: dict[tuple[int, int], float],
) -> tuple[float, float]:
    """Add one light's detected vehicles to its feature rows, and return (queued, moving) totals.

    `rows` is flat, with a row for each phase. A vehicle counts in the columns for the phases that
    would serve it, make it yield, start it or stop it. `number` is the light's index.

    `seen` holds the detected vehicles. `exit_full` holds, by light and link, the fraction of the
    road beyond that standing vehicles fill.
    """
    queued = moving = 0.0
    yields_in, current, phases = light.yields_in, light.current, light.num_phases
    for detection, serving in serving_phases(seen, light):
        distance_m, link, _, speed, held, outside, weight, _ = detection
        groups = group_offsets(serving, yields_in[link], current, phases, _LAYOUT)
        if held or outside:
            for group in groups:
                rows[group + _HELD] += weight * held
                rows[group + _OUTSIDE] += weight * outside
            continue
        if speed < STANDING_MPS:
            queued += weight
            for group in groups:
                rows[group + _QUEUED] += weight
        else:
            moving += weight
            due_s = distance_m / (speed if speed > _CRAWL_MPS else _CRAWL_MPS)
            kinds = range(_DUE_4S + (due_s > 4) + (due_s > 8) + (due_s > 16), _MOVING + 1)
            for group in groups:
                rows[group + _SPEED] += weight * speed / 10
                for kind in kinds:
                    rows[group + kind] += weight
        if exit_full and (full := exit_full.get((number, link))):
            for group in groups:
                rows[group + _EXIT_FULL] += weight * full**2
    return queued, moving


@functools.lru_cache(maxsize=2**14)
def _cells(phases: int, column: int) -> tuple[int, ...]:
    return tuple(phase * _WIDTH + column for phase in bit_indices(phases))


@functools.lru_cache(maxsize=2**14)
def group_offsets(
    serving: int, yielding: int, current: int, phases: int, layout: tuple[int, int, int]
) -> tuple[int, ...]:
    """Return the offset of each group of columns that counts a vehicle, in a light's flat rows.

    Each of the `phases` rows has four groups, for the vehicles that its phase serves, makes yield,
    starts and stops. The last two compare it with the phase `current`. `serving` and `yielding` are
    the bitmasks of the phases that let the vehicle go and that make it yield. `layout` holds a
    row's width, the first group's column, and a group's width.
    """
    width, first, kinds = layout
    is_served = serving >> current & 1
    by_group = (
        serving,
        serving & yielding,
        serving * (not is_served),
        ((1 << phases) - 1 - serving) * is_served,
    )
    return tuple(
        phase * width + first + index * kinds
        for index, counted_in in enumerate(by_group)
        for phase in bit_indices(counted_in)
    )


@functools.lru_cache(maxsize=2**14)
def _signal_columns(num_rows: int, current: int, allowed: int, *switch_ms: int) -> bytes:
    """Return a light's float32 feature rows as bytes, with only the signal columns filled in.

    These say whether each phase exists, is allowed and is current, and how long a switch to it
    takes. `allowed` is a bitmask of phases.

    `current` is the current phase's index, and `switch_ms` holds the switch time to each phase.
    Further rows, up to `num_rows`, are zeros.
    """
    fixed = np.zeros((num_rows, _WIDTH), np.float32)
    for phase, ms in enumerate(switch_ms):
        fixed[phase, [EXISTS, ALLOWED, _CURRENT]] = (1, allowed >> phase & 1, phase == current)
        fixed[phase, _SWITCH] = math.log1p(ms / 3000)
    return fixed.tobytes()
