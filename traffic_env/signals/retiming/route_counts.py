"""This module counts the demand on each route, as SUMO reads it from trips, flows and routes."""

import functools
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from traffic_env.scenario import Scenario
from traffic_env.simulator import Simulator

_SEED = 0
_POLL_EVERY_S = 4.0
_PERIOD_S, _MAX_PERIODS = 600.0, 12
"""Demand is counted in periods, since a plan must cope with the peaks and not only the mean."""
_CAR_M, _GAP_M = 5.0, 2.5


class RouteKey(NamedTuple):
    """A RouteKey identifies the vehicles of one class that take one route in one period."""

    edges: tuple[str, ...]
    vehicle_class: str
    period: int
    """The index of the period in which the vehicles depart."""


@dataclass(frozen=True)
class RouteCounts:
    """RouteCounts holds the demand on each route, and the travel times of the routes' edges."""

    per_s: dict[RouteKey, float]
    """The passenger car units a second during each route's period, counted by vehicle length."""
    travel_s: dict[str, float]
    """Each edge's travel time at its speed limit."""


_COUNTED: dict[str, RouteCounts] = {}


def count_routes(scenario: Scenario) -> RouteCounts:
    """Simulate the scenario, and return its demand by route.

    Each vehicle is removed once it has entered, so that no jam hides any demand. The last
    scenario's counts are cached.
    """
    if (digest := scenario.digest()) not in _COUNTED:
        _COUNTED.clear()
        with Simulator(scenario, "traci") as simulator:
            simulator.start(_SEED)
            with simulator.translate_errors():
                _COUNTED[digest] = _count(simulator)
    return _COUNTED[digest]


def _count(simulator: Simulator) -> RouteCounts:
    sumo, scenario = simulator.sumo, simulator.scenario
    cars = defaultdict[RouteKey, float](float)
    duration_s = scenario.end_s - scenario.begin_s
    periods = min(_MAX_PERIODS, math.ceil(duration_s / _PERIOD_S))
    period_s = duration_s / periods

    @functools.cache
    def class_and_length(type_id: str) -> tuple[str, float]:
        length = (sumo.vehicletype.getLength(type_id) + _GAP_M) / (_CAR_M + _GAP_M)
        return sumo.vehicletype.getVehicleClass(type_id), length

    has_lanes = functools.cache(sumo.edge.getLaneNumber)

    def add(vehicle: str, now_s: float) -> None:
        vehicle_class, length = class_and_length(sumo.vehicle.getTypeID(vehicle))
        period = min(periods - 1, int((now_s - scenario.begin_s) / period_s))
        # The source and the sink of a traffic zone are edges with no lanes.
        edges = tuple(filter(has_lanes, sumo.vehicle.getRoute(vehicle)))
        cars[RouteKey(edges, vehicle_class, period)] += length

    now_s = scenario.begin_s
    while now_s < scenario.end_s:
        simulator.advance(now_s := min(now_s + _POLL_EVERY_S, scenario.end_s))
        for vehicle in sumo.vehicle.getIDList():
            add(vehicle, now_s)
            sumo.vehicle.remove(vehicle)
    for vehicle in sumo.simulation.getPendingVehicles():
        add(vehicle, now_s)
    edges = {edge for route in cars for edge in route.edges}
    return RouteCounts(
        {route: count / period_s for route, count in cars.items()},
        {edge: _travel_s(sumo, edge) for edge in edges},
    )


def _travel_s(sumo: Any, edge: str) -> float:
    lane = f"{edge}_{sumo.edge.getLaneNumber(edge) - 1}"
    return sumo.lane.getLength(lane) / max(1.0, sumo.lane.getMaxSpeed(lane))
