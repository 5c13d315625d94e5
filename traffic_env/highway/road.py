"""This module generates the highway and its traffic as an ordinary SUMO scenario."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from traffic_env.highway.settings import HighwaySettings
from traffic_env.scenario import Scenario
from traffic_env.scenario.writing import (
    element,
    load_generated,
    write_config,
    write_network,
    write_xml,
)

MAIN = ("before", "between", "after")
RAMPS = ("on_ramp", "off_ramp")
AUTOMATED = "automated"
"""The id of the automated cars' flow. SUMO names them `automated.0`, `automated.1` and so on."""
MIN_GAP_M = 2.5
MERGING_LANE, RAMP_LANE = "before_0", "on_ramp_0"
"""The two lanes that meet at the merge."""
PAST_MERGE = "between"
"""The edge just beyond the merge, which all vehicles take."""
KEEP_LANE = 0
"""SUMO's lane change mode in which a vehicle never changes lanes."""

_RAMP_ANGLE = math.radians(20)


def highway_scenario(settings: HighwaySettings) -> Scenario:
    """Build the highway that `settings` describes, and return it as a scenario."""
    source = f"the built-in {_name(settings)}"
    return load_generated(source, lambda folder: write_highway(folder, settings))


def write_highway(folder: Path, settings: HighwaySettings) -> Path:
    """Write the scenario's files into `folder`, and return the path of its `.sumocfg`."""
    HighwaySettings.check(settings)
    write_network(
        folder / "highway.net.xml",
        node=_nodes(settings),
        edge=_edges(settings),
        connection=_connections(settings),
    )
    write_xml(folder / "highway.rou.xml", "routes", _demand(settings))
    options = {
        "net-file": "highway.net.xml",
        "route-files": "highway.rou.xml",
        "begin": 0,
        "end": settings.duration_s,
        "step-length": settings.step_s,
        # A collision is two cars touching, and takes both off the road.
        "collision.mingap-factor": 0,
        "collision.action": "remove",
    }
    return write_config(folder / f"{_name(settings)}.sumocfg", options)


def automated_ids(settings: HighwaySettings) -> list[str]:
    """Return the ids of all automated cars that are due to depart in an episode."""
    per_s = settings.main_per_hour * settings.automated_share / 3600
    return [f"{AUTOMATED}.{number}" for number in range(math.ceil(settings.duration_s * per_s))]


def is_automated(vehicle: str) -> bool:
    """Return whether the vehicle with this id is an automated car."""
    return vehicle.startswith(f"{AUTOMATED}.")


def main_edges(settings: HighwaySettings) -> tuple[str, ...]:
    """Return the edges of the main road, in driving order."""
    return MAIN[:2] if settings.off_ramp_m is None else MAIN


def edge_limits_mps(settings: HighwaySettings) -> dict[str, float]:
    """Return the speed limit of each edge, including the ramps."""
    ramps = RAMPS[:1] if settings.off_ramp_m is None else RAMPS
    return {
        **dict.fromkeys(main_edges(settings), settings.speed_mps),
        **dict.fromkeys(ramps, settings.ramp_speed_mps),
    }


def _name(settings: HighwaySettings) -> str:
    return "merge" if settings.off_ramp_m is None else "highway"


def _nodes(settings: HighwaySettings) -> Iterator[Element]:
    along_m, aside_m = (settings.ramp_length_m * f(_RAMP_ANGLE) for f in (math.cos, math.sin))
    yield element("node", id="start", x=0, y=0)
    yield element("node", id="merge", x=settings.on_ramp_m, y=0, type="zipper")
    yield element("node", id="end", x=settings.length_m, y=0)
    yield element("node", id="entry", x=settings.on_ramp_m - along_m, y=-aside_m)
    if settings.off_ramp_m is not None:
        yield element("node", id="diverge", x=settings.off_ramp_m, y=0)
        yield element("node", id="exit", x=settings.off_ramp_m + along_m, y=-aside_m)


def _edges(settings: HighwaySettings) -> Iterator[Element]:
    ends = {
        "before": ("start", "merge"),
        "between": ("merge", "end" if settings.off_ramp_m is None else "diverge"),
        "after": ("diverge", "end"),
        "on_ramp": ("entry", "merge"),
        "off_ramp": ("diverge", "exit"),
    }
    for name, limit_mps in edge_limits_mps(settings).items():
        source, target = ends[name]
        lanes, priority = (settings.lanes, 2) if name in MAIN else (1, 1)
        kind = {"numLanes": lanes, "speed": limit_mps, "priority": priority}
        yield element("edge", id=name, **{"from": source, "to": target}, **kind)


def _connections(settings: HighwaySettings) -> Iterator[Element]:
    lanes = range(settings.lanes)
    links = [(*pair, lane) for pair in itertools.pairwise(main_edges(settings)) for lane in lanes]
    links.append(("on_ramp", "between", 0))
    if settings.off_ramp_m is not None:
        links.append(("between", "off_ramp", 0))
    for source, target, lane in links:
        yield element("connection", **{"from": source, "to": target}, fromLane=lane, toLane=lane)


def _human_routes(first: str, settings: HighwaySettings) -> Element:
    if settings.off_ramp_m is None:
        return element("route", id=f"from_{first}", edges=f"{first} between")
    routes = element("routeDistribution", id=f"from_{first}")
    for last, share in (("after", 1 - settings.exit_share), ("off_ramp", settings.exit_share)):
        edges = f"{first} between {last}"
        routes.append(element("route", id=f"{first}_{last}", edges=edges, probability=share))
    return routes


def _demand(settings: HighwaySettings) -> Iterator[Element]:
    driver = {"carFollowModel": "IDM", "minGap": MIN_GAP_M}
    yield element("vType", id="human", **driver)
    yield element("vType", id=AUTOMATED, speedDev=0, color="red", **driver)
    yield element("route", id="through", edges=" ".join(main_edges(settings)))
    for first in ("before", "on_ramp"):
        yield _human_routes(first, settings)
    automated_per_hour = settings.main_per_hour * settings.automated_share
    for name, kind, route, per_hour in (
        (AUTOMATED, AUTOMATED, "through", automated_per_hour),
        ("human", "human", "from_before", settings.main_per_hour - automated_per_hour),
        ("ramp", "human", "from_on_ramp", settings.ramp_per_hour),
    ):
        if count := math.ceil(settings.duration_s * per_hour / 3600):
            yield element(
                "flow",
                id=name,
                type=kind,
                route=route,
                begin=0,
                number=count,
                period=3600 / per_hour,
                departLane="free",
                departSpeed=settings.entry_speed,
            )
