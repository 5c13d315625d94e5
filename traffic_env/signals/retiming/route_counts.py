"""Who wants to go where, as SUMO itself reads it from trips, flows and routes."""

import functools
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from traffic_env.scenario import Scenario
from traffic_env.simulator import Simulator

_SEED = 0
_LOOK_EVERY_S = 4.0
_PERIOD_S, _MOST_PERIODS = 600.0, 12
"""A plan must cope with the peaks, and not only with the mean."""
_CAR_M, _GAP_M = 5.0, 2.5


class Journey(NamedTuple):
    edges: tuple[str, ...]
    vehicle_class: str
    period: int
    """That in which it begins."""


@dataclass(frozen=True)
class Demand:
    per_s: dict[Journey, float]
    """In cars' worth of road, during its period."""
    drive_s: dict[str, float]
    """For each edge, at its speed limit."""


_COUNTED: dict[str, Demand] = {}


def count_demand(scenario: Scenario) -> Demand:
    """Each vehicle is taken off the road once it has entered, so that no jam hides any demand."""
    if (digest := scenario.digest()) not in _COUNTED:
        _COUNTED.clear()
        with Simulator(scenario, "traci") as simulator:
            simulator.start(_SEED)
            with simulator.explained():
                _COUNTED[digest] = _count(simulator)
    return _COUNTED[digest]


def _count(simulator: Simulator) -> Demand:
    sumo, scenario = simulator.sumo, simulator.scenario
    cars = defaultdict[Journey, float](float)
    duration_s = scenario.end_s - scenario.begin_s
    periods = min(_MOST_PERIODS, math.ceil(duration_s / _PERIOD_S))
    period_s = duration_s / periods

    @functools.cache
    def described(kind: str) -> tuple[str, float]:
        length = (sumo.vehicletype.getLength(kind) + _GAP_M) / (_CAR_M + _GAP_M)
        return sumo.vehicletype.getVehicleClass(kind), length

    has_lanes = functools.cache(sumo.edge.getLaneNumber)

    def note(vehicle: str, now_s: float) -> None:
        vehicle_class, length = described(sumo.vehicle.getTypeID(vehicle))
        period = min(periods - 1, int((now_s - scenario.begin_s) / period_s))
        # The source and the sink of a traffic zone are edges with no lanes.
        edges = tuple(filter(has_lanes, sumo.vehicle.getRoute(vehicle)))
        cars[Journey(edges, vehicle_class, period)] += length

    now_s = scenario.begin_s
    while now_s < scenario.end_s:
        simulator.advance(now_s := min(now_s + _LOOK_EVERY_S, scenario.end_s))
        for vehicle in sumo.vehicle.getIDList():
            note(vehicle, now_s)
            sumo.vehicle.remove(vehicle)
    for vehicle in sumo.simulation.getPendingVehicles():
        note(vehicle, now_s)
    edges = {edge for journey in cars for edge in journey.edges}
    return Demand(
        {journey: count / period_s for journey, count in cars.items()},
        {edge: _drive_s(sumo, edge) for edge in edges},
    )


def _drive_s(sumo: Any, edge: str) -> float:
    lane = f"{edge}_{sumo.edge.getLaneNumber(edge) - 1}"
    return sumo.lane.getLength(lane) / max(1.0, sumo.lane.getMaxSpeed(lane))
