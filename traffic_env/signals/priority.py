"""This module weighs vehicles by their class and by the people on board, as `priority` asks."""

from collections.abc import Mapping

from sumolib.net.lane import SUMO_VEHICLE_CLASSES

from traffic_env.errors import ScenarioError, did_you_mean

PERSON = "person"
"""The key of `priority` that gives the weight of each person on board after the first."""
VEHICLE_CLASSES = tuple(sorted(SUMO_VEHICLE_CLASSES - {"pedestrian"} | {"ignoring"}))
"""The classes that a vehicle can have. One of the class `ignoring` may use any lane."""
_CLASS_WEIGHT = 30.0
_LARGEST_WEIGHT = 1000


def vehicle_weight(priority: Mapping[str, float], vehicle_class: str, on_board: int) -> float:
    """Return as how many ordinary vehicles one of this class counts, with so many on board."""
    return priority.get(vehicle_class, 1.0) + priority.get(PERSON, 0.0) * max(0, on_board - 1)


def priority_for(measure: str) -> dict[str, float]:
    """Return the priority that suits an objective, such as `bus_delay_s`. Most need none."""
    name = measure.removesuffix("_delay_s")
    if name == PERSON:
        return {PERSON: 1.0}
    return {name: _CLASS_WEIGHT} if name in VEHICLE_CLASSES and name != "passenger" else {}


def check_priority(priority: Mapping[str, float]) -> None:
    """Raise a ScenarioError if a key is no vehicle class, or a weight is out of range."""
    known = (PERSON, *VEHICLE_CLASSES)
    for name, weight in priority.items():
        if name not in known:
            raise ScenarioError(
                f"priority.{name} names no vehicle class of SUMO.{did_you_mean(name, known)} "
                f"Name one such as bus or tram, or {PERSON} for the people on board."
            )
        if type(weight) not in (int, float) or not 0 <= weight <= _LARGEST_WEIGHT:
            raise ScenarioError(
                f"priority.{name} is {weight!r}, but must be a number from 0 to {_LARGEST_WEIGHT}."
            )
