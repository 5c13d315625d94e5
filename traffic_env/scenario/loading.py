"""This module loads a `.sumocfg` and the files that it names into a `Scenario`."""

import gzip
import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from traffic_env.errors import ScenarioError
from traffic_env.scenario import xmlfiles
from traffic_env.scenario.contents import FileContents
from traffic_env.scenario.period import DepartureSpan, parse_time
from traffic_env.scenario.scenario import Scenario
from traffic_env.scenario.sumocfg import locate, read_options

# `file` is an output everywhere but on these elements.
INPUT_ATTRIBUTE = {
    "include": "href",
    "variableSpeedSign": "file",
    "rerouter": "file",
    "calibrator": "file",
}
OUTPUT_ATTRIBUTES = ("file", "dest", "output")
_NULL_FILE = "NUL"
# Each <param> that causes an output, and the value that stops it.
_OUTPUT_PARAMETERS = {
    "file": _NULL_FILE,
    "device.toc.file": _NULL_FILE,
    "device.ssm.file": _NULL_FILE,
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
    """Read a SUMO scenario into memory.

    Args:
        sumocfg: The path of the `.sumocfg`.
        begin: Replaces the configuration's begin. It is in seconds, or a clock time like `7:30:00`.
        end: Replaces the configuration's end, in the same form.
        routes: A route file that replaces the configuration's route files.

    Returns:
        The scenario. A begin or an end that is given nowhere is derived from the departures.

    Raises:
        ScenarioError: A file is missing or malformed, or the scenario cannot be measured fairly.
    """
    path = Path(os.path.abspath(os.path.expanduser(sumocfg)))
    if not os.path.exists(path):
        raise ScenarioError(f"The scenario {path} does not exist. Give the path of a .sumocfg.")
    if path.is_dir():
        example = next(iter(sorted(path.glob("*.sumocfg"))), "the .sumocfg itself")
        raise ScenarioError(f"The scenario {path} is a folder. Pass {example}.")
    copier = _FileCopier()
    options, paths = read_options(path, copier.reader.read(path))
    if routes:
        paths["route-files"] = [routes]
    inputs = {
        option: tuple(copier.copy(file, xml=not option.startswith("astar.")) for file in files)
        for option, files in sorted(paths.items())
    }
    try:
        file_begin, file_end = options.pop("begin", None), options.pop("end", None)
        begin_s = _time(file_begin if begin is None else begin)
        if (saved_s := copier.departures.saved_s) is not None:
            begin_s = _begin_of_state(saved_s, options, begin_s)
        begin_s, end_s = copier.departures.period(begin_s, _time(file_end if end is None else end))
        step_s = parse_time(options.pop("step-length", 1))
    except ScenarioError as error:
        raise ScenarioError(f"{path}: {error}") from None
    if end_s <= begin_s or step_s < 0.001:
        raise ScenarioError(
            f"{path} would run from {begin_s:g} s to {end_s:g} s in steps of {step_s:g} s. "
            "The end must come after the begin, and a step must be positive."
        )
    if copier.contents.has_vaporizers:
        raise ScenarioError(
            f"{path} has a <vaporizer>, which removes queued vehicles and so hides their delay. "
            "Delete it. To end trips on that edge, end their routes there."
        )
    warnings = []
    if not options.pop("max-depart-delay", "-1").startswith("-"):
        warnings.append(
            "max-depart-delay is ignored: SUMO would drop vehicles that wait to enter, "
            "so their delay would not be counted. Remove that option for plain sumo to agree."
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
        contents=copier.contents,
        warnings=tuple(warnings),
    )


def _begin_of_state(saved_s: float, options: dict[str, str], asked_s: float | None) -> float:
    """Return the begin of a scenario that loads a SUMO state saved at the time `saved_s`.

    The begin is `saved_s` less the option `load-state.offset`. If the requested begin, `asked_s`,
    is later than that, a ScenarioError is raised.
    """
    offset_s = parse_time(options.get("load-state.offset", 0))
    begin_s = saved_s - offset_s
    if asked_s is not None and asked_s > begin_s:
        shifted = f", less a load-state.offset of {offset_s:g} s" if offset_s else ""
        raise ScenarioError(
            f"load-state was saved at {saved_s:g} s{shifted}, so the simulation cannot begin at "
            f"{asked_s:g} s. Begin at {begin_s:g} s, or save a later state."
        )
    return begin_s


def _time(value: str | float | None) -> float | None:
    """Return a time in seconds, or None if it is not set. SUMO writes -1 for an unset time."""
    time_s = None if value is None else parse_time(value)
    return None if time_s == -1 else time_s


class _FileCopier:
    """A _FileCopier reads input files and the files that they name, and disables their outputs."""

    def __init__(self) -> None:
        self.reader = xmlfiles.SizeLimitedReader()
        self.departures = DepartureSpan()
        self.files: dict[str, bytes] = {}
        self.origins: dict[str, str] = {}
        self.contents = FileContents()
        self._names: dict[Path, str] = {}

    def copy(self, path: Path, xml: bool = True) -> str:
        """Read a file into `files` under a generated name like `input-0.xml`, and return that name.

        With `xml`, the file is also scanned, the input files that it names are copied, and its
        outputs are disabled. Without it, the bytes are stored as they are.
        """
        if name := self._names.get(path.resolve()):
            if name not in self.files:
                raise ScenarioError(f"{path} includes itself. Remove that <include>.")
            return name
        name = self._names[path.resolve()] = f"input-{len(self._names)}.xml"
        self.origins[name] = os.path.normpath(path)
        data = self.reader.read(path)
        if xml and self._scan(path, name, data):
            data = xmlfiles.rewrite(data, lambda root: self._redirect(root, path))
        if xml and len(data) > _COMPRESS_FROM_BYTES and not data.startswith(xmlfiles.GZIP_MAGIC):
            data = gzip.compress(data, compresslevel=1)
        self.files[name] = data
        return name

    def _scan(self, path: Path, name: str, data: bytes) -> bool:
        """Record an XML file's departures and contents, and return whether it names other files.

        `data` is the file's bytes, and `name` the generated name under which it is recorded. `path`
        names the user's file in errors.
        """
        found = False

        def visit(tag: str, attributes: dict[str, str]) -> None:
            nonlocal found
            self.departures.visit(tag, attributes)
            found = found or any(_file_attributes(tag, attributes))
            self.contents.visit(name, tag, attributes)

        def leave(tag: str) -> None:
            self.departures.leave(tag)
            self.contents.leave(tag)

        xmlfiles.scan(path, data, visit, leave)
        return found

    def _redirect(self, root: ElementTree.Element, path: Path) -> None:
        for element in root.iter():
            for key in list(_file_attributes(element.tag, element.attrib)):
                if key == "edgesFile":
                    del element.attrib[key]  # This file only filters an output.
                elif key == INPUT_ATTRIBUTE.get(element.tag):
                    with self.contents.reading_file_of(element):
                        element.set(key, self.copy(locate(element.attrib[key], path)))
                else:
                    element.set(key, _OUTPUT_PARAMETERS.get(element.get("key", ""), _NULL_FILE))


def _file_attributes(tag: str, attributes: dict[str, str]) -> Iterator[str]:
    if tag == "param":
        if attributes.get("key") in _OUTPUT_PARAMETERS:
            yield "value"
    else:
        yield from (key for key in (*OUTPUT_ATTRIBUTES, "href", "edgesFile") if attributes.get(key))
