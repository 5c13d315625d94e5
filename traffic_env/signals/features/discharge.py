"""This module computes the `discharge` observation: how much traffic each phase would let go.

It estimates when each vehicle would cross the stop line under a green, and weighs the vehicle by
how soon that is. So a queue that a green clears at full flow outweighs as many scattered vehicles.
"""

import functools
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.features.blocked_lanes import BlockedLanes
from traffic_env.signals.network import Light
from traffic_env.signals.observations import DISCHARGE_FEATURES, MAX_FEATURE, PHASE_IDS
from traffic_env.signals.sensors import STANDING_MPS, Readings
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.signal_state import LightState, SignalState, bit_indices

_WIDTH = len(DISCHARGE_FEATURES)
_RED_WAIT, _WALKERS, _AGE, _ALL_QUEUED, _STUCK = range(6, 11)
_SOON, _LATER, _QUEUED, _SPEED, _OUTSIDE, _HELD, _STOPPED = range(11, 18)
_YIELDING, _STALLED, _SLOWED, _EXIT_FULL, _ONWARD_FULL, _ONWARD_GREEN = range(18, 24)
"""These columns are fractions of the weight of a phase's vehicles."""

_HEADWAY_S = 2.0
_SLOWEST_MPS = 7.0
"""A vehicle is expected to approach a green at this speed at least."""
_SOON_S, _LATER_S = 4.0, 16.0
"""A vehicle's two weights fall by a factor of e for each such time until it would cross."""
_FULL_WEIGHT = 4.0
"""The weight of a vehicle at the stop line. Above 1, a lone vehicle still shows in `log1p`."""
_START_UP_MS = 3000
_FLOWING_MPS = 5.0
_MEMORY_MS = 32_000
"""How slowly a lane moved under a phase is averaged over about this much of the phase's green."""


def phase_ids(light: Light, settings: SignalSettings) -> tuple[int, ...]:
    """Return an id for each of a light's phases, by which a policy can recognise that phase.

    It is a hash of the phase's signals and of the light's incoming lanes. The lanes' lengths are
    included, because unrelated networks often use the same names.
    """
    lanes = [(each.segments[0].lane, round(each.segments[0].length_m)) for each in light.approaches]
    keys = (repr((light.id, lanes, green)).encode() for green in light.timings(settings).greens)
    return tuple(1 + zlib.crc32(key) % (PHASE_IDS - 1) for key in keys)


class DischargeFeatures:
    """DischargeFeatures computes the `discharge` observation at each decision of one episode.

    It remembers which lanes are blocked, and how slowly each lane has moved under each phase.
    """

    def __init__(self, ids: Sequence[tuple[int, ...]]) -> None:
        """Set up the features for a new episode. `ids` holds each light's `phase_ids`."""
        self._ids = ids
        self._blocked = [BlockedLanes() for _ in ids]
        self._slowness: list[dict[int, list[float]]] = [{} for _ in ids]
        """This holds how slowly each lane moved under each phase: 0 if flowing, 1 if standing."""
        self._signal_columns = functools.cache(_signal_columns)

    def __call__(self, readings: Readings, signals: SignalState, now_ms: int) -> Array:
        """Return the observation by light, phase and feature, as `DISCHARGE_FEATURES` names them.

        Most sums are 0, so adding up the others one by one is quicker than NumPy on whole arrays.
        """
        phases = signals.max_phases
        size = phases * _WIDTH
        sums = np.zeros(len(signals.lights) * size, np.float32)
        weights = np.ones(len(signals.lights) * phases, np.float32)
        cells: Any = sums.data
        fixed = []
        for number, light in enumerate(signals.lights):
            first = number * size
            current = first + light.current * _WIDTH
            if now_ms > light.green_from_ms:
                cells[current + _AGE] = (now_ms - light.green_from_ms) / 10_000
            cells[current + _STUCK] = readings.stuck[number]
            for link, wait_ms in light.red_wait_ms.items():
                for phase in bit_indices(light.green_in[link]):
                    cell = first + phase * _WIDTH + _RED_WAIT
                    cells[cell] = max(cells[cell], wait_ms / 30_000)
            if readings.detections[number]:
                rows, totals = cells[first : first + size], weights.data[number * phases :]
                self._add_vehicles(rows, totals, readings, signals, number, now_ms)
            choices = light.current, light.allowed, light.next_in_order
            fixed.append(self._signal_columns(light, self._ids[number], phases, *choices))
        for (number, link), count in readings.pedestrians.items():
            for phase in bit_indices(signals.lights[number].green_in[link]):
                cells[number * size + phase * _WIDTH + _WALKERS] += count
        table = sums.reshape(-1, _WIDTH)
        fractions = table[:, _YIELDING:] / weights[:, None]
        sums += 1  # log1p is several times slower.
        np.log(sums, out=sums)
        table[:, _YIELDING:] = fractions
        sums += np.frombuffer(b"".join(fixed), np.float32)
        return np.minimum(sums, MAX_FEATURE, out=sums).reshape(-1, phases, _WIDTH)

    def _add_vehicles(
        self,
        rows: Any,
        totals: Any,
        readings: Readings,
        signals: SignalState,
        number: int,
        now_ms: int,
    ) -> None:
        """Add each vehicle that light `number` detects to the rows of the phases that serve it.

        `rows` is flat, with a row for each phase. `totals` gets the weight of each phase's
        vehicles, by which the fractions are divided later.
        """
        light, seen = signals.lights[number], sorted(readings.detections[number])
        blocked = self._blocked[number].update(reversed(seen), light, now_ms, signals.decision_ms)
        green_in, yields_in, current = light.green_in, light.yields_in, light.current
        is_past_start_up = now_ms - light.green_from_ms > _START_UP_MS
        exit_full, downstream = readings.exit_full, readings.downstream
        slownesses, switch_ms = self._slowness[number], light.switch_ms[current]
        lanes: dict[int, tuple[int, int, int, float]] = {}
        queued = 0
        for distance_m, link, lane, speed, held, outside, priority, _ in seen:
            if lane in lanes:
                serving, yielding, stalled, due_s = lanes[lane]
            else:
                serving, yielding, stalled, due_s = ~blocked.get(lane, 0), 0, 0, -_HEADWAY_S
                slowness = slownesses.setdefault(lane, [0.0] * light.num_phases)
                if is_past_start_up and green_in[link] >> current & 1 and not (held or outside):
                    change = max(0.0, 1 - speed / _FLOWING_MPS) - slowness[current]
                    slowness[current] += change * min(1.0, signals.decision_ms / _MEMORY_MS)
                    if speed < STANDING_MPS:
                        must_yield = yields_in[link] >> current & 1
                        stalled = yields_in[link] if must_yield else green_in[link]
            serving &= green_in[link]
            yielding |= yields_in[link]
            if held:
                lanes[lane] = serving, yielding, stalled, due_s
                for phase in bit_indices(serving):
                    rows[phase * _WIDTH + _HELD] += priority
                continue
            due_s += _HEADWAY_S
            if not outside:  # Vehicles that wait to enter will follow one another closely.
                free_s = distance_m / (speed if speed > _SLOWEST_MPS else _SLOWEST_MPS)
                due_s = free_s if free_s > due_s else due_s
                queued += speed < STANDING_MPS
            lanes[lane] = serving, yielding, stalled, due_s
            if not serving:
                continue
            soon = 0.0 if outside else priority * _FULL_WEIGHT * math.exp(-due_s / _SOON_S)
            weight = priority * _FULL_WEIGHT * math.exp(-due_s / _LATER_S)
            has_green, slowness = serving >> current & 1, slownesses[lane]
            full = exit_full.get((number, link)) if exit_full else None
            onward = downstream.get((number, link)) if downstream else None
            for phase in bit_indices(serving):
                row = phase * _WIDTH
                totals[phase] += weight
                if has_green:
                    rows[row + _SOON] += soon
                    rows[row + _LATER] += weight
                else:
                    soon_factor, later_factor = _switch_discounts(switch_ms[phase])
                    rows[row + _SOON] += soon * soon_factor
                    rows[row + _LATER] += weight * later_factor
                if speed >= STANDING_MPS:
                    rows[row + _SPEED] += weight * speed / 10
                else:
                    rows[row + (_OUTSIDE if outside else _QUEUED)] += priority
                rows[row + _SLOWED] += weight * slowness[phase]
                if yielding >> phase & 1:
                    rows[row + _YIELDING] += weight
                if stalled >> phase & 1:
                    rows[row + _STALLED] += weight
                if full:
                    rows[row + _EXIT_FULL] += weight * full
                if onward:
                    rows[row + _ONWARD_FULL] += weight * onward[0]
                    rows[row + _ONWARD_GREEN] += weight * onward[1]
            if has_green and speed >= STANDING_MPS:
                for phase in bit_indices((1 << light.num_phases) - 1 - serving):
                    rows[phase * _WIDTH + _STOPPED] += soon * speed / 10
        rows[current * _WIDTH + _ALL_QUEUED] = queued / 10


@functools.lru_cache(maxsize=2**10)
def _switch_discounts(switch_ms: int) -> tuple[float, float]:
    """Return the factors by which waiting for a switch lowers a vehicle's two weights."""
    return math.exp(-switch_ms / 1000 / _SOON_S), math.exp(-switch_ms / 1000 / _LATER_S)


def _signal_columns(
    light: LightState,
    ids: tuple[int, ...],
    num_rows: int,
    current: int,
    allowed: int,
    next_in_order: int,
) -> bytes:
    """Return a light's float32 rows as bytes, with only the first six columns and the last set.

    Those describe the signals and not the traffic. `allowed` is a bitmask of phases. Rows beyond
    the light's phases, up to `num_rows`, are zeros.
    """
    fixed = np.zeros((num_rows, _WIDTH), np.float32)
    for phase, switch_ms in enumerate(light.switch_ms[current]):
        flags = 1, allowed >> phase & 1, phase == current, phase == next_in_order
        times = math.log1p(switch_ms / 3000), math.log1p(light.planned_s[phase] / 20)
        fixed[phase, :_RED_WAIT] = *flags, *times
        fixed[phase, -1] = ids[phase] / PHASE_IDS
    return fixed.tobytes()
