"""The highway and its traffic, as an ordinary SUMO scenario."""

import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from traffic_env.highway.settings import HighwaySettings
from traffic_env.scenario import Scenario
from traffic_env.scenario.generated import generated_scenario
from traffic_env.scenario.writing import element, write_config, write_network, write_xml

MAIN = ("before", "between", "after")
RAMPS = ("on_ramp", "off_ramp")
AUTOMATED = "automated"
"""The flow of automated cars. SUMO calls them `automated.0`, `automated.1` and so on."""
MIN_GAP_M = 2.5

_RAMP_ANGLE = math.radians(20)


def highway_scenario(settings: HighwaySettings) -> Scenario:
    return generated_scenario(
        "the built-in highway", lambda folder: write_highway(folder, settings)
    )


def write_highway(folder: Path, settings: HighwaySettings) -> Path:
    """Write the scenario's files, and return its `.sumocfg`."""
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
        "end": _duration_s(settings),
        "step-length": settings.step_s,
        # A collision is two cars touching, and takes both off the road.
        "collision.mingap-factor": 0,
        "collision.action": "remove",
    }
    return write_config(folder / "highway.sumocfg", options)


def automated_ids(settings: HighwaySettings) -> list[str]:
    """All that are due in an episode."""
    per_s = settings.main_per_hour * settings.automated_share / 3600
    return [f"{AUTOMATED}.{number}" for number in range(math.ceil(_duration_s(settings) * per_s))]


def _duration_s(settings: HighwaySettings) -> float:
    return round((settings.warmup_steps + settings.episode_steps) * settings.step_s, 3)


def _nodes(settings: HighwaySettings) -> Iterator[Element]:
    along_m, aside_m = (settings.ramp_length_m * f(_RAMP_ANGLE) for f in (math.cos, math.sin))
    yield element("node", id="start", x=0, y=0)
    yield element("node", id="merge", x=settings.on_ramp_m, y=0, type="zipper")
    yield element("node", id="diverge", x=settings.off_ramp_m, y=0)
    yield element("node", id="end", x=settings.length_m, y=0)
    yield element("node", id="entry", x=settings.on_ramp_m - along_m, y=-aside_m)
    yield element("node", id="exit", x=settings.off_ramp_m + along_m, y=-aside_m)


def _edges(settings: HighwaySettings) -> Iterator[Element]:
    main = {"numLanes": settings.lanes, "speed": settings.speed_mps, "priority": 2}
    ramp = {"numLanes": 1, "speed": settings.ramp_speed_mps, "priority": 1}
    ends = ("start merge", "merge diverge", "diverge end", "entry merge", "diverge exit")
    for name, nodes in zip((*MAIN, *RAMPS), ends, strict=True):
        source, target = nodes.split()
        kind = main if name in MAIN else ramp
        yield element("edge", id=name, **{"from": source, "to": target}, **kind)


def _connections(settings: HighwaySettings) -> Iterator[Element]:
    ways = [(*MAIN[i : i + 2], lane) for i in (0, 1) for lane in range(settings.lanes)]
    for source, target, lane in [*ways, ("on_ramp", "between", 0), ("between", "off_ramp", 0)]:
        yield element("connection", **{"from": source, "to": target}, fromLane=lane, toLane=lane)


def _demand(settings: HighwaySettings) -> Iterator[Element]:
    driver = {"carFollowModel": "IDM", "minGap": MIN_GAP_M}
    yield element("vType", id="human", **driver)
    yield element("vType", id=AUTOMATED, speedDev=0, color="red", **driver)
    yield element("route", id="through", edges=" ".join(MAIN))
    for first in ("before", "on_ramp"):
        routes = element("routeDistribution", id=f"from_{first}")
        for last, share in (("after", 1 - settings.exit_share), ("off_ramp", settings.exit_share)):
            edges = f"{first} between {last}"
            routes.append(element("route", id=f"{first}_{last}", edges=edges, probability=share))
        yield routes
    automated_per_hour = settings.main_per_hour * settings.automated_share
    for name, kind, route, per_hour in (
        (AUTOMATED, AUTOMATED, "through", automated_per_hour),
        ("human", "human", "from_before", settings.main_per_hour - automated_per_hour),
        ("ramp", "human", "from_on_ramp", settings.ramp_per_hour),
    ):
        if count := math.ceil(_duration_s(settings) * per_hour / 3600):
            yield element(
                "flow",
                id=name,
                type=kind,
                route=route,
                begin=0,
                number=count,
                period=3600 / per_hour,
                departLane="free",
                departSpeed="max",
            )
