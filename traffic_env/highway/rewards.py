"""This module computes an automated car's reward between two decisions."""

import math
from typing import Any

import numpy as np

from traffic_env.arrays import Array
from traffic_env.highway.road import PAST_MERGE, edge_limits_mps
from traffic_env.highway.settings import HighwaySettings
from traffic_env.simulator import unwrapped

COST_PER_S = 0.1
"""The cost of a lost second. It keeps a car's return near -1, where a critic learns quickly."""
COLLISION_COST = 100.0
"""Several times the cost of a whole episode in a jam, so that crashing to escape never pays."""


class IndividualReward:
    """An IndividualReward charges each car for its own and for all vehicles' lost time."""

    def __init__(self, sumo: Any, settings: HighwaySettings) -> None:
        self._simulation, self._limits_mps = sumo.simulation, edge_limits_mps(settings)
        self._count_on = unwrapped(sumo, sumo.edge.getLastStepVehicleNumber)
        self._mean_speed_on = unwrapped(sumo, sumo.edge.getLastStepMeanSpeed)
        self._usual_vehicles = settings.due_per_s * settings.length_m / settings.speed_mps

    def compute(self, speeds: Array, elapsed_s: float) -> Array:
        """Return each car's reward for `elapsed_s`. `speeds` are fractions of the speed limit."""
        rewards: Array = (1 + self._total_loss() - speeds) * (-COST_PER_S * elapsed_s)
        return rewards

    def _total_loss(self) -> float:
        """Return log1p of the seconds that all vehicles lose each second, scaled by the demand.

        The loss includes the vehicles that cannot enter. Before the logarithm, it is divided by the
        number of vehicles that the road would hold in free flow.
        """
        delay_rate = float(self._simulation.getParameter("", "stats.vehicles.waiting"))
        for edge, limit_mps in self._limits_mps.items():
            if count := self._count_on(edge):
                delay_rate += count * max(0.0, 1 - self._mean_speed_on(edge) / limit_mps)
        return math.log1p(delay_rate / self._usual_vehicles)


class SharedReward:
    """A SharedReward rewards all cars alike for the traffic that gets past the on-ramp's merge.

    The reward is the flow beyond the merge minus the demand, times the elapsed time.
    """

    def __init__(self, sumo: Any, settings: HighwaySettings) -> None:
        self._edge = sumo.edge
        self._length_m = sumo.lane.getLength(f"{PAST_MERGE}_0")
        self._due_per_s = settings.due_per_s

    def compute(self, speeds: Array, elapsed_s: float) -> Array:
        """Return the same reward for `elapsed_s` once for each entry of `speeds`."""
        # Flow is density times speed. A count of passing vehicles would jump between 0 and 1.
        per_m = self._edge.getLastStepVehicleNumber(PAST_MERGE) / self._length_m
        flow_per_s = per_m * self._edge.getLastStepMeanSpeed(PAST_MERGE)
        return np.full(len(speeds), (flow_per_s - self._due_per_s) * elapsed_s, np.float32)
