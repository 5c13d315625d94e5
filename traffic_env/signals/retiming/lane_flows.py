"""This module assigns route counts to lanes and links, and to platoons between lights."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.network import Light
from traffic_env.signals.retiming.route_counts import RouteCounts

_BALANCING_ROUNDS = 10
_JUNCTION_S = 1.0
"""The travel time from the end of one edge to the start of the next."""


class Platoon(NamedTuple):
    """A Platoon identifies the vehicles that pass one light's link and then another light's."""

    source: int
    source_link: int
    target: int
    target_link: int
    travel_s: int


@dataclass(frozen=True)
class LaneFlows:
    """LaneFlows holds the flows at each light and between lights, in cars a second."""

    by_lane: list[Array]
    """For each light, a row for each approach in each period, and a column for each link."""
    platoons: dict[Platoon, float]


class _Movement(NamedTuple):
    """A _Movement is a turn from one edge to another at one light."""

    light: int
    options: tuple[tuple[int, int], ...]
    """The pairs of an approach and a link that a vehicle may use for this movement."""


def assign_flows(lights: Sequence[Light], counts: RouteCounts) -> LaneFlows:
    """Return the flows that these route counts put on the lights' lanes and between the lights."""
    lanes: dict[tuple[str, str], list[tuple[int, int, int]]] = defaultdict(list)
    for number, light in enumerate(lights):
        for index, approach in enumerate(light.approaches):
            for link, beyond in approach.exits:
                lanes[approach.edge, beyond].append((number, index, link))

    def movement_of(edges: tuple[str, str], vehicle_class: str) -> _Movement:
        number = lanes[edges][0][0]
        options = [(index, link) for light, index, link in lanes[edges] if light == number]
        classes = [lights[number].approaches[index].classes for index, _ in options]
        usable = [w for w, c in zip(options, classes, strict=True) if not c or vehicle_class in c]
        return _Movement(number, tuple(usable or options))

    periods = sorted({route.period for route in counts.per_s}) or [0]
    movements: dict[tuple[int, int], dict[_Movement, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    platoons: dict[Platoon, float] = defaultdict(float)
    for (edges, vehicle_class, period), per_s in counts.per_s.items():
        previous, travel_s = None, 0.0
        for pair in itertools.pairwise(edges):
            travel_s += counts.travel_s[pair[0]] + _JUNCTION_S
            if pair in lanes:
                movement = movement_of(pair, vehicle_class)
                movements[movement.light, period][movement] += per_s
                here = movement.light, movement.options[0][1]
                if previous and previous[0] != movement.light:
                    platoons[Platoon(*previous, *here, round(travel_s))] += per_s / len(periods)
                previous, travel_s = here, 0.0
    by_lane = [
        np.vstack([_balanced(light, movements[number, period]) for period in periods])
        for number, light in enumerate(lights)
    ]
    return LaneFlows(by_lane, platoons)


def _balanced(light: Light, movements: dict[_Movement, float]) -> Array:
    """Spread each turn's flow over the lanes that allow it, so that lane loads even out.

    The result holds the flows by approach and link. In each round, a part of the drivers takes the
    emptiest lane.
    """
    flows = np.zeros((len(light.approaches), len(light.links)))
    fewest_choices_first = sorted(movements, key=lambda movement: len(movement.options))
    for movement in fewest_choices_first * _BALANCING_ROUNDS:
        option = min(movement.options, key=lambda option: flows[option[0]].sum())
        flows[option] += movements[movement] / _BALANCING_ROUNDS
    return flows
