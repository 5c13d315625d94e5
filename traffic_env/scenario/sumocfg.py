"""This module reads the options of a `.sumocfg`, and drops those that a copy does not need."""

import functools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from traffic_env import binaries
from traffic_env.errors import ScenarioError, did_you_mean
from traffic_env.scenario import xmlfiles

_INPUTS = {
    "net-file",
    "route-files",
    "additional-files",
    "weight-files",
    "load-state",
    "astar.all-distances",
    "astar.landmark-distances",
    "device.fcd-replay.files",
}
_IGNORED_SECTIONS = {"configuration", "output", "report", "traci_server", "gui_only"}
# Each episode brings its own seed.
_SEED_OPTIONS = {"seed", "random"}
_OUTPUT_DEVICES = ("device.tripinfo.", "device.ssm.", "device.toc.file")
_NOT_A_CONFIG = {"net": "a network", "routes": "a route file", "additional": "an additional file"}


@dataclass(frozen=True)
class _Option:
    """An _Option holds one SUMO option's name, section and type, from SUMO's own template."""

    name: str
    section: str
    type: str


def read_options(path: Path, data: bytes) -> tuple[dict[str, str], dict[str, list[Path]]]:
    """Parse a `.sumocfg`'s bytes into two dictionaries, both keyed by option name.

    The first holds the values of the options that affect the traffic. The second holds the paths of
    the input files that options name.
    """
    xmlfiles.scan(path, data, functools.partial(_refuse_other_files, path))
    known = _known_options()
    plain: dict[str, str] = {}
    inputs: dict[str, list[Path]] = {}
    for element in xmlfiles.parse(data).iter():
        value = element.get("value", element.get("v", (element.text or "").strip()))
        if not value:
            continue
        if element.tag not in known:
            raise ScenarioError(
                f"{path} sets '{element.tag}', which is not an option of SUMO."
                f"{did_you_mean(element.tag, known)} Pass the .sumocfg that `sumo -c` runs."
            )
        option = known[element.tag]
        value = re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], ""), value)
        if option.name in _INPUTS:
            inputs[option.name] = [locate(name, path) for name in value.split(",") if name.strip()]
        elif option.name == "phemlight-path":
            plain[option.name] = str(path.parent / value)
        elif not (
            option.type == "FILE"
            or option.section in _IGNORED_SECTIONS
            or option.name in _SEED_OPTIONS
            or option.name.startswith(_OUTPUT_DEVICES)
        ):
            plain[option.name] = value
    for name in ("mesosim", "meso-ltm"):
        if is_on(plain.get(name)):
            raise ScenarioError(
                f"{path} turns on {name}, which models no queues at signals. Remove that option."
            )
    if not inputs.get("net-file"):
        raise ScenarioError(f'{path} names no network. Add <net-file value="…"/> to it.')
    return plain, inputs


def is_on(value: str | None) -> bool:
    """Return whether SUMO reads an option's value as true."""
    return (value or "").lower() in ("true", "1", "yes", "on", "x", "t")


def locate(name: str, named_in: Path) -> Path:
    """Return the path of the file that the file `named_in` refers to as `name`."""
    name = name.strip()
    # SUMO writes spaces in paths as %20, and configs saved on Windows have backslashes.
    for spelling in (name, unquote(name), unquote(name).replace("\\", "/")):
        path = named_in.parent / os.path.expanduser(spelling)
        if os.path.exists(path):
            return path
    raise ScenarioError(
        f"{named_in} names the file '{name}', but {named_in.parent / name} does not exist. "
        "Paths are relative to the file that names them, and separated by commas."
    )


def _refuse_other_files(path: Path, tag: str, attributes: dict[str, str]) -> None:
    if tag in _NOT_A_CONFIG and not {"value", "v"} & attributes.keys():
        configs = sorted(path.parent.glob("*.sumocfg"))
        suggestion = configs[0] if configs else "a .sumocfg that names the network and the routes"
        raise ScenarioError(
            f"{path} is {_NOT_A_CONFIG[tag]}, not a SUMO configuration. Pass {suggestion} instead."
        )


@functools.cache
def _known_options() -> dict[str, _Option]:
    """Ask SUMO for all its options, and return them by name and by each synonym."""
    command = [binaries.binary("sumo"), "--save-template", "stdout"]
    template = subprocess.run(command, capture_output=True, check=True).stdout
    return {
        name: _Option(element.tag, section.tag, element.get("type", ""))
        for section in ElementTree.fromstring(template)
        for element in section
        for name in (element.tag, *element.get("synonymes", "").split())
    }
