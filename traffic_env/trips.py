"""This module computes an episode's measures, such as the mean delay, from SUMO's trip output."""

import math
from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from traffic_env.errors import ScenarioError

__all__ = ["Measures", "read_measures"]

_OUTPUT_PRECISION_S = 0.01
_SURPLUS_DELAY_S = 2.0


@dataclass(frozen=True)
class Measures:
    """Measures holds means and counts over all travellers due to depart during an episode.

    A traveller is a vehicle or a pedestrian. A vehicle's delay is its time loss plus its wait to
    enter the network. The field names are stored in results, where pedestrians are `walkers`.
    """

    delay_s: float
    vehicle_delay_s: float
    walker_delay_s: float
    delay_p95_s: float
    waiting_s: float
    """The mean time that a traveller stood still."""
    stops: float
    """The mean number of times that a vehicle came to a halt."""
    vehicles: int
    walkers: int
    arrived: int
    unfinished: int
    never_let_in: int
    """The vehicles that were still waiting to enter the network at the end."""
    teleports: int
    collisions: int
    co2_kg: float | None = None
    fuel_kg: float | None = None
    longest_wait_s: float = 0.0
    """The longest total time that any one traveller stood still."""
    class_delay_s: Mapping[str, float] = field(default_factory=dict, hash=False)
    """The mean delay for each of SUMO's vehicle classes, such as `bus`."""
    person_delay_s: float = 0.0
    """This is the mean delay per person, so a vehicle counts once for each person on board.

    A vehicle with no stated occupants counts as one person, and so does a pedestrian.
    """

    def as_dict(self) -> dict[str, float]:
        """Return the measures as a flat dictionary.

        Returns:
            Each measure that is not None, by name. `class_delay_s` becomes one key for each class,
            such as `bus_delay_s`.
        """
        measures = {key: value for key, value in asdict(self).items() if value is not None}
        by_class = measures.pop("class_delay_s")
        return measures | {f"{name}_delay_s": by_class[name] for name in sorted(by_class)}


class _Trip(NamedTuple):
    """A _Trip holds one traveller's delay and waiting time, and whether it entered and arrived."""

    delay_s: float
    waiting_s: float
    entered: bool
    arrived: bool


def read_measures(
    trips_path: Path,
    statistics_path: Path,
    end_s: float = math.inf,
    pending: Container[str] = (),
    classes: Mapping[str, str] | None = None,
    due_from_s: float = -math.inf,
    calibrators: Collection[str] = (),
    on_board: Mapping[str, int] | None = None,
) -> Measures:
    """Compute the measures from SUMO's tripinfo and statistics outputs.

    Args:
        trips_path: The tripinfo output.
        statistics_path: The statistics output.
        end_s: The time at which the simulation ended.
        pending: The ids of the vehicles that were trying to enter at `end_s`.
        classes: The vehicle class of each vehicle type.
        due_from_s: Travellers due to depart before this time are left out.
        calibrators: The ids of the scenario's calibrators.
        on_board: The `personNumber` of each vehicle or flow that has one, by id.

    Raises:
        ScenarioError: Calibrators inserted most of the vehicles.
    """
    by_class: dict[str, list[float]] = {}
    vehicles: list[_Trip] = []
    pedestrians: list[_Trip] = []
    stops: list[float] = []
    routes_m: list[tuple[str, float]] = []
    ridden_m = defaultdict[str, float](float)
    inserted = 0
    co2_mg: list[float] = []
    fuel_mg: list[float] = []
    for _, element in ElementTree.iterparse(trips_path):
        if element.tag == "tripinfo":
            if calibrators:
                inserted += element.attrib["id"].rsplit(".", 2)[0] in calibrators
            is_early = due_from_s > -math.inf and _due_s(element, end_s) < due_from_s
            if is_early or _is_surplus(element):
                element.clear()
            elif _was_due(element, end_s, pending):
                vehicles.append(_vehicle_trip(element))
                routes_m.append((element.attrib["id"], _number(element, "routeLength")))
                stops.append(_number(element, "waitingCount"))
                # A type that was changed for one vehicle is called type@vehicle.
                type_id = element.attrib["vType"]
                if name := classes and classes.get(type_id, classes.get(type_id.partition("@")[0])):
                    by_class.setdefault(name, []).append(vehicles[-1].delay_s)
            for emissions in element.iter("emissions") if len(element) else ():
                co2_mg.append(_number(emissions, "CO2_abs"))
                fuel_mg.append(_number(emissions, "fuel_abs"))
            element.clear()
        elif element.tag == "personinfo":
            for ride in element.iter("ride"):
                ridden_m[ride.get("vehicle", "")] += max(0.0, _number(ride, "routeLength"))
            walks = [walk for walk in element.iter("walk") if _number(walk, "depart") >= 0]
            if walks and _number(walks[0], "depart") >= due_from_s:
                pedestrians.append(_pedestrian_trip(walks))
            element.clear()
    if inserted > len(vehicles) / 2 and due_from_s == -math.inf:
        raise ScenarioError(
            f"Calibrators such as '{next(iter(calibrators))}' insert most of the vehicles. They "
            "insert fewer where a queue is in the way, and that wait is not counted. So each "
            "controller would face different demand. Write it as a <flow> in a route file."
        )
    everyone = vehicles + pedestrians
    delays = [trip.delay_s for trip in everyone]
    people = [_people_in(id_, m, ridden_m.get(id_, 0), on_board or {}) for id_, m in routes_m]
    people += [1] * len(pedestrians)
    statistics = {child.tag: child for child in ElementTree.parse(statistics_path).getroot()}
    return Measures(
        delay_s=_mean(delays),
        vehicle_delay_s=_mean(delays[: len(vehicles)]),
        walker_delay_s=_mean(delays[len(vehicles) :]),
        delay_p95_s=float(np.percentile(delays, 95)) if delays else 0.0,
        waiting_s=_mean([trip.waiting_s for trip in everyone]),
        stops=_mean(stops),
        vehicles=len(vehicles),
        walkers=len(pedestrians),
        arrived=sum(trip.arrived for trip in everyone),
        unfinished=sum(trip.entered and not trip.arrived for trip in everyone),
        never_let_in=sum(not trip.entered for trip in everyone),
        teleports=int(_number(statistics["teleports"], "total")),
        collisions=int(_number(statistics["safety"], "collisions")),
        co2_kg=sum(co2_mg) / 1e6 if co2_mg else None,
        fuel_kg=sum(fuel_mg) / 1e6 if fuel_mg else None,
        longest_wait_s=max((trip.waiting_s for trip in everyone), default=0.0),
        class_delay_s={name: _mean(delays_s) for name, delays_s in by_class.items()},
        person_delay_s=float(np.average(delays, weights=people)) if delays else 0.0,
    )


def _people_in(id_: str, route_m: float, ridden_m: float, on_board: Mapping[str, int]) -> float:
    """Return the mean number of people in a vehicle along its route, and at least 1.

    These are its `personNumber`, from `on_board`, and the persons who ride in it. Together, those
    have ridden `ridden_m`.
    """
    # SUMO adds a number to the id of a flow's vehicle, and another to that of a scaled copy.
    while id_ not in on_board and (parts := id_.rpartition("."))[0] and parts[2].isdecimal():
        id_ = parts[0]
    return max(1.0, on_board.get(id_, 0) + (ridden_m / route_m if route_m > 0 else 0.0))


def _is_surplus(trip: ElementTree.Element) -> bool:
    """Return whether a calibrator removed this vehicle as excess demand, before it met a queue.

    A delay below `_SURPLUS_DELAY_S` counts as having met no queue.
    """
    return trip.get("vaporized") == "calibrator" and _vehicle_trip(trip).delay_s < _SURPLUS_DELAY_S


def _due_s(trip: ElementTree.Element, end_s: float) -> float:
    depart_s = _number(trip, "depart")
    return (depart_s if depart_s >= 0 else end_s) - _number(trip, "departDelay")


def _was_due(trip: ElementTree.Element, end_s: float, pending: Container[str]) -> bool:
    """Return whether the vehicle was due to depart during the episode.

    A vehicle that departs on a trigger (a driver, a container or a split) is not due before the
    trigger. If the trigger never came, SUMO writes the vehicle as if it had waited to enter since
    time 0.

    `trip` is the vehicle's element in SUMO's trip output. `pending` holds the ids of the vehicles
    that were trying to enter when the episode ended, at `end_s`. They count as due.
    """
    if _number(trip, "depart") >= 0:
        return True
    late_by_the_whole_clock = _number(trip, "departDelay") >= end_s - _OUTPUT_PRECISION_S
    return not late_by_the_whole_clock or trip.get("id") in pending


def _vehicle_trip(trip: ElementTree.Element) -> _Trip:
    values = trip.attrib
    return _Trip(
        delay_s=float(values["timeLoss"]) + float(values["departDelay"]),
        waiting_s=float(values["waitingTime"]),
        entered=float(values["depart"]) >= 0,
        arrived=float(values["arrival"]) >= 0 and not values.get("vaporized"),
    )


def _pedestrian_trip(walks: list[ElementTree.Element]) -> _Trip:
    # SUMO reports no time loss for a walk that is still going on, only the time spent standing.
    lost_s = [
        _number(walk, "timeLoss" if _number(walk, "arrival") >= 0 else "waitingTime")
        for walk in walks
    ]
    return _Trip(
        delay_s=sum(lost_s),
        waiting_s=sum(_number(walk, "waitingTime") for walk in walks),
        entered=True,
        arrived=_number(walks[-1], "arrival") >= 0,
    )


def _number(element: ElementTree.Element, key: str) -> float:
    return float(element.attrib[key])


def _mean(values: list[float]) -> float:
    return float(np.mean(values)) if values else 0.0
