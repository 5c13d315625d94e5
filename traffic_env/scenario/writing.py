"""Writing SUMO's files, for the built-in scenarios."""

import dataclasses
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from traffic_env import binaries
from traffic_env.scenario.loading import load_scenario
from traffic_env.scenario.scenario import Scenario
from traffic_env.scratch import Scratch


def generated_scenario(
    source: str,
    write: Callable[[Path], Path],
    begin: str | float | None = None,
    end: str | float | None = None,
) -> Scenario:
    """`write` fills a folder and returns the `.sumocfg`. Messages name `source`, and no file."""
    with Scratch() as folder:
        scenario = load_scenario(write(folder), begin, end)
    return dataclasses.replace(scenario, source=source, origins={})


def element(tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.Element(tag, {key: str(value) for key, value in attributes.items()})


def write_xml(path: Path, tag: str, children: Iterable[ElementTree.Element]) -> None:
    root = ElementTree.Element(tag)
    root.extend(list(children))
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8")


def write_config(path: Path, options: Mapping[str, object]) -> Path:
    write_xml(path, "configuration", (element(key, value=value) for key, value in options.items()))
    return path


def write_network(
    path: Path, options: Sequence[str] = (), **parts: Iterable[ElementTree.Element]
) -> None:
    """From plain `node`, `edge` and `connection` elements. The same ones give the same bytes."""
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
