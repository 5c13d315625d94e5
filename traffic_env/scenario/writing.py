"""This module writes SUMO's XML files, and loads generated ones as a scenario."""

import dataclasses
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from traffic_env import binaries
from traffic_env.scenario.loading import load_scenario
from traffic_env.scenario.scenario import Scenario
from traffic_env.scratch import Scratch


def load_generated(
    source: str,
    write: Callable[[Path], Path],
    begin: str | float | None = None,
    end: str | float | None = None,
) -> Scenario:
    """Generate a scenario's files in a temporary folder, and load them.

    `write` fills the folder and returns the `.sumocfg`. Messages name `source` in place of a file.

    `begin` and `end` replace the configuration's own times, in seconds or as clock times.
    """
    with Scratch() as folder:
        scenario = load_scenario(write(folder), begin, end)
    return dataclasses.replace(scenario, source=source, origins={})


def element(tag: str, **attributes: object) -> ElementTree.Element:
    """Return an XML element with these attributes, each converted to a string."""
    return ElementTree.Element(tag, {key: str(value) for key, value in attributes.items()})


def write_xml(path: Path, tag: str, children: Iterable[ElementTree.Element]) -> None:
    """Write an indented XML file whose root `tag` holds `children`."""
    root = ElementTree.Element(tag)
    root.extend(list(children))
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8")


def write_config(path: Path, options: Mapping[str, object]) -> Path:
    """Write a `.sumocfg` with these options, and return its path."""
    write_xml(path, "configuration", (element(key, value=value) for key, value in options.items()))
    return path


def write_network(
    path: Path, options: Sequence[str] = (), **parts: Iterable[ElementTree.Element]
) -> None:
    """Build a network with netconvert from plain `node`, `edge` and `connection` elements.

    The same elements always give the same bytes.

    The network is written to `path`. `parts` holds the elements under their kind's name, and
    `options` holds further command-line options for netconvert.
    """
    arguments = ["--no-turnarounds", "--xml-validation", "never", "-o", path.name, *options]
    for kind, elements in parts.items():
        write_xml(path.with_name(f"{kind}.xml"), f"{kind}s", elements)
        arguments += [f"--{kind}-files", f"{kind}.xml"]
    command = [binaries.binary("netconvert"), *arguments]
    done = subprocess.run(
        command, cwd=path.parent, capture_output=True, text=True, errors="replace"
    )
    binaries.raise_if_library_missing(done.stderr)
    done.check_returncode()
    for kind in parts:
        path.with_name(f"{kind}.xml").unlink()
    # Writing the tree again drops netconvert's dated header.
    ElementTree.parse(path).write(path, encoding="utf-8")
