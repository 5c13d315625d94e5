"""This module writes the generated towns on which the shipped policy is trained.

Some get what real scenarios have and generated towns lack: a broken-down vehicle, a blocked
approach, or vehicles that enter the network at a standstill.
"""

import random
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from traffic_env.scenario.writing import element
from traffic_env.signals.towns import write_town
from traffic_env.signals.towns.streets import Road, Streets

_MOST_ENTRY_LANES = 15
"""Towns with more lanes are left out, since their episodes cost several times as much."""
_NORMAL, _CONGESTED = (1.0, 1.5), (1.6, 2.3)
"""The ranges of the demand levels."""
_NORMAL_SHARE, _STANDING_START_SHARE, _BREAKDOWN_SHARE, _BLOCKED_SHARE = 0.25, 0.33, 0.15, 0.15
_INCIDENT_S = (200, 600)


def write_towns(folder: Path, numbers: range) -> Iterator[str]:
    """Write the towns with these numbers, and yield each as an entry of `scenario.also`."""
    for number in numbers:
        streets = Streets(random.Random(number))
        if sum(road.lanes for road in streets.entries) > _MOST_ENTRY_LANES:
            continue
        rng, sumocfg = random.Random(-number), write_town(folder, number)
        routes = ElementTree.parse(path := sumocfg.with_suffix(".rou.xml"))
        if rng.random() < _STANDING_START_SHARE:
            for flow in routes.iter("flow"):
                flow.set("departSpeed", "0")
        # A route file must be sorted by time, and only its vehicle types precede the first flows.
        routes.getroot()[1:1] = list(_incident(streets, rng))
        routes.write(path)
        scale = rng.uniform(*(_NORMAL if rng.random() < _NORMAL_SHARE else _CONGESTED))
        yield f"{sumocfg}*{scale:.2f}"


def _incident(streets: Streets, rng: random.Random) -> Iterator[Element]:
    """Yield the vehicles that block an approach, or one that breaks down, or most often none."""
    draw, duration_s = rng.random(), rng.randint(*_INCIDENT_S)
    if draw < _BLOCKED_SHARE:
        road = rng.choice([road for road in streets.roads if road.target in streets.lights])
        for lane in range(road.lanes):
            yield _standing_vehicle(streets, road, lane, 1.0, duration_s)
    elif draw < _BLOCKED_SHARE + _BREAKDOWN_SHARE:
        road = rng.choice(streets.roads)
        before_end_m = rng.uniform(5, 15)
        yield _standing_vehicle(streets, road, rng.randrange(road.lanes), before_end_m, duration_s)


def _standing_vehicle(
    streets: Streets, road: Road, lane: int, before_end_m: float, duration_s: int
) -> Element:
    """Return a vehicle that stands near the end of a lane from the start of the episode."""
    edge, index = road.edges[0], lane + streets.has_pedestrians  # Lane 0 may be a pavement.
    vehicle = element("vehicle", id=f"standing{lane}", depart=0, departLane=index, departPos="stop")
    vehicle.append(element("route", edges=edge))
    stop = {"lane": f"{edge}_{index}", "endPos": f"{-before_end_m:.1f}", "friendlyPos": "true"}
    vehicle.append(element("stop", duration=duration_s, **stop))
    return vehicle
