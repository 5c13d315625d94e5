"""This module finds the lanes whose first vehicle does not move even during green."""

from collections.abc import Iterable
from dataclasses import dataclass

from traffic_env.signals.sensors import STANDING_MPS, Detection
from traffic_env.signals.signal_state import LightState

_STALL_MS, _YIELDING_STALL_MS = 8_000, 30_000
"""A lane counts as blocked once its first vehicle has stood through this much green."""
_PAUSE_FACTOR = 4
_SAME_PLACE_M = 1.0


@dataclass(slots=True)
class _Stall:
    """A _Stall tracks a lane's first vehicle for as long as it stands in one place.

    It holds the vehicle's distance, the green time that it has left unused, the phases that did not
    move it, and when to try its lane again.
    """

    distance_m: float
    green_ms: int = 0
    phases: int = 0
    """The bitmask of the phases that would not move the vehicle."""
    retry_ms: int = 0
    """The time from which the lane's vehicles count again."""


class BlockedLanes:
    """BlockedLanes remembers, for one light in one episode, the lanes that a green did not move.

    A blockage may clear undetected during red. So a lane is tried again after a pause, which grows
    with the green that the lane has wasted.
    """

    def __init__(self) -> None:
        self._stalls: dict[int, _Stall] = {}

    def update(
        self, farthest_first: Iterable[Detection], light: LightState, now_ms: int, decision_ms: int
    ) -> dict[int, int]:
        """Return each blocked lane with the bitmask of the phases that do not move it.

        Call this once for each decision, with the vehicles that the light detects.
        """
        earlier, stalls, blocked = self._stalls, {}, {}
        green_ms = min(decision_ms, now_ms - light.green_from_ms)
        leaders = {each[2]: each for each in farthest_first}
        for distance_m, link, lane, speed, held, _, _, _ in leaders.values():
            if speed >= STANDING_MPS or held:
                continue
            stall = earlier.get(lane)
            if stall is None or abs(stall.distance_m - distance_m) > _SAME_PLACE_M:
                stall = _Stall(distance_m)
            elif green_ms > 0 and light.green_in[link] >> light.current & 1:
                must_yield = light.yields_in[link] >> light.current & 1
                stall.green_ms += green_ms
                if stall.green_ms >= (_YIELDING_STALL_MS if must_yield else _STALL_MS):
                    stall.phases |= light.yields_in[link] if must_yield else light.green_in[link]
                    stall.retry_ms = now_ms + _PAUSE_FACTOR * stall.green_ms
            stalls[lane] = stall
            if now_ms < stall.retry_ms:
                blocked[lane] = stall.phases
        self._stalls = stalls
        return blocked
