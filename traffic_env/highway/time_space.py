"""This module records the lane that the on-ramp joins, for a time-space diagram."""

import math
from typing import Any

from traffic_env.highway.road import MERGING_LANE, MIN_GAP_M, is_automated, main_edges
from traffic_env.highway.settings import HighwaySettings
from traffic_env.recording import EpisodeRecorder, TimeSpace

_MAX_SAMPLES, _CELLS = 300, 100
_HEADWAY_S = 1.5
"""A vehicle's speed also fills the cells of this headway, so that only real gaps stay empty."""


class TimeSpaceRecorder(EpisodeRecorder):
    """A TimeSpaceRecorder is an episode recorder that also collects a time-space diagram.

    Its `time_space` holds the speeds along the lane that the on-ramp joins, and the automated cars'
    paths on that lane.
    """

    time_space: TimeSpace

    def __init__(self, settings: HighwaySettings, frames_s: tuple[float, float] = (0, 0)) -> None:
        super().__init__(frames_s)
        self._lanes = [f"{edge}_0" for edge in main_edges(settings)]
        self._every_s = math.ceil(settings.duration_s / _MAX_SAMPLES)
        self.time_space = TimeSpace(
            settings.length_m / _CELLS, settings.on_ramp_m, settings.speed_mps
        )

    def __call__(self, sumo: Any) -> None:
        super().__call__(sumo)
        now_s, diagram = int(sumo.simulation.getTime()), self.time_space
        if now_s % self._every_s:
            return
        speeds_mps: list[int | None] = [None] * _CELLS
        for lane in self._lanes:
            for id_ in sumo.lane.getLastStepVehicleIDs(lane):
                front_m = sumo.vehicle.getPosition(id_)[0] - self._start_m
                speed_mps = sumo.vehicle.getSpeed(id_)
                occupied_m = sumo.vehicle.getLength(id_) + MIN_GAP_M + _HEADWAY_S * speed_mps
                first, last = (int(m / diagram.cell_m) for m in (front_m - occupied_m, front_m))
                for cell in range(max(first, 0), min(last + 1, _CELLS)):
                    speeds_mps[cell] = round(speed_mps)
                if is_automated(id_):
                    diagram.paths.setdefault(id_, []).append((now_s, round(front_m)))
        diagram.times_s.append(now_s)
        diagram.speeds_mps.append(speeds_mps)

    def _read_geometry(self, sumo: Any) -> None:
        super()._read_geometry(sumo)
        self._start_m = sumo.lane.getShape(MERGING_LANE)[0][0]
        links = [link for lane in self._lanes for link in sumo.lane.getLinks(lane)]
        self._lanes += [via for target, _, _, _, via, *_ in links if target in self._lanes]
