"""This module generates the built-in scenario, an arterial with five lights.

The demand runs from the morning peak to the evening one. The existing plan is what a traffic
engineer would install for it: one cycle for the whole road, greens split by each light's busiest
flows (Webster, 1958), and offsets for a green wave.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from traffic_env.scenario import Scenario
from traffic_env.scenario.writing import (
    element,
    load_generated,
    write_config,
    write_network,
    write_xml,
)

__all__ = ["arterial_scenario", "write_arterial"]

LIGHTS = ("A", "B", "C", "D", "E")
DURATION_S = 1800
SPACING_M = 300
SIDE_STREET_M = 200
POCKET_M = 60
SPEED_MPS = 13.89

# Vehicles an hour in each third of the episode.
EASTBOUND = (800, 500, 350)
WESTBOUND = (350, 500, 800)
SIDE_STREETS = {
    "A": (90, 140, 90),
    "B": (60, 80, 60),
    "C": (140, 220, 140),
    "D": (60, 80, 60),
    "E": (90, 140, 90),
}
TURN_SHARE = 0.05
"""The fraction of the arterial's traffic that turns to each side at each light."""
CROSS_SHARE = 0.4
"""The fraction of a side street's traffic that crosses. The rest turns left and right equally."""

CYCLE_S = 44
YELLOW_S = 3
MIN_GREEN_S = 5
SATURATION_PER_HOUR = 1800
SIDE_SATURATION_PER_HOUR = 1200

_ROAD = ("W", *LIGHTS, "X")


@functools.cache
def arterial_scenario(begin: str | float | None = None, end: str | float | None = None) -> Scenario:
    """Build the arterial in memory.

    Args:
        begin: Replaces the begin of 0 s. It is in seconds, or a clock time like `0:10:00`.
        end: Replaces the end of 1,800 s, in the same form.

    Returns:
        The scenario.

    Raises:
        ScenarioError: A time cannot be read, or the end is not after the begin.
    """
    return load_generated("the built-in arterial", write_arterial, begin, end)


def write_arterial(folder: Path, cycle_s: int = CYCLE_S) -> Path:
    """Write the arterial as ordinary SUMO files.

    Args:
        folder: An existing folder.
        cycle_s: The cycle of the existing plan.

    Returns:
        The path of the `.sumocfg`.
    """
    network = folder / "arterial.net.xml"
    write_network(network, node=_nodes(), edge=_edges(), connection=_connections())
    net = ElementTree.parse(network)
    _install_plan(net.getroot(), cycle_s)
    net.write(network, encoding="utf-8")
    write_xml(folder / "arterial.rou.xml", "routes", _flows())
    options = {
        "net-file": "arterial.net.xml",
        "route-files": "arterial.rou.xml",
        "begin": 0,
        "end": DURATION_S,
    }
    return write_config(folder / "arterial.sumocfg", options)


def _nodes() -> Iterator[ElementTree.Element]:
    for index, name in enumerate(_ROAD):
        x = index * SPACING_M
        if name not in LIGHTS:
            yield element("node", id=name, x=x, y=0)
            continue
        yield element("node", id=name, x=x, y=0, type="traffic_light")
        yield element("node", id=f"{name}n", x=x, y=SIDE_STREET_M)
        yield element("node", id=f"{name}s", x=x, y=-SIDE_STREET_M)
        yield element("node", id=f"{name}w", x=x - POCKET_M, y=0)
        yield element("node", id=f"{name}e", x=x + POCKET_M, y=0)


def _edges() -> Iterator[ElementTree.Element]:
    def edge(source: str, target: str, lanes: int) -> ElementTree.Element:
        ends = {"from": source, "to": target}
        return element("edge", id=f"{source}-{target}", numLanes=lanes, speed=SPEED_MPS, **ends)

    for road in (_ROAD, _ROAD[::-1]):
        for source, target in itertools.pairwise(_path(road)):
            yield edge(source, target, 3 if target in LIGHTS else 2)
    for light, side in itertools.product(LIGHTS, "ns"):
        yield edge(light + side, light, 2)
        yield edge(light, light + side, 1)


def _connections() -> Iterator[ElementTree.Element]:
    def link(path: tuple[str, ...], from_lane: int, to_lane: int) -> ElementTree.Element:
        ends = {"from": "-".join(path[:2]), "to": "-".join(path[1:])}
        return element("connection", fromLane=from_lane, toLane=to_lane, **ends)

    for index, light in enumerate(LIGHTS):
        east, west = _path(_ROAD[index + 1 :])[1], _path(_ROAD[index + 1 :: -1])[1]
        north, south = f"{light}n", f"{light}s"
        for pocket, right, ahead, left in (
            (f"{light}w", south, east, north),
            (f"{light}e", north, west, south),
        ):
            yield link((pocket, light, right), 0, 0)
            yield link((pocket, light, ahead), 0, 0)
            yield link((pocket, light, ahead), 1, 1)
            yield link((pocket, light, left), 2, 0)
        for street, right, ahead, left in ((north, west, south, east), (south, east, north, west)):
            yield link((street, light, right), 0, 0)
            yield link((street, light, ahead), 0, 0)
            yield link((street, light, left), 1, 1)


def _path(stops: tuple[str, ...]) -> list[str]:
    """Return a route's node ids: those in `stops`, plus the start of each turning lane passed.

    A turning lane lies before each light that the route reaches along the arterial.
    """
    nodes = [stops[0]]
    for source, target in itertools.pairwise(stops):
        if target in LIGHTS and source in _ROAD:
            nodes.append(target + ("w" if _ROAD.index(source) < _ROAD.index(target) else "e"))
        nodes.append(target)
    return nodes


def _demand(third: int) -> Iterator[tuple[list[str], float]]:
    """Yield each route's nodes and its vehicles an hour, in third 0, 1 or 2 of the episode."""

    def along(
        stops: tuple[str, ...], road: tuple[str, ...], rate: float
    ) -> Iterator[tuple[list[str], float]]:
        for light in road[:-1]:
            stops = (*stops, light)
            for side in "ns":
                yield _path((*stops, light + side)), rate * TURN_SHARE
            rate *= 1 - 2 * TURN_SHARE
        yield _path((*stops, road[-1])), rate

    yield from along(("W",), _ROAD[1:], EASTBOUND[third])
    yield from along(("X",), _ROAD[-2::-1], WESTBOUND[third])
    for index, light in enumerate(LIGHTS):
        rate = SIDE_STREETS[light][third]
        for side, other in ("ns", "sn"):
            yield [light + side, light, light + other], rate * CROSS_SHARE
            for road in (_ROAD[index + 2 :], _ROAD[index::-1]):
                yield from along((light + side, light), road, rate * (1 - CROSS_SHARE) / 2)


def _flows() -> Iterator[ElementTree.Element]:
    for third in range(3):
        for nodes, rate in _demand(third):
            flow = element(
                "flow",
                id=f"{nodes[0]}-{nodes[-1]}-{third}",
                begin=third * DURATION_S // 3,
                end=(third + 1) * DURATION_S // 3,
                probability=f"{rate / 3600:.6f}",
                departLane="best",
                departSpeed="max",
            )
            flow.append(element("route", edges=" ".join(map("-".join, itertools.pairwise(nodes)))))
            yield flow


def _install_plan(net: ElementTree.Element, cycle_s: int) -> None:
    """Give each light three greens: the arterial, its protected left turns, and the side street.

    The programs in the network's XML tree, `net`, are replaced in place. Each lasts `cycle_s`, is
    split by the peak flows, and is offset from its neighbours by half a cycle.
    """
    peak_flows: Counter[str] = Counter()
    for third in range(3):
        flows: Counter[str] = Counter()
        for nodes, rate in _demand(third):
            for source, target in itertools.pairwise(nodes):
                flows[f"{source}-{target}"] += round(rate)
        peak_flows |= flows
    for logic in net.iter("tlLogic"):
        light = logic.attrib["id"]
        links = sorted(
            net.findall(f"connection[@tl='{light}']"), key=lambda c: int(c.attrib["linkIndex"])
        )
        movements = [(c.attrib["from"][1] in "we", c.attrib["dir"] == "l") for c in links]
        main = max(peak_flows[f"{light}{end}-{light}"] for end in "we") / (2 * SATURATION_PER_HOUR)
        side = max(peak_flows[f"{light}{end}-{light}"] for end in "ns") / SATURATION_PER_HOUR
        spare_s = cycle_s - 3 * YELLOW_S - MIN_GREEN_S
        side_s = max(MIN_GREEN_S, round(spare_s * side / (main + side)))
        # The four signals are: arterial ahead, arterial left, side street ahead, side street left.
        phases = [
            ("Ggrr", spare_s - side_s),
            ("ygrr", YELLOW_S),
            ("rGrr", MIN_GREEN_S),
            ("ryrr", YELLOW_S),
            ("rrGg", side_s),
            ("rryy", YELLOW_S),
        ]
        logic[:] = [
            element(
                "phase",
                duration=duration_s,
                state="".join(signals[2 * (not on_main) + left] for on_main, left in movements),
            )
            for signals, duration_s in phases
        ]
        # Neighbours are offset by half a cycle, which is about the travel time between them.
        # That gives a green wave in both directions.
        logic.set("offset", str(LIGHTS.index(light) % 2 * cycle_s // 2))
