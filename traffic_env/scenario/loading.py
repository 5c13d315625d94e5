"""From a `.sumocfg` to a self-contained scenario."""

import gzip
import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from traffic_env.errors import ScenarioError
from traffic_env.scenario import xmlfiles
from traffic_env.scenario.bundle import Scenario
from traffic_env.scenario.options import locate, read_options
from traffic_env.scenario.period import Departures, parse_time

# `file` is an output everywhere but on these elements.
INPUT_ATTRIBUTE = {
    "include": "href",
    "variableSpeedSign": "file",
    "rerouter": "file",
    "calibrator": "file",
}
OUTPUT_ATTRIBUTES = ("file", "dest", "output")
_NOWHERE = "NUL"
# Each <param> that causes an output, and the value that stops it.
_OUTPUT_PARAMETERS = {
    "file": _NOWHERE,
    "device.toc.file": _NOWHERE,
    "device.ssm.file": _NOWHERE,
    "device.ssm.probability": "0",
    "has.ssm.device": "false",
}
_COMPRESS_FROM_BYTES = 2**21


def load_scenario(
    sumocfg: str | os.PathLike[str],
    begin: str | float | None = None,
    end: str | float | None = None,
    routes: Path | None = None,
) -> Scenario:
    """Read a scenario. `begin`, `end` and `routes` replace the configuration's own."""
    path = Path(os.path.abspath(os.path.expanduser(sumocfg)))
    if not os.path.exists(path):
        raise ScenarioError(f"The scenario {path} does not exist. Give the path of a .sumocfg.")
    if path.is_dir():
        example = next(iter(sorted(path.glob("*.sumocfg"))), "the .sumocfg itself")
        raise ScenarioError(f"The scenario {path} is a folder. Pass {example}.")
    copier = _Copier()
    options, paths = read_options(path, copier.reader.read(path))
    if routes:
        paths["route-files"] = [routes]
    inputs = {
        option: tuple(copier.copy(file, xml=not option.startswith("astar.")) for file in files)
        for option, files in sorted(paths.items())
    }
    try:
        own_begin, own_end = options.pop("begin", None), options.pop("end", None)
        begin_s, end_s = copier.departures.period(
            _time(own_begin if begin is None else begin), _time(own_end if end is None else end)
        )
        step_s = parse_time(options.pop("step-length", 1))
    except ScenarioError as error:
        raise ScenarioError(f"{path}: {error}") from None
    if end_s <= begin_s or step_s < 0.001:
        raise ScenarioError(
            f"{path} would run from {begin_s:g} s to {end_s:g} s in steps of {step_s:g} s. "
            "The end must come after the begin, and a step must be positive."
        )
    warnings = []
    if not options.pop("max-depart-delay", "-1").startswith("-"):
        warnings.append(
            "max-depart-delay is ignored: SUMO would drop vehicles that wait to enter, "
            "and their delay with them."
        )
    return Scenario(
        name=path.name.removesuffix(".gz").rsplit(".", 1)[0],
        source=str(path),
        begin_s=begin_s,
        end_s=end_s,
        step_s=step_s,
        options={"time-to-teleport": "-1", **options},
        inputs=inputs,
        files=copier.files,
        origins=copier.origins,
        schedules=tuple(copier.schedules),
        warnings=tuple(warnings),
        signal_files=tuple(copier.signal_files),
    )


def _time(value: str | float | None) -> float | None:
    """SUMO writes -1 for a time that is not set."""
    time_s = None if value is None else parse_time(value)
    return None if time_s == -1 else time_s


class _Copier:
    """Copies files and those that they refer to, under plain names and without their outputs."""

    def __init__(self) -> None:
        self.reader = xmlfiles.Reader()
        self.departures = Departures()
        self.files: dict[str, bytes] = {}
        self.origins: dict[str, str] = {}
        self.schedules: list[str] = []
        self.signal_files: list[str] = []
        self._names: dict[Path, str] = {}

    def copy(self, path: Path, xml: bool = True) -> str:
        if name := self._names.get(path.resolve()):
            if name not in self.files:
                raise ScenarioError(f"{path} includes itself. Remove that <include>.")
            return name
        name = self._names[path.resolve()] = f"input-{len(self._names)}.xml"
        self.origins[name] = os.path.normpath(path)
        data = self.reader.read(path)
        if xml and self._names_files(path, name, data):
            data = xmlfiles.rewrite(data, lambda root: self._redirect(root, path))
        if xml and len(data) > _COMPRESS_FROM_BYTES and not data.startswith(xmlfiles.GZIP_MAGIC):
            data = gzip.compress(data, compresslevel=1)
        self.files[name] = data
        return name

    def _names_files(self, path: Path, name: str, data: bytes) -> bool:
        found = False

        def visit(tag: str, attributes: dict[str, str]) -> None:
            nonlocal found
            self.departures.visit(tag, attributes)
            found = found or any(_file_attributes(tag, attributes))
            if tag == "wautJunction" and name not in self.schedules:
                self.schedules.append(name)
            if tag == "tlLogic" and name not in self.signal_files:
                self.signal_files.append(name)

        xmlfiles.scan(path, data, visit, self.departures.leave)
        return found

    def _redirect(self, root: ElementTree.Element, path: Path) -> None:
        for element in root.iter():
            for key in list(_file_attributes(element.tag, element.attrib)):
                if key == "edgesFile":
                    del element.attrib[key]  # It only filters an output.
                elif key == INPUT_ATTRIBUTE.get(element.tag):
                    element.set(key, self.copy(locate(element.attrib[key], path)))
                else:
                    element.set(key, _OUTPUT_PARAMETERS.get(element.get("key", ""), _NOWHERE))


def _file_attributes(tag: str, attributes: dict[str, str]) -> Iterator[str]:
    if tag == "param":
        if attributes.get("key") in _OUTPUT_PARAMETERS:
            yield "value"
    else:
        yield from (key for key in (*OUTPUT_ATTRIBUTES, "href", "edgesFile") if attributes.get(key))
