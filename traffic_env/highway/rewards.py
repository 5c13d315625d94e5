"""What an automated car earns between two decisions."""

import math
from typing import Any

import numpy as np

from traffic_env.arrays import Array
from traffic_env.highway.road import PAST_MERGE, edge_limits_mps
from traffic_env.highway.settings import HighwaySettings
from traffic_env.simulator import unwrapped

COST_PER_S = 0.1
"""Keeps a car's return near -1, where a critic learns quickly."""
COLLISION_COST = 100.0
"""Several times the cost of a whole episode in a jam, so that a crash is no way out of one."""


class IndividualReward:
    """A car pays for the time that it loses, and for the time that everyone loses."""

    def __init__(self, sumo: Any, settings: HighwaySettings) -> None:
        self._simulation, self._limits_mps = sumo.simulation, edge_limits_mps(settings)
        self._count_on = unwrapped(sumo, sumo.edge.getLastStepVehicleNumber)
        self._mean_speed_on = unwrapped(sumo, sumo.edge.getLastStepMeanSpeed)
        self._usual_vehicles = settings.due_per_s * settings.length_m / settings.speed_mps

    def compute(self, speeds: Array, elapsed_s: float) -> Array:
        """`speeds` are shares of the limit."""
        rewards: Array = (1 + self._total_loss() - speeds) * (-COST_PER_S * elapsed_s)
        return rewards

    def _total_loss(self) -> float:
        """Seconds lost each second, also by those who cannot enter, for each usual vehicle."""
        delay_rate = float(self._simulation.getParameter("", "stats.vehicles.waiting"))
        for edge, limit_mps in self._limits_mps.items():
            if count := self._count_on(edge):
                delay_rate += count * max(0.0, 1 - self._mean_speed_on(edge) / limit_mps)
        return math.log1p(delay_rate / self._usual_vehicles)


class SharedReward:
    """Every car earns the flow of vehicles beyond the merge, less the flow that is due."""

    def __init__(self, sumo: Any, settings: HighwaySettings) -> None:
        self._edge = sumo.edge
        self._length_m = sumo.lane.getLength(f"{PAST_MERGE}_0")
        self._due_per_s = settings.due_per_s

    def compute(self, speeds: Array, elapsed_s: float) -> Array:
        # Density times speed, since a count of those who pass would jump between 0 and 1.
        per_m = self._edge.getLastStepVehicleNumber(PAST_MERGE) / self._length_m
        flow_per_s = per_m * self._edge.getLastStepMeanSpeed(PAST_MERGE)
        return np.full(len(speeds), (flow_per_s - self._due_per_s) * elapsed_s, np.float32)
