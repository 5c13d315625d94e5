"""This module draws a town's streets: one to nine junctions, with netconvert's signal programs."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

from traffic_env.scenario.writing import element, write_network

GridPoint = tuple[int, int]
"""A column and a row. Traffic enters and leaves at the points around the grid of junctions."""

_SHAPES = ((1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (2, 2), (3, 2), (3, 3))
_BLOCKS_M = (50, 80, 120, 180, 250, 350)
_ARMS_M = (100, 200, 300)
_LANES = (1, 1, 2, 2, 3)
_SPEEDS_MPS = (8.33, 13.89, 13.89, 16.67)
_POCKET_M = 40
_POCKETS, _T_JUNCTIONS, _UNSIGNALLED, _PEDESTRIANS = 0.4, 0.3, 0.15, 0.25
"""The fractions of streets, outer junctions, junctions and towns that have these, in order."""


@dataclass(frozen=True)
class Road:
    """A Road is one direction of a street, from one grid point to the next."""

    source: GridPoint
    target: GridPoint
    lanes: int
    speed_mps: float
    has_pocket: bool
    """Whether a turning lane is added just before the junction. If not, left turns share a lane."""

    @property
    def edges(self) -> list[str]:
        """Return the ids of the road's SUMO edges. A turning pocket is an edge of its own."""
        name = f"{_name(self.source)}-{_name(self.target)}"
        return [name, f"{name}p"] if self.has_pocket else [name]

    @property
    def heading(self) -> GridPoint:
        """Return the road's direction, as a step in columns and rows."""
        return self.target[0] - self.source[0], self.target[1] - self.source[1]


class Streets:
    """Streets draws a town's junctions, roads and lights from a random generator."""

    def __init__(self, rng: random.Random) -> None:
        columns, rows = rng.choice(_SHAPES)
        self.junctions = list(itertools.product(range(1, columns + 1), range(1, rows + 1)))
        self._xs, self._ys = _positions(rng, columns), _positions(rng, rows)
        self.has_pedestrians = rng.random() < _PEDESTRIANS
        self.roads: list[Road] = []
        for row in range(1, rows + 1):
            self._add_street(rng, [(column, row) for column in range(columns + 2)])
        for column in range(1, columns + 1):
            self._add_street(rng, [(column, row) for row in range(rows + 2)])
        for junction in self.junctions:
            arms = [road.source for road in self.entries if road.target == junction]
            if arms and rng.random() < _T_JUNCTIONS:
                removed = arms[-1]
                self.roads = [r for r in self.roads if removed not in (r.source, r.target)]
        self.lights = [self.junctions[0]]
        self.lights += [each for each in self.junctions[1:] if rng.random() >= _UNSIGNALLED]
        self._layouts = {
            light: rng.choice(["opposites"] * 4 + ["incoming"]) for light in self.lights
        }
        self._options = {
            "tls.yellow.time": rng.choice([3, 3, 3, 4, 5]),
            "tls.allred.time": rng.choice([0, 0, 1, 2]),
            "tls.cycle.time": rng.choice([60, 72, 90]),
            "tls.left-green.time": 6,
            "sidewalks.guess": self.has_pedestrians,
            "sidewalks.guess.max-speed": 20,
            "crossings.guess": self.has_pedestrians,
            "crossings.guess.speed-threshold": 20,
        }

    @property
    def entries(self) -> list[Road]:
        """Return the roads on which traffic enters the town."""
        return [road for road in self.roads if road.source not in self.junctions]

    def onward(self, road: Road) -> list[Road]:
        """Return the roads that can follow `road` without a U-turn. None follow an exit."""
        return [r for r in self.roads if r.source == road.target and r.target != road.source]

    def write(self, path: Path) -> None:
        """Write the streets as a SUMO network file."""
        options = [f"--{key}={value}".lower() for key, value in self._options.items()]
        write_network(path, options, node=self._nodes(), edge=self._edges())

    def _add_street(self, rng: random.Random, points: list[GridPoint]) -> None:
        lanes, speed_mps = rng.choice(_LANES), rng.choice(_SPEEDS_MPS)
        has_pockets = lanes < max(_LANES) and rng.random() < _POCKETS
        for source, target in (*itertools.pairwise(points), *itertools.pairwise(points[::-1])):
            is_long = math.dist(self._at(source), self._at(target)) > 2.5 * _POCKET_M
            has_pocket = has_pockets and is_long and target in self.junctions
            self.roads.append(Road(source, target, lanes, speed_mps, has_pocket))

    def _at(self, point: GridPoint) -> tuple[int, int]:
        return self._xs[point[0]], self._ys[point[1]]

    def _nodes(self) -> Iterator[Element]:
        for point in sorted({road.source for road in self.roads}):
            x, y = self._at(point)
            node = element("node", id=_name(point), x=x, y=y, type="priority")
            if point in self.lights:
                node.attrib |= {"type": "traffic_light", "tlLayout": self._layouts[point]}
            yield node
        for road in self.roads:
            if road.has_pocket:
                (x, y), (east, north) = self._at(road.target), road.heading
                x, y = x - east * _POCKET_M, y - north * _POCKET_M
                yield element("node", id=road.edges[1], x=x, y=y)

    def _edges(self) -> Iterator[Element]:
        for road in self.roads:
            nodes = [_name(road.source), *road.edges[1:], _name(road.target)]
            for extra, (source, target) in enumerate(itertools.pairwise(nodes)):
                yield element(
                    "edge",
                    id=road.edges[extra],
                    numLanes=road.lanes + extra,
                    speed=road.speed_mps,
                    priority=road.lanes,
                    **{"from": source, "to": target},
                )


def _positions(rng: random.Random, junctions: int) -> list[int]:
    blocks_m = rng.choices(_BLOCKS_M, k=junctions - 1)
    return [0, *itertools.accumulate([rng.choice(_ARMS_M), *blocks_m, rng.choice(_ARMS_M)])]


def _name(point: GridPoint) -> str:
    return f"{'ABCDEFG'[point[0]]}{point[1]}"
