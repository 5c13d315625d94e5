"""This module shows the vehicles and the pedestrians that a light detects as arrays."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.sensors import Detection, serving_phases
from traffic_env.signals.signal_state import LightState
from traffic_env.signals.view.decision import Decision, by_phase, read_only
from traffic_env.signals.view.junction import Links


@dataclass(frozen=True, eq=False)
class Travellers:
    """Travellers describes those who head for a light, with an entry for each, nearest first."""

    _rows: list[Any] = field(repr=False)
    """Each traveller's tuple begins with the distance and the link, and ends with the id."""
    _links: Links = field(repr=False)
    _decision: Decision = field(repr=False)
    _domain: ClassVar[str] = "person"

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def ids(self) -> tuple[str, ...]:
        """Return each one's id in SUMO."""
        return tuple(row[-1] for row in self._rows)

    @cached_property
    def classes(self) -> Array:
        """Return each one's vehicle class in SUMO, such as `passenger`, `bus` or `pedestrian`."""
        return self._decision.ask(self._domain, "getVehicleClass", self.ids, str)

    @cached_property
    def distance_m(self) -> Array:
        """Return each one's distance to the stop line, or to the crossing."""
        return self._column(0, float)

    @cached_property
    def link(self) -> Array:
        """Return the index of the link that each one will use."""
        return self._column(1, int)

    @cached_property
    def speed_mps(self) -> Array:
        """Return each one's speed."""
        return self._decision.ask(self._domain, "getSpeed", self.ids)

    @cached_property
    def waiting_s(self) -> Array:
        """Return how long each one has stood since it last moved."""
        return self._decision.ask(self._domain, "getWaitingTime", self.ids)

    @cached_property
    def served(self) -> Array:
        """Return whether the phase lets the traveller go, by phase and traveller."""
        return read_only(self._links.green[:, self.link], bool)

    def _column(self, index: int, dtype: Any) -> Array:
        return read_only([row[index] for row in self._rows], dtype)


@dataclass(frozen=True, eq=False)
class Vehicles(Travellers):
    """Vehicles describes those within a light's reach, unless they are at a stop or parked."""

    _rows: list[Detection] = field(repr=False)
    _state: LightState = field(repr=False)
    _domain: ClassVar[str] = "vehicle"

    @cached_property
    def lane(self) -> Array:
        """Return the index in `lanes_in` of the lane on which each will reach the stop line."""
        return read_only(self._links.lane_in[self.link], int)

    @cached_property
    def speed_mps(self) -> Array:
        """Return each one's speed."""
        return self._column(3, float)

    @cached_property
    def held(self) -> Array:
        """Return whether another light, on the way to this one, shows it red or yellow."""
        return self._column(4, bool)

    @cached_property
    def outside(self) -> Array:
        """Return whether it still waits to enter the network."""
        return self._column(5, bool)

    @cached_property
    def weight(self) -> Array:
        """Return the weight that the setting `priority` gives each vehicle, by default 1."""
        return self._column(6, float)

    @cached_property
    def on_board(self) -> Array:
        """Return the number of people in each, which is at least 1."""
        people = self._decision.ask("vehicle", "getPersonNumber", self.ids, int)
        return read_only(np.maximum(1, people), int)

    @cached_property
    def waiting_s(self) -> Array:
        """Return how long each one has stood since it last moved, or has waited to enter."""
        vehicle = self._decision.connection().vehicle
        getters = vehicle.getWaitingTime, vehicle.getDepartDelay
        return read_only([getters[outside](id_) for *_, outside, _, id_ in self._rows])

    @cached_property
    def served(self) -> Array:
        """Return whether the phase lets it and all ahead of it go, by phase and vehicle."""
        serving = (phases for _, phases in serving_phases(self._rows, self._state))
        return by_phase(serving, self._state.num_phases)


def distance_to_crossing_m(sumo: Any, person: str) -> float:
    """Return the distance from a pedestrian to the nearer end of their next crossing."""
    position = sumo.person.getPosition(person)
    shape = sumo.lane.getShape(f"{sumo.person.getNextEdge(person)}_0")
    return min(math.dist(position, end) for end in (shape[0], shape[-1]))
