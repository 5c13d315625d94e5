"""How the travellers of an episode fared, from SUMO's trip output."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np


@dataclass(frozen=True)
class Measures:
    """Means and counts over every traveller due to leave during the episode."""

    delay_s: float
    vehicle_delay_s: float
    walker_delay_s: float
    delay_p95_s: float
    waiting_s: float
    stops: float
    vehicles: int
    walkers: int
    arrived: int
    unfinished: int
    never_let_in: int
    teleports: int
    collisions: int
    co2_kg: float | None = None
    fuel_kg: float | None = None

    def as_dict(self) -> dict[str, float]:
        return {key: value for key, value in asdict(self).items() if value is not None}


class _Trip(NamedTuple):
    delay_s: float
    waiting_s: float
    entered: bool
    arrived: bool


def read_measures(trips_path: Path, statistics_path: Path) -> Measures:
    vehicles: list[_Trip] = []
    walkers: list[_Trip] = []
    stops: list[float] = []
    co2_mg: list[float] = []
    fuel_mg: list[float] = []
    for _, element in ElementTree.iterparse(trips_path):
        if element.tag == "emissions":
            co2_mg.append(_number(element, "CO2_abs"))
            fuel_mg.append(_number(element, "fuel_abs"))
        elif element.tag == "tripinfo":
            vehicles.append(_vehicle(element))
            stops.append(_number(element, "waitingCount"))
            element.clear()
        elif element.tag == "personinfo":
            walks = [walk for walk in element.iter("walk") if _number(walk, "depart") >= 0]
            if walks:
                walkers.append(_walker(walks))
            element.clear()
    everyone = vehicles + walkers
    delays = [trip.delay_s for trip in everyone]
    statistics = {child.tag: child for child in ElementTree.parse(statistics_path).getroot()}
    return Measures(
        delay_s=_mean(delays),
        vehicle_delay_s=_mean(delays[: len(vehicles)]),
        walker_delay_s=_mean(delays[len(vehicles) :]),
        delay_p95_s=float(np.percentile(delays, 95)) if delays else 0.0,
        waiting_s=_mean([trip.waiting_s for trip in everyone]),
        stops=_mean(stops),
        vehicles=len(vehicles),
        walkers=len(walkers),
        arrived=sum(trip.arrived for trip in everyone),
        unfinished=sum(trip.entered and not trip.arrived for trip in everyone),
        never_let_in=sum(not trip.entered for trip in everyone),
        teleports=int(_number(statistics["teleports"], "total")),
        collisions=int(_number(statistics["safety"], "collisions")),
        co2_kg=sum(co2_mg) / 1e6 if co2_mg else None,
        fuel_kg=sum(fuel_mg) / 1e6 if fuel_mg else None,
    )


def _vehicle(trip: ElementTree.Element) -> _Trip:
    return _Trip(
        delay_s=_number(trip, "timeLoss") + _number(trip, "departDelay"),
        waiting_s=_number(trip, "waitingTime"),
        entered=_number(trip, "depart") >= 0,
        arrived=_number(trip, "arrival") >= 0 and not trip.get("vaporized"),
    )


def _walker(walks: list[ElementTree.Element]) -> _Trip:
    # SUMO reports no time loss for a walk that is still going on, only the time spent standing.
    lost = [
        _number(walk, "timeLoss" if _number(walk, "arrival") >= 0 else "waitingTime")
        for walk in walks
    ]
    return _Trip(
        delay_s=sum(lost),
        waiting_s=sum(_number(walk, "waitingTime") for walk in walks),
        entered=True,
        arrived=_number(walks[-1], "arrival") >= 0,
    )


def _number(element: ElementTree.Element, key: str) -> float:
    return float(element.attrib[key])


def _mean(values: list[float]) -> float:
    return float(np.mean(values)) if values else 0.0
