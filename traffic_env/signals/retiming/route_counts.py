"""This module counts the demand on each route, as SUMO reads it from trips, flows and routes."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from traffic_env.scenario import Scenario
from traffic_env.signals.priority import vehicle_weight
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


class _VehicleKey(NamedTuple):
    """A _VehicleKey identifies the vehicles on a route that have the same weight under priority."""

    route: RouteKey
    type_id: str
    on_board: int

    def weight(self, priority: Mapping[str, float]) -> float:
        """Return as how many ordinary vehicles each of them counts."""
        return vehicle_weight(priority, self.route.vehicle_class, self.on_board)


@dataclass(frozen=True)
class RouteCounts:
    """RouteCounts holds the demand on each route, and the travel times of the routes' edges."""

    per_s: dict[RouteKey, float]
    """The passenger car units a second during each route's period, counted by vehicle length."""
    travel_s: dict[str, float]
    """Each edge's travel time at its speed limit."""
    vehicles_per_s: dict[_VehicleKey, float] = field(default_factory=dict)

    @property
    def classes(self) -> set[str]:
        """Return the vehicle classes that the demand has."""
        return {route.vehicle_class for route in self.per_s}

    def favoured_types(self, priority: Mapping[str, float]) -> list[str]:
        """Return the vehicle types that `priority` weighs at least twice the median vehicle."""
        totals = defaultdict[str, list[float]](lambda: [0.0, 0.0])
        for key, per_s in self.vehicles_per_s.items():
            totals[key.type_id][0] += per_s * key.weight(priority)
            totals[key.type_id][1] += per_s
        weights = {type_id: total / per_s for type_id, (total, per_s) in totals.items()}
        if not weights:
            return []
        shares = [per_s for _, per_s in totals.values()]
        median = np.quantile([*weights.values()], 0.5, weights=shares, method="inverted_cdf")
        return sorted(id_ for id_, weight in weights.items() if weight and weight >= 2 * median)

    def weighted(self, priority: Mapping[str, float], power: float) -> "RouteCounts":
        """Return the counts with each vehicle's weight under `priority`, raised to `power`."""
        per_s = dict(self.per_s)
        for key, vehicles in self.vehicles_per_s.items():
            per_s[key.route] = max(
                0.0, per_s[key.route] + vehicles * (key.weight(priority) ** power - 1)
            )
        return replace(self, per_s=per_s)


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
    cars, vehicles = defaultdict[RouteKey, float](float), defaultdict[_VehicleKey, float](float)
    duration_s = scenario.end_s - scenario.begin_s
    periods = min(_MAX_PERIODS, math.ceil(duration_s / _PERIOD_S))
    period_s = duration_s / periods

    @functools.cache
    def class_and_length(type_id: str) -> tuple[str, float]:
        length = (sumo.vehicletype.getLength(type_id) + _GAP_M) / (_CAR_M + _GAP_M)
        return sumo.vehicletype.getVehicleClass(type_id), length

    has_lanes = functools.cache(sumo.edge.getLaneNumber)

    def add(vehicle: str, now_s: float) -> None:
        vehicle_class, length = class_and_length(type_id := sumo.vehicle.getTypeID(vehicle))
        period = min(periods - 1, int((now_s - scenario.begin_s) / period_s))
        # The source and the sink of a traffic zone are edges with no lanes.
        edges = tuple(filter(has_lanes, sumo.vehicle.getRoute(vehicle)))
        cars[route := RouteKey(edges, vehicle_class, period)] += length
        vehicles[_VehicleKey(route, type_id, sumo.vehicle.getPersonNumber(vehicle))] += 1 / period_s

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
        dict(vehicles),
    )


def _travel_s(sumo: Any, edge: str) -> float:
    lane = f"{edge}_{sumo.edge.getLaneNumber(edge) - 1}"
    return sumo.lane.getLength(lane) / max(1.0, sumo.lane.getMaxSpeed(lane))
