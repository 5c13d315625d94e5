"""This module reads an automated car's observation from SUMO."""

import bisect
from collections.abc import Iterable, Sequence
from typing import Any

from traffic_env.highway.road import MERGING_LANE, MIN_GAP_M, RAMP_LANE
from traffic_env.highway.settings import HighwaySettings
from traffic_env.simulator import unwrapped

FEATURES = ("speed", "leader_gap", "leader_speed", "follower_gap", "follower_speed")
"""The features that every car observes.

Gaps run from bumper to bumper, and are fractions of `RANGE_M`. Speeds are fractions of the limit. A
neighbour's speed is relative to the car's own.
"""
MERGE_FEATURES = (
    "merge_distance",
    "vehicles_ahead",
    "ramp_distance",
    "ramp_speed",
    "ramp_vehicles",
)
"""The features that `sees_merge` adds.

Distances are to the merge, as fractions of `RANGE_M`. Counts are fractions of `JAM_VEHICLES`. The
ramp's distance and speed are those of its first vehicle.
"""
RANGE_M = 150.0
JAM_VEHICLES = 20
"""The number of vehicles that stand within `RANGE_M` in a jam."""
MAX_FEATURE = 2.0
"""The upper bound of every feature."""
NO_MERGE_AHEAD = -1.0
"""The `merge_distance` of a car that has passed the merge, or is not in the merging lane."""


def feature_names(settings: HighwaySettings) -> tuple[str, ...]:
    """Return the names of an observation's features under these settings."""
    return FEATURES + MERGE_FEATURES if settings.sees_merge else FEATURES


class CarSensors:
    """CarSensors reads from SUMO what each automated car observes, during one episode.

    That is its speed, and the gap and relative speed to the vehicles ahead and behind. With
    `sees_merge`, it also observes the merge and the traffic on the on-ramp.
    """

    def __init__(self, sumo: Any, settings: HighwaySettings) -> None:
        self._settings = settings
        self.speed_of = unwrapped(sumo, sumo.vehicle.getSpeed)
        self._leader_of = unwrapped(sumo, sumo.vehicle.getLeader)
        self._follower_of = unwrapped(sumo, sumo.vehicle.getFollower)
        self._position_of = unwrapped(sumo, sumo.vehicle.getLanePosition)
        self._vehicles_on = unwrapped(sumo, sumo.lane.getLastStepVehicleIDs)
        self._length_m = {lane: sumo.lane.getLength(lane) for lane in (MERGING_LANE, RAMP_LANE)}

    def read(self, cars: Iterable[str], speeds_mps: Sequence[float]) -> list[float]:
        """Return the features of all cars as one flat list, car after car.

        `feature_names` gives the features and their order. `speeds_mps` holds the speeds of `cars`.
        With no neighbour in range, the gap reads as the whole range.
        """
        speed_of, leader_of, follower_of = self.speed_of, self._leader_of, self._follower_of
        limit_mps, sees_merge, rows = self._settings.speed_mps, self._settings.sees_merge, []
        if sees_merge:
            lane_order, ramp = self._vehicles_on(MERGING_LANE)[::-1], self._ramp_features()
        for id_, speed in zip(cars, speeds_mps, strict=True):
            rows.append(speed / limit_mps)
            for neighbour in (leader_of(id_, RANGE_M), follower_of(id_, RANGE_M)):
                # SUMO leaves the minimum gap out of its distances.
                if neighbour and neighbour[0] and (gap_m := neighbour[1] + MIN_GAP_M) < RANGE_M:
                    relative_speed = (speed_of(neighbour[0]) - speed) / limit_mps
                    rows += (gap_m / RANGE_M if gap_m > 0 else 0.0, relative_speed)
                else:
                    rows += (1.0, 0.0)
            if sees_merge:
                rows += (*self._merge_features(id_, lane_order), *ramp)
        return rows

    def _merge_features(self, id_: str, lane_order: Sequence[str]) -> tuple[float, float]:
        if id_ not in lane_order:
            return NO_MERGE_AHEAD, 0.0
        distance_m = self._length_m[MERGING_LANE] - self._position_of(id_)
        ahead = lane_order.index(id_)
        return min(distance_m / RANGE_M, MAX_FEATURE), min(ahead / JAM_VEHICLES, MAX_FEATURE)

    def _ramp_features(self) -> tuple[float, float, float]:
        """Return the on-ramp's first vehicle's distance to the merge, its speed, and a count.

        The count is of the ramp's vehicles within `RANGE_M` of the merge. The three are fractions
        of `RANGE_M`, the ramp's speed limit and `JAM_VEHICLES`.

        An empty ramp reads as if a vehicle were just coming into range at the speed limit.
        """
        from_last_to_first, length_m = self._vehicles_on(RAMP_LANE), self._length_m[RAMP_LANE]
        out_of_range = bisect.bisect(from_last_to_first, length_m - RANGE_M, key=self._position_of)
        if out_of_range == len(from_last_to_first):
            return 1.0, 1.0, 0.0
        first = from_last_to_first[-1]
        return (
            (length_m - self._position_of(first)) / RANGE_M,
            self.speed_of(first) / self._settings.ramp_speed_mps,
            (len(from_last_to_first) - out_of_range) / JAM_VEHICLES,
        )
