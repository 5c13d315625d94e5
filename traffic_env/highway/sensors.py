"""What an automated car sees."""

import bisect
from collections.abc import Iterable, Sequence
from typing import Any

from traffic_env.highway.road import MERGING_LANE, MIN_GAP_M, RAMP_LANE
from traffic_env.highway.settings import HighwaySettings
from traffic_env.simulator import unwrapped

FEATURES = ("speed", "leader_gap", "leader_speed", "follower_gap", "follower_speed")
"""Gaps run from bumper to bumper, as shares of `SIGHT_M`. Speeds are shares of the limit, and a
neighbour's is its difference from the car's own."""
MERGE_FEATURES = (
    "merge_distance",
    "vehicles_ahead",
    "ramp_distance",
    "ramp_speed",
    "ramp_vehicles",
)
"""These follow with `sees_merge`. Distances are to the merge, as shares of `SIGHT_M`, and counts
are shares of `QUEUE`. The ramp's distance and speed are those of its first vehicle."""
SIGHT_M = 150.0
QUEUE = 20
"""The vehicles that stand within sight in a jam."""
FARTHEST = 2.0
"""The most that any feature reads."""
NO_MERGE_AHEAD = -1.0
"""The `merge_distance` of a car that has passed the merge, or drives in a lane beside it."""


def features(settings: HighwaySettings) -> tuple[str, ...]:
    return FEATURES + MERGE_FEATURES if settings.sees_merge else FEATURES


class Sensors:
    """For one episode."""

    def __init__(self, sumo: Any, settings: HighwaySettings) -> None:
        self._settings = settings
        self.speed_of = unwrapped(sumo, "vehicle", "getSpeed")
        self._leader_of = unwrapped(sumo, "vehicle", "getLeader")
        self._follower_of = unwrapped(sumo, "vehicle", "getFollower")
        self._position_of = unwrapped(sumo, "vehicle", "getLanePosition")
        self._vehicles_on = unwrapped(sumo, "lane", "getLastStepVehicleIDs")
        self._length_m = {lane: sumo.lane.getLength(lane) for lane in (MERGING_LANE, RAMP_LANE)}

    def read(self, cars: Iterable[str], speeds_mps: Sequence[float]) -> list[float]:
        """The features of one car after another. With no one in sight, a gap is the whole sight."""
        speed_of, leader_of, follower_of = self.speed_of, self._leader_of, self._follower_of
        limit_mps, sees_merge, rows = self._settings.speed_mps, self._settings.sees_merge, []
        if sees_merge:
            in_line, ramp = self._vehicles_on(MERGING_LANE)[::-1], self._ramp()
        for id_, speed in zip(cars, speeds_mps, strict=True):
            rows.append(speed / limit_mps)
            for neighbour in (leader_of(id_, SIGHT_M), follower_of(id_, SIGHT_M)):
                # SUMO leaves the minimum gap out of its distances.
                if neighbour and neighbour[0] and (gap_m := neighbour[1] + MIN_GAP_M) < SIGHT_M:
                    faster = (speed_of(neighbour[0]) - speed) / limit_mps
                    rows += (gap_m / SIGHT_M if gap_m > 0 else 0.0, faster)
                else:
                    rows += (1.0, 0.0)
            if sees_merge:
                rows += (*self._way_to_merge(id_, in_line), *ramp)
        return rows

    def _way_to_merge(self, id_: str, in_line: Sequence[str]) -> tuple[float, float]:
        if id_ not in in_line:
            return NO_MERGE_AHEAD, 0.0
        distance_m = self._length_m[MERGING_LANE] - self._position_of(id_)
        return min(distance_m / SIGHT_M, FARTHEST), min(in_line.index(id_) / QUEUE, FARTHEST)

    def _ramp(self) -> tuple[float, float, float]:
        """An empty ramp reads as if a vehicle were just coming into sight at the limit."""
        from_last_to_first, length_m = self._vehicles_on(RAMP_LANE), self._length_m[RAMP_LANE]
        unseen = bisect.bisect(from_last_to_first, length_m - SIGHT_M, key=self._position_of)
        if unseen == len(from_last_to_first):
            return 1.0, 1.0, 0.0
        first = from_last_to_first[-1]
        return (
            (length_m - self._position_of(first)) / SIGHT_M,
            self.speed_of(first) / self._settings.ramp_speed_mps,
            (len(from_last_to_first) - unseen) / QUEUE,
        )
