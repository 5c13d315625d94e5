"""This module builds small scenarios with SUMO's own tools."""

import gzip
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import sumo

from traffic_env.binaries import binary

GAME = Path(sumo.SUMO_HOME, "tools", "game")
CASES = Path(__file__).parents[1] / "cases"
"""This folder has small inputs that invite a wrong result, each named for its fault."""


def tool(name, folder, arguments):
    """Run one of SUMO's programs or Python tools in a folder."""
    script = [sys.executable, str(Path(sumo.SUMO_HOME, "tools", name))]
    command = script if name.endswith(".py") else [binary(name)]
    environment = {**os.environ, "SUMO_HOME": sumo.SUMO_HOME}
    subprocess.run(
        [*command, *arguments], cwd=folder, env=environment, check=True, capture_output=True
    )


def write_config(path, **options):
    """Write a .sumocfg with these options, and return its path."""
    entries = (f'<{key.replace("_", "-")} value="{value}"/>' for key, value in options.items())
    path.write_text(f"<configuration>{''.join(entries)}</configuration>", encoding="utf-8")
    return path


def tiny(folder, netgenerate=""):
    """Build four minutes of traffic at two lights, A0 and B0, and return the .sumocfg.

    Nearly all traffic goes east.
    """
    folder.mkdir(parents=True, exist_ok=True)
    grid = "--grid --grid.x-number 2 --grid.y-number 1 --grid.length 120 --grid.attach-length 120"
    options = f"{grid} --tls.set A0,B0 --no-turnarounds -o tiny.net.xml {netgenerate}"
    tool("netgenerate", folder, options.split())
    (folder / "tiny.rou.xml").write_text(
        """<routes>
        <flow id="east" begin="0" end="240" probability="0.2" from="left0A0" to="B0right0"/>
        <flow id="up" begin="0" end="240" probability="0.03" from="bottom0A0" to="A0top0"/>
        <flow id="down" begin="0" end="240" probability="0.03" from="top1B0" to="B0bottom1"/>
        </routes>"""
    )
    return write_config(
        folder / "tiny.sumocfg", net_file="tiny.net.xml", route_files="tiny.rou.xml", end=240
    )


def wizard(folder):
    """Build a scenario like those of the OSM web wizard, and return the .sumocfg.

    It has gzipped files, actuated and joined lights, crossings, a railway, several route files,
    outputs inside an additional file, and no end time.
    """
    folder.mkdir(parents=True)
    lights = {"mid": (0, 0), "twin1": (200, 0), "twin2": (218, 0)}
    ends = {
        "w": (-200, 0),
        "e": (500, 0),
        "n": (0, 150),
        "s": (0, -150),
        "n2": (200, 150),
        "s2": (218, -150),
    }
    rails = {"r1": (350, 300), "r2": (350, -300)}
    nodes = [
        f'<node id="{n}" x="{x}" y="{y}" type="traffic_light"/>' for n, (x, y) in lights.items()
    ]
    nodes += [f'<node id="{n}" x="{x}" y="{y}"/>' for n, (x, y) in (ends | rails).items()]
    nodes += ['<node id="level" x="350" y="0" type="rail_crossing"/>']
    nodes += ['<node id="block" x="350" y="150" type="rail_signal"/>']
    roads = "w-mid mid-twin1 twin1-twin2 twin2-level level-e n-mid s-mid n2-twin1 s2-twin2"
    edges = [
        f'<edge id="{a}#{b}" from="{a}" to="{b}" disallow="rail" sidewalkWidth="2"/>'
        for pair in (road.split("-") for road in roads.split())
        for a, b in (pair, pair[::-1])
    ]
    edges += [
        f'<edge id="{a}#{b}" from="{a}" to="{b}" allow="rail"/>'
        for a, b in (("r1", "block"), ("block", "level"), ("level", "r2"))
    ]
    (folder / "n.xml").write_text(f"<nodes>{''.join(nodes)}</nodes>")
    (folder / "e.xml").write_text(f"<edges>{''.join(edges)}</edges>")
    options = "-n n.xml -e e.xml -o osm.net.xml.gz --crossings.guess --tls.join --tls.join-dist 25"
    tool("netconvert", folder, f"{options} --tls.default-type actuated --tls.allred.time 2".split())
    for kind, more in (
        ("passenger", "-p 5 --fringe-factor 50 --validate"),
        ("bus", "-p 60 --vehicle-class bus --validate"),
        ("pedestrian", "-p 10 --pedestrians --max-distance 400"),
    ):
        common = f"-n osm.net.xml.gz -e 300 --seed 1 --prefix {kind} -o osm.{kind}.trips.xml"
        tool("randomTrips.py", folder, f"{common} {more}".split())
    (folder / "output.add.xml").write_text(
        '<additional><edgeData id="all" period="60" file="edgeData.xml"/>'
        f'<inductionLoop id="loop" lane="w#mid_1" pos="20" file="{folder}/loop.xml"/>'
        '<timedEvent type="SaveTLSStates" dest="../states.xml"/></additional>',
        encoding="utf-8",
    )
    (folder / "osm.poly.xml.gz").write_bytes(gzip.compress(b"<additional/>"))
    return write_config(
        folder / "osm.sumocfg",
        net_file="osm.net.xml.gz",
        route_files="osm.passenger.trips.xml, osm.bus.trips.xml,osm.pedestrian.trips.xml",
        additional_files="osm.poly.xml.gz,output.add.xml",
        tripinfo_output="tripinfos.xml",
        log="sumo.log",
        gui_settings_file="missing.view.xml",
        verbose="true",
        **{"ignore-route-errors": "true", "tls.actuated.jam-threshold": 30},
    )


def plain_sumo(sumocfg, seed, folder):
    """Run the `sumo` program alone, and return the mean delay and the number of vehicles."""
    options = "--tripinfo-output trips.xml --tripinfo-output.write-unfinished --time-to-teleport -1"
    tool(
        "sumo",
        folder,
        [
            "-c",
            str(sumocfg),
            "--seed",
            str(seed),
            *options.split(),
            "--tripinfo-output.write-undeparted",
        ],
    )
    trips = ElementTree.parse(folder / "trips.xml").findall("tripinfo")
    delays = [float(trip.get("timeLoss")) + float(trip.get("departDelay")) for trip in trips]
    return sum(delays) / len(delays), len(delays)


def snapshot(folder):
    """Return the modification time of every file in a folder."""
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


THROUGH = {"NS": 0.11, "SN": 0.11, "EW": 0.04, "WE": 0.04}
LEFT = {"NE": 0.003, "SW": 0.003, "ES": 0.003, "WN": 0.003}


def crossroads(folder, phases=(), flows=THROUGH, more="", netconvert="", arm_m=200, lanes=1):
    """Build ten minutes of traffic at one light, C, and return the .sumocfg.

    The light's links run clockwise from the north: right, ahead, left. `phases` lists signal states
    with their seconds. `flows` gives the probability of a vehicle in each second, by origin and
    destination.
    """
    folder.mkdir(parents=True, exist_ok=True)
    arms = {"N": (0, arm_m), "E": (arm_m, 0), "S": (0, -arm_m), "W": (-arm_m, 0)}
    nodes = "".join(f'<node id="{name}" x="{x}" y="{y}"/>' for name, (x, y) in arms.items())
    edges = "".join(f'<edge id="{a}in" from="{a}" to="C" numLanes="{lanes}"/>' for a in arms)
    edges += "".join(f'<edge id="{a}out" from="C" to="{a}"/>' for a in arms)
    centre = '<node id="C" x="0" y="0" type="traffic_light"/>'
    (folder / "n.xml").write_text(f"<nodes>{centre}{nodes}</nodes>")
    (folder / "e.xml").write_text(f"<edges>{edges}</edges>")
    options = f"-n n.xml -e e.xml -o a.net.xml --no-turnarounds {netconvert}"
    tool("netconvert", folder, options.split())
    demand = "".join(
        f'<flow id="{a}{b}" from="{a}in" to="{b}out" end="540" probability="{p}" '
        'departLane="best"/>'
        for (a, b), p in flows.items()
    )
    (folder / "a.rou.xml").write_text(f"<routes>{demand}{more}</routes>")
    program = "".join(f'<phase state="{state}" duration="{s}"/>' for state, s in phases)
    program = program and f'<tlLogic id="C" programID="own" type="static">{program}</tlLogic>'
    (folder / "a.add.xml").write_text(f"<additional>{program}</additional>")
    files = {"net_file": "a.net.xml", "route_files": "a.rou.xml", "additional_files": "a.add.xml"}
    return write_config(folder / "a.sumocfg", **files, end=600)


def with_yellows(*greens, yellow_s=3):
    """Return phases with a yellow after each green. Each green is a state and its seconds."""
    return [
        phase
        for state, green_s in greens
        for phase in ((state, green_s), (state.replace("G", "y").replace("g", "y"), yellow_s))
    ]


PROTECTED_LEFTS = with_yellows(
    ("GGrrrrGGrrrr", 40), ("rrGrrrrrGrrr", 6), ("rrrGGrrrrGGr", 15), ("rrrrrGrrrrrG", 6)
)


def trams(folder):
    """Build two junctions with one joined light and a tram line, and return the .sumocfg."""
    folder.mkdir(parents=True, exist_ok=True)
    ends = {"w": (-200, 0), "e": (250, 0), "n": (0, 150), "s": (30, -150), "t": (-120, -120)}
    nodes = [
        f'<node id="{n}" x="{x}" y="0" type="traffic_light"/>' for n, x in (("a", 0), ("b", 30))
    ]
    nodes += [f'<node id="{n}" x="{x}" y="{y}"/>' for n, (x, y) in ends.items()]
    roads = {"wa": "passenger", "na": "passenger", "sb": "passenger", "ta": "tram"}
    roads |= dict.fromkeys(["ab", "be"], "passenger tram")
    edges = [
        f'<edge id="{a}{b}" from="{a}" to="{b}" allow="{allowed}"/>'
        for road, allowed in roads.items()
        for a, b in (road, road[::-1])
    ]
    (folder / "n.xml").write_text(f"<nodes>{''.join(nodes)}</nodes>")
    (folder / "e.xml").write_text(f"<edges>{''.join(edges)}</edges>")
    options = "-n n.xml -e e.xml -o a.net.xml --no-turnarounds --tls.join --tls.join-dist 60"
    tool("netconvert", folder, f"{options} --tls.layout incoming --tls.allred.time 2".split())
    flows = [("tram", "ta", "be"), ("tram", "eb", "at")]
    flows += [("car", *ends) for ends in (("wa", "be"), ("eb", "aw"), ("na", "bs"), ("sb", "an"))]
    demand = "".join(
        f'<flow id="{a}{b}" type="{kind}" from="{a}" to="{b}" end="540" period="50"/>'
        for kind, a, b in flows
    )
    kinds = '<vType id="tram" vClass="tram"/><vType id="car"/>'
    (folder / "a.rou.xml").write_text(f"<routes>{kinds}{demand}</routes>")
    files = {"net_file": "a.net.xml", "route_files": "a.rou.xml"}
    return write_config(folder / "a.sumocfg", **files, end=600, **{"collision.check-junctions": 1})
