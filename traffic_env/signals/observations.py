"""One row of features for each phase of each light. A row means the same at any junction."""

from typing import NamedTuple

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.board import Board
from traffic_env.signals.sensors import STANDING_MPS, Readings

# Ways to count a vehicle.
_KINDS = (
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
_VIEWS = ("served", "yielding", "started", "stopped")

FEATURES = (
    *("exists", "allowed", "current", "green_age", "switch_time", "red_wait"),
    *("walkers", "exit_queue", "all_queued", "all_moving", "stuck"),
    *(f"{view}_{kind}" for view in _VIEWS for kind in _KINDS),
)
EXISTS, ALLOWED = 0, 1
"""The two columns that every observation starts with."""
HIGH = 10.0

OBSERVATIONS: dict[str, tuple[str, ...]] = {
    "arrivals": FEATURES,
    "queues": (*FEATURES[:11], "served_queued", "served_moving", "served_outside"),
}

_DUE_S = np.array([4.0, 8.0, 16.0])
_CRAWL_MPS = 3.0


class Service(NamedTuple):
    """For each vehicle that the sensors see, and each phase of its light."""

    light: Array
    served: Array
    yielding: Array


def service(readings: Readings, board: Board) -> Service:
    light, link = np.divmod(readings.link, board.rights.shape[2])
    rights = board.rights[light, :, link]
    distance_m = readings.distance_m[:, None]
    first_red_m = np.full((readings.lane.max(initial=0) + 1, rights.shape[1]), np.inf)
    np.minimum.at(first_red_m, readings.lane, np.where(rights > 0, np.inf, distance_m))
    served = (rights > 0) & (distance_m <= first_red_m[readings.lane])
    return Service(light, served, served & (rights == 1))


def sum_by_light(light: Array, values: Array, lights: int) -> Array:
    totals = np.zeros((lights, *values.shape[1:]), np.float32)
    if len(light):
        order = np.argsort(light, kind="stable")
        starts = np.flatnonzero(np.diff(light[order], prepend=-1))
        totals[light[order[starts]]] = np.add.reduceat(values[order], starts)
    return totals


def features(readings: Readings, board: Board, now_ms: int) -> Array:
    """All of `FEATURES`, by light and phase."""
    lights, phases = board.exists.shape
    light, served, yielding = service(readings, board)
    now = served[np.arange(len(light)), board.current[light]][:, None]
    views = np.stack([served, yielding, served & ~now, now & ~served], axis=2)
    kinds = _kinds(readings)
    counts = sum_by_light(light, views[..., None] * kinds[:, None, None, :], lights)

    rows = np.empty((lights, phases, len(FEATURES)), np.float32)
    rows[..., 0] = 1.0
    rows[..., 1] = board.allowed
    rows[..., 2] = np.arange(phases) == board.current[:, None]
    rows[..., 3] = np.maximum(0, now_ms - board.green_from_ms)[:, None] / 10_000
    rows[..., 4] = board.switch_ms[np.arange(lights), board.current] / 3000
    rows[..., 5] = (board.serves * board.red_wait_ms[:, None, :]).max(axis=2) / 30_000
    rows[..., 6:8] = board.serves @ np.stack([readings.walkers, readings.exit_queue / 4], axis=2)
    rows[..., 8] = np.bincount(light, kinds[:, 0], lights)[:, None]
    rows[..., 9] = np.bincount(light, kinds[:, 4], lights)[:, None]
    rows[..., 10] = readings.stuck[:, None]
    rows[..., 11:] = counts.reshape(lights, phases, -1)
    rows[..., 3:] = np.minimum(np.log1p(rows[..., 3:]), HIGH)
    rows *= board.exists[..., None]
    return rows


def _kinds(readings: Readings) -> Array:
    speed = readings.speed_mps
    free = ~(readings.held | readings.outside)
    moving = free & (speed >= STANDING_MPS)
    due_s = readings.distance_m / np.maximum(speed, _CRAWL_MPS)
    kinds = np.empty((len(speed), len(_KINDS)), np.float32)
    kinds[:, 0] = free & ~moving
    kinds[:, 1:4] = moving[:, None] & (due_s[:, None] <= _DUE_S)
    kinds[:, 4] = moving
    kinds[:, 5] = moving * speed / 10
    kinds[:, 6] = readings.outside
    kinds[:, 7] = readings.held
    kinds[:, 8] = free * readings.exit_full.ravel()[readings.link] ** 2
    return kinds
