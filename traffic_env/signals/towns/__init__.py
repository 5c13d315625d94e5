"""Generated networks with their demand. A town's number decides everything about it."""

import functools
import random
from pathlib import Path

from traffic_env.scenario import Scenario
from traffic_env.scenario.writing import generated_scenario, write_config, write_xml
from traffic_env.signals.towns.demand import DURATION_S, flows
from traffic_env.signals.towns.streets import Streets

__all__ = ["town_scenario", "write_town"]


@functools.cache
def town_scenario(
    number: int, begin: str | float | None = None, end: str | float | None = None
) -> Scenario:
    write = functools.partial(write_town, number=number)
    return generated_scenario(f"the generated town {number}", write, begin, end)


def write_town(folder: Path, number: int) -> Path:
    """Write the scenario as ordinary SUMO files, and return its `.sumocfg`."""
    name, rng = f"town{number}", random.Random(number)
    streets = Streets(rng)
    streets.write(folder / f"{name}.net.xml")
    write_xml(folder / f"{name}.rou.xml", "routes", flows(streets, rng))
    options = {
        "net-file": f"{name}.net.xml",
        "route-files": f"{name}.rou.xml",
        "begin": 0,
        "end": DURATION_S,
    }
    return write_config(folder / f"{name}.sumocfg", options)
