"""Telling SUMO's input files from its outputs, and which further files they name."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from traffic_env.errors import ScenarioError
from traffic_env.scenario import xmlfiles
from traffic_env.scenario.loading import INPUT_ATTRIBUTE, OUTPUT_ATTRIBUTES

SUFFIXES = tuple(end + packed for end in (".xml", "cfg") for packed in ("", ".gz"))
_CONFIGS = {"configuration", "sumoConfiguration", "input"}
_OTHER_INPUTS = {
    *("net", "routes", "trips", "flows", "additional", "additionals", "add"),
    *("tlLogics", "detectors", "tazs", "shapes", "viewsettings", "snapshot"),
}


class Named(NamedTuple):
    """As the file spells them."""

    inputs: list[str]
    outputs: list[str]


class _SeenEnough(Exception):
    pass


def named_in(path: Path) -> Named | None:
    """None if the file is no input of SUMO's. What is wrong with one is for SUMO to say."""
    named = Named([], [])
    roots: list[str] = []

    def visit(tag: str, attributes: dict[str, str]) -> None:
        if not roots:
            roots.append(tag)
            if tag == "net" or tag not in _CONFIGS | _OTHER_INPUTS:
                raise _SeenEnough
        if roots[0] in _CONFIGS:
            written = "output" in tag or tag.endswith(("log", "dump", ".file", ".prefix"))
            names = attributes.get("value", attributes.get("v", "")).split(",")
            (named.outputs if written else named.inputs).extend(names)
        for key in attributes.keys() & {"href", *OUTPUT_ATTRIBUTES}:
            read = key == INPUT_ATTRIBUTE.get(tag)
            (named.inputs if read else named.outputs).append(attributes[key])

    with contextlib.suppress(ScenarioError, _SeenEnough):
        xmlfiles.scan(path, xmlfiles.Reader().read(path), visit)
    return named if not roots or roots[0] in _CONFIGS | _OTHER_INPUTS else None
