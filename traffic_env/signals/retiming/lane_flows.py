"""The demand as the lights meet it: on each lane and link, and from one light to the next."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.network import Light
from traffic_env.signals.retiming.route_counts import Demand

_BALANCING_ROUNDS = 10
_JUNCTION_S = 1.0
"""The drive from one edge to the next."""


class Platoon(NamedTuple):
    """Vehicles that pass one light's link and then another's."""

    source: int
    source_link: int
    target: int
    target_link: int
    drive_s: int


@dataclass(frozen=True)
class Flows:
    by_lane: list[Array]
    """For each light, the cars a second by link, with a row for each approach in each period."""
    platoons: dict[Platoon, float]


class _Turn(NamedTuple):
    light: int
    ways: tuple[tuple[int, int], ...]
    """The approaches, each with its link, that a vehicle may take."""


def flows_of(lights: Sequence[Light], demand: Demand) -> Flows:
    lanes: dict[tuple[str, str], list[tuple[int, int, int]]] = defaultdict(list)
    for number, light in enumerate(lights):
        for index, approach in enumerate(light.approaches):
            for link, beyond in approach.exits:
                lanes[approach.edge, beyond].append((number, index, link))

    def turn_of(edges: tuple[str, str], vehicle_class: str) -> _Turn:
        number = lanes[edges][0][0]
        ways = [(index, link) for light, index, link in lanes[edges] if light == number]
        classes = [lights[number].approaches[index].classes for index, _ in ways]
        usable = [w for w, c in zip(ways, classes, strict=True) if not c or vehicle_class in c]
        return _Turn(number, tuple(usable or ways))

    periods = sorted({journey.period for journey in demand.per_s}) or [0]
    turns: dict[tuple[int, int], dict[_Turn, float]] = defaultdict(lambda: defaultdict(float))
    platoons: dict[Platoon, float] = defaultdict(float)
    for (edges, vehicle_class, period), per_s in demand.per_s.items():
        previous, drive_s = None, 0.0
        for pair in itertools.pairwise(edges):
            drive_s += demand.drive_s[pair[0]] + _JUNCTION_S
            if pair in lanes:
                turn = turn_of(pair, vehicle_class)
                turns[turn.light, period][turn] += per_s
                here = turn.light, turn.ways[0][1]
                if previous and previous[0] != turn.light:
                    platoons[Platoon(*previous, *here, round(drive_s))] += per_s / len(periods)
                previous, drive_s = here, 0.0
    by_lane = [
        np.vstack([_balanced(light, turns[number, period]) for period in periods])
        for number, light in enumerate(lights)
    ]
    return Flows(by_lane, platoons)


def _balanced(light: Light, turns: dict[_Turn, float]) -> Array:
    """Where a turn has several lanes, drivers take the emptiest, a part of them in each round."""
    flows = np.zeros((len(light.approaches), len(light.links)))
    fewest_choices_first = sorted(turns, key=lambda turn: len(turn.ways))
    for turn in fewest_choices_first * _BALANCING_ROUNDS:
        way = min(turn.ways, key=lambda way: flows[way[0]].sum())
        flows[way] += turns[turn] / _BALANCING_ROUNDS
    return flows
