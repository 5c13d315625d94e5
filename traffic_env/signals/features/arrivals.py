"""One row of features for each phase of each light. A row means the same at any junction."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.features.sensors import STANDING_MPS, Readings, Sighting
from traffic_env.signals.observations import ALLOWED, EXISTS, FEATURES, HIGH, KINDS
from traffic_env.signals.signal_state import Board, LightState, members

_WIDTH = len(FEATURES)
_CURRENT, _AGE, _SWITCH, _RED_WAIT, _WALKERS, _EXIT_QUEUE, _ALL_QUEUED, _ALL_MOVING, _STUCK = range(
    2, 11
)
_FIRST_VIEW = 11
_QUEUED, _DUE_4S, _DUE_8S, _DUE_16S, _MOVING, _SPEED, _OUTSIDE, _HELD, _EXIT_FULL = range(
    len(KINDS)
)
_LAYOUT = (_WIDTH, _FIRST_VIEW, len(KINDS))
_CRAWL_MPS = 3.0


def served(seen: list[Sighting], light: LightState) -> Iterator[tuple[Sighting, int]]:
    """Each vehicle, with the phases that let it go and everyone ahead of it in its lane."""
    green_in = light.green_in
    lanes: dict[int, tuple[float, int, int]] = {}
    for sighting in sorted(seen):
        distance_m, link, lane = sighting[:3]
        last_m, ahead, up_to_last = lanes.get(lane) or (distance_m, -1, -1)
        if distance_m > last_m:
            ahead = up_to_last
        lanes[lane] = (distance_m, ahead, up_to_last & green_in[link])
        yield sighting, ahead & green_in[link]


def features(readings: Readings, board: Board, now_ms: int) -> Array:
    """All of `FEATURES`, by light and phase.

    Most counts are 0, so adding up the others one by one is quicker than NumPy on whole arrays.
    """
    size = board.phases * _WIDTH
    counts = np.zeros(len(board.lights) * size, np.float32)
    cells: Any = counts.data
    fixed = []
    for number, light in enumerate(board.lights):
        own = cells[number * size : (number + 1) * size]
        seen, stuck = readings.seen[number], readings.stuck[number]
        queued, moving = _count(own, seen, light, number, readings.exit_full) if seen else (0, 0)
        age = (now_ms - light.green_from_ms) / 10_000 if now_ms > light.green_from_ms else 0.0
        for row in range(0, light.phases * _WIDTH, _WIDTH):
            own[row + _AGE] = age
            if seen or stuck:
                own[row + _ALL_QUEUED], own[row + _ALL_MOVING] = queued, moving
                own[row + _STUCK] = stuck
        for link, wait_ms in light.red_wait_ms.items():
            for cell in _cells(light.green_in[link], _RED_WAIT):
                own[cell] = max(own[cell], wait_ms / 30_000)
        switch_ms = light.switch_ms[light.current]
        fixed.append(_fixed(board.phases, light.current, light.allowed, *switch_ms))
    for by_link, column, weight in (
        (readings.walkers, _WALKERS, 1),
        (readings.exit_queue, _EXIT_QUEUE, 0.25),
    ):
        for (number, link), count in by_link.items():
            for cell in _cells(board.lights[number].green_in[link], column):
                cells[number * size + cell] += weight * count
    counts += 1  # log1p is several times slower.
    np.log(counts, out=counts)
    np.minimum(counts, HIGH, out=counts)
    counts += np.frombuffer(b"".join(fixed), np.float32)
    return counts.reshape(-1, board.phases, _WIDTH)


def _count(
    own: Any,
    seen: list[Sighting],
    light: LightState,
    number: int,
    exit_full: dict[tuple[int, int], float],
) -> tuple[float, float]:
    """Add each vehicle to the views that hold it. Returns how many are queued and moving."""
    queued = moving = 0.0
    yields_in, current, phases = light.yields_in, light.current, light.phases
    for (distance_m, link, _, speed, held, outside), going in served(seen, light):
        views = views_holding(going, yields_in[link], current, phases, _LAYOUT)
        if held or outside:
            for view in views:
                own[view + _HELD] += held
                own[view + _OUTSIDE] += outside
            continue
        if speed < STANDING_MPS:
            queued += 1
            for view in views:
                own[view + _QUEUED] += 1.0
        else:
            moving += 1
            due_s = distance_m / (speed if speed > _CRAWL_MPS else _CRAWL_MPS)
            kinds = range(_DUE_4S + (due_s > 4) + (due_s > 8) + (due_s > 16), _MOVING + 1)
            for view in views:
                own[view + _SPEED] += speed / 10
                for kind in kinds:
                    own[view + kind] += 1.0
        if exit_full and (full := exit_full.get((number, link))):
            for view in views:
                own[view + _EXIT_FULL] += full**2
    return queued, moving


@functools.lru_cache(maxsize=2**14)
def _cells(phases: int, column: int) -> tuple[int, ...]:
    return tuple(phase * _WIDTH + column for phase in members(phases))


@functools.lru_cache(maxsize=2**14)
def views_holding(
    going: int, yielding: int, current: int, phases: int, layout: tuple[int, int, int]
) -> tuple[int, ...]:
    """Where each view starts that counts a vehicle which the phases `going` serve.

    `layout` is a row's width, its first view's column, and the columns of a view.
    """
    width, first, kinds = layout
    goes_now = going >> current & 1
    by_view = (
        going,
        going & yielding,
        going * (not goes_now),
        ((1 << phases) - 1 - going) * goes_now,
    )
    return tuple(
        phase * width + first + index * kinds
        for index, holding in enumerate(by_view)
        for phase in members(holding)
    )


@functools.lru_cache(maxsize=2**14)
def _fixed(rows: int, current: int, allowed: int, *switch_ms: int) -> bytes:
    """A light's columns that do not depend on the traffic."""
    fixed = np.zeros((rows, _WIDTH), np.float32)
    for phase, ms in enumerate(switch_ms):
        fixed[phase, [EXISTS, ALLOWED, _CURRENT]] = (1, allowed >> phase & 1, phase == current)
        fixed[phase, _SWITCH] = math.log1p(ms / 3000)
    return fixed.tobytes()
