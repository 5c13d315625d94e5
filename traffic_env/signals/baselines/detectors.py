"""This module places detectors before a light, and writes SUMO's switching conditions on them."""

from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

from traffic_env.scenario.writing import element
from traffic_env.signals.approaches import Approach

NEVER = "0"
_FIRST_IN_LINE_M = 6.0
_SHORTEST_ZONE_M = 10.0
_SHORTEST_AREA_M = 0.2


def any_of(conditions: Iterable[str]) -> str:
    """Join conditions with `or`. In SUMO, comparisons bind tightest, then `and`, then `or`."""
    return " or ".join(dict.fromkeys(each for each in conditions if each != NEVER)) or NEVER


def both(first: str, second: str) -> str:
    """Join two conditions with `and`, adding parentheses where they are needed."""
    if NEVER in (first, second):
        return NEVER
    return " and ".join(f"( {each} )" if " or " in each else each for each in (first, second))


class LaneDetectors:
    """LaneDetectors places two detector zones on a lane, and writes SUMO conditions on them.

    One zone covers the first vehicle at the stop line. The other, the approach zone, covers the
    last `gap_s` of travel. A zone that is longer than the lane continues over the lanes that feed
    it. If `types` names any vehicle types, the zones detect only those.
    """

    def __init__(
        self, name: str, approach: Approach, gap_s: float, types: Sequence[str] = ()
    ) -> None:
        self.links = approach.links
        zone_m = max(_SHORTEST_ZONE_M, gap_s * approach.speed_mps)
        self._stop_line = _areas(f"{name}-line", approach, _FIRST_IN_LINE_M)
        self._zone = _areas(f"{name}-zone", approach, zone_m)
        self.areas = [*self._stop_line, *self._zone]
        for area in self.areas if types else ():
            area.set("vTypes", " ".join(types))

    @property
    def is_occupied(self) -> str:
        """Return a SUMO condition that a vehicle is within the last `gap_s` before the light."""
        return any_of(f"a:{area.get('id')}" for area in self._zone)

    def has_waited(self, seconds: float) -> str:
        """Return a SUMO condition that a vehicle near the stop line has stood over `seconds`.

        Near means in the approach zone, which covers the last `gap_s` of travel.
        """
        return any_of(f"w:{area.get('id')} > {seconds:g}" for area in self._zone)

    def is_stuck(self, seconds: str) -> str:
        """Return a SUMO condition that the vehicle at the stop line has stood over `seconds`.

        `seconds` is itself an expression in SUMO's language for conditions.
        """
        return any_of(f"w:{area.get('id')} > {seconds}" for area in self._stop_line)

    def is_flowing(self, seconds: float) -> str:
        """Return a SUMO condition that the lane has traffic near the stop line, and is not stuck.

        That is, a vehicle is within the last `gap_s` of travel, and none at the stop line has stood
        for `seconds` or more.
        """
        moving = " and ".join(f"w:{area.get('id')} < {seconds:g}" for area in self._stop_line)
        return both(self.is_occupied, moving or NEVER)


def _areas(name: str, approach: Approach, zone_m: float) -> list[ElementTree.Element]:
    """Return the lane area detectors that cover the last `zone_m` of an approach.

    A long induction loop would miss vehicles that enter the network or the lane on it.

    Each lane within that distance of the stop line gets one, whose id is `name` plus an index.
    """
    covered = [(s, min(s.length_m, zone_m - s.ends_at_m)) for s in approach.segments]
    return [
        element(
            "laneAreaDetector",
            id=f"{name}{index}",
            lane=segment.lane,
            pos=f"{segment.length_m - length_m:.2f}",
            length=f"{length_m - 0.1:.2f}",  # Rounding must not take it past the lane's end.
            friendlyPos="true",
            file="NUL",
        )
        for index, (segment, length_m) in enumerate(covered)
        if length_m >= _SHORTEST_AREA_M
    ]
