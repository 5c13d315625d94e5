"""This package generates small networks with their demand. A town's number is its only seed."""

import functools
import random
from pathlib import Path

from traffic_env.scenario import Scenario
from traffic_env.scenario.writing import load_generated, write_config, write_xml
from traffic_env.signals.towns.demand import DURATION_S, flows
from traffic_env.signals.towns.streets import Streets

__all__ = ["town_scenario", "write_town"]


@functools.cache
def town_scenario(
    number: int, begin: str | float | None = None, end: str | float | None = None
) -> Scenario:
    """Build a generated town in memory.

    Args:
        number: The town's number. The same number always gives the same town.
        begin: Replaces the begin of 0 s. It is in seconds, or a clock time like `0:10:00`.
        end: Replaces the end of 1,200 s, in the same form.

    Returns:
        The scenario.

    Raises:
        ScenarioError: A time cannot be read, or the end is not after the begin.
    """
    write = functools.partial(write_town, number=number)
    return load_generated(f"the generated town {number}", write, begin, end)


def write_town(folder: Path, number: int) -> Path:
    """Write a generated town as ordinary SUMO files.

    Args:
        folder: An existing folder.
        number: The town's number. The same number always gives the same files.

    Returns:
        The path of the `.sumocfg`.
    """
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
