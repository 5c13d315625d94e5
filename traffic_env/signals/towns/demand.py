"""This module draws a town's traffic: moderate at a scale of 1, and saturating at about 2."""

import random
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from traffic_env.scenario.writing import element
from traffic_env.signals.towns.streets import GridPoint, Road, Streets

DURATION_S = 1200
_PERIODS = 3
_ROUTES_PER_ENTRY = 10
_LOAD = 0.36
"""The busiest junction's flow, as a fraction of what it could carry if it never switched."""
_SATURATION_PER_S = 0.5
_YIELDING_PER_S = 0.25
"""The saturation flow at a junction without a light."""

Route = tuple[Road, ...]


def flows(streets: Streets, rng: random.Random) -> Iterator[Element]:
    """Yield the elements of the town's route file: vehicle types, pedestrians and vehicle flows."""
    rates = _rates(streets, rng)
    factor = _LOAD / _highest_load(streets, rates)
    yield _vehicle_types(rng)
    if streets.has_pedestrians:
        yield from _pedestrians(streets, rng)
    for period in range(_PERIODS):
        fluctuations = {entry: rng.uniform(0.7, 1.3) for entry in streets.entries}
        for number, (route, rate) in enumerate(rates.items()):
            flow = element(
                "flow",
                id=f"{period}-{number}",
                type="mixed",
                begin=period * DURATION_S // _PERIODS,
                end=(period + 1) * DURATION_S // _PERIODS,
                period=f"exp({factor * rate * fluctuations[route[0]]:.5f})",
                departLane="best",
                departSpeed="max",
            )
            flow.append(element("route", edges=" ".join(e for road in route for e in road.edges)))
            yield flow


def _rates(streets: Streets, rng: random.Random) -> dict[Route, float]:
    """Draw random routes through a town, and return each one's relative weight in the demand."""
    rates: dict[Route, float] = defaultdict(float)
    ahead = rng.uniform(3, 10)
    for entry in streets.entries:
        rate = entry.lanes * rng.uniform(0.3, 1.0)
        for _ in range(_ROUTES_PER_ENTRY):
            route = [entry]
            while exits := [r for r in streets.onward(route[-1]) if r not in route]:
                weights = [
                    r.lanes * (ahead if r.heading == route[-1].heading else 1) for r in exits
                ]
                route += rng.choices(exits, weights)
            rates[tuple(route)] += rate
    return rates


def _highest_load(streets: Streets, rates: dict[Route, float]) -> float:
    per_lane: dict[Road, float] = defaultdict(float)
    for route, rate in rates.items():
        for road in route:
            per_lane[road] += rate / road.lanes

    def load(junction: GridPoint) -> float:
        busiest = [0.0, 0.0]
        for road, rate in per_lane.items():
            if road.target == junction:
                axis = abs(road.heading[0])
                busiest[axis] = max(busiest[axis], rate)
        return sum(busiest) / (_SATURATION_PER_S if junction in streets.lights else _YIELDING_PER_S)

    return max(map(load, streets.junctions))


def _vehicle_types(rng: random.Random) -> Element:
    trucks = rng.choice([0.0, 0.03, 0.1])
    length_m, gap_m = rng.choice([(5.0, 2.5), (4.3, 1.5)])
    types = element("vTypeDistribution", id="mixed")
    types.append(element("vType", id="car", length=length_m, minGap=gap_m, probability=1 - trucks))
    types.append(element("vType", id="truck", vClass="truck", probability=trucks))
    return types


def _pedestrians(streets: Streets, rng: random.Random) -> Iterator[Element]:
    per_s = rng.uniform(0.005, 0.02)
    for number, light in enumerate(streets.lights * 2):
        source, target = rng.sample([road for road in streets.roads if road.target == light], 2)
        flow = element(
            "personFlow",
            id=f"walker{number}",
            begin=0,
            end=DURATION_S,
            probability=f"{per_s:.4f}",
            departPos=-10,
        )
        ends = {"from": source.edges[-1], "to": target.edges[-1]}
        flow.append(element("walk", arrivalPos=-10, **ends))
        yield flow
