"""This module defines `Scenario`, the self-contained form of a SUMO scenario."""

import contextlib
import dataclasses
import gzip
import hashlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from traffic_env.scenario.contents import FileContents
from traffic_env.scenario.period import parse_time
from traffic_env.scenario.xmlfiles import GZIP_MAGIC, find_all, rewrite


@dataclass(frozen=True)
class Scenario:
    """A Scenario is a copy of a `.sumocfg` and all files that it reads, with outputs switched off.

    It holds the files' contents. So it can be pickled and simulated on a machine that cannot see
    the originals, and no simulation can write beside them. `load_scenario` makes one.
    """

    name: str
    source: str
    """The path of the configuration file, for use in messages."""
    begin_s: float
    end_s: float
    step_s: float
    options: Mapping[str, str]
    """The SUMO options that name no file."""
    inputs: Mapping[str, tuple[str, ...]]
    """The SUMO options that name input files. Each file is given as a key of `files`."""
    files: Mapping[str, bytes] = field(repr=False)
    origins: Mapping[str, str] = field(repr=False)
    """The user's path for each key of `files`."""
    contents: FileContents = field(default_factory=FileContents, repr=False)
    warnings: tuple[str, ...] = ()
    demand_factor: float = 1.0
    """The factor by which `scaled` has multiplied the demand."""

    @property
    def scale(self) -> float:
        """Return the factor by which SUMO multiplies the demand of the route files."""
        return float(self.options.get("scale", 1))

    @property
    def starts_anywhere(self) -> bool:
        """Return whether SUMO can skip to a later time without changing the later demand."""
        lasting = ("random-depart-offset", "device.taxi.", "device.fcd-replay.", "load-state")
        is_lasting = any(key.startswith(lasting) for key in (*self.options, *self.inputs))
        return not (is_lasting or self.contents.depends_on_the_past)

    def digest(self) -> str:
        """Return a hash of the network, the demand and the options, whatever the files' paths."""
        # Stored sweeps identify a saved state by the time of saving, so undo the offset.
        has_state = "load-state" in self.inputs
        offset_s = parse_time(self.options.get("load-state.offset", 0)) if has_state else 0
        described = [self.begin_s + offset_s, self.end_s, self.step_s, self.options, self.inputs]
        digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
        for name, data in self.files.items():
            digest.update(name.encode())
            digest.update(_canonical_bytes(data))
        return digest.hexdigest()

    def network_digest(self) -> str:
        """Return a hash of the road network alone."""
        digest = hashlib.sha256()
        for name in self.inputs["net-file"]:
            digest.update(_canonical_bytes(self.files[name]))
        return digest.hexdigest()[:16]

    def write(self, folder: Path) -> Path:
        """Write the scenario as ordinary SUMO files.

        Args:
            folder: An existing folder.

        Returns:
            The path of the `.sumocfg`.
        """
        for name, data in self.files.items():
            (folder / name).write_bytes(data)
        root = ElementTree.Element("configuration")
        period = {"begin": self.begin_s, "end": self.end_s, "step-length": self.step_s}
        inputs = {option: ",".join(names) for option, names in self.inputs.items()}
        for option, value in {**self.options, **inputs, **period}.items():
            ElementTree.SubElement(root, option, value=str(value))
        path = folder / "scenario.sumocfg"
        ElementTree.ElementTree(root).write(path, encoding="utf-8")
        return path

    def with_additional(self, name: str, data: bytes) -> "Scenario":
        """Add an additional file, which SUMO loads last.

        Args:
            name: The file's name.
            data: The file's contents.

        Returns:
            A copy of the scenario with that file.
        """
        additional = (*self.inputs.get("additional-files", ()), name)
        return dataclasses.replace(
            self,
            inputs={**self.inputs, "additional-files": additional},
            files={**self.files, name: data},
        )

    def scaled(self, factor: float) -> "Scenario":
        """Multiply the demand, on top of the scenario's own `scale`.

        Args:
            factor: The factor on the demand.

        Returns:
            The scaled scenario. The original is not changed.
        """
        if factor == 1:
            return self
        scale = factor * self.scale
        options = {**self.options, "scale": f"{scale:.10g}"}
        return dataclasses.replace(self, options=options, demand_factor=factor * self.demand_factor)

    def programs(self) -> dict[tuple[str, str], ElementTree.Element]:
        """Return the `tlLogic` elements that have phases, by light id and program id."""
        return {
            (logic.get("id", ""), logic.get("programID", "")): logic
            for name in self.contents.signal_files
            for logic in find_all(self.files[name], "tlLogic")
            if logic.find("phase") is not None
        }

    def without_schedules(self, lights: Collection[str]) -> "Scenario":
        """Take lights off their schedules (WAUT), which would override a controller.

        Args:
            lights: The ids of the lights.

        Returns:
            A copy of the scenario in which no schedule switches these lights' programs.
        """

        def drop(root: ElementTree.Element) -> None:
            for parent in list(root.iter()):
                for element in parent.findall("wautJunction"):
                    if element.get("junctionID") in lights:
                        parent.remove(element)

        edited = {name: rewrite(self.files[name], drop) for name in self.contents.waut_files}
        return dataclasses.replace(self, files={**self.files, **edited})

    def with_user_paths(self, message: str, folder: Path) -> str:
        """Put the user's paths into a message of SUMO's, in place of the copies' paths.

        Args:
            message: What SUMO wrote.
            folder: The folder into which `write` put the copies.

        Returns:
            The message with the paths replaced.
        """
        for name, origin in self.origins.items():
            message = message.replace(str(folder / name), origin)
        return message.replace(str(folder / "scenario.sumocfg"), self.source)


def _canonical_bytes(data: bytes) -> bytes:
    """Return a file's bytes as digests count them: decompressed, and in UTF-8.

    Stored sweeps identify their scenario by this form.
    """
    data = gzip.decompress(data) if data.startswith(GZIP_MAGIC) else data
    if declared := re.match(rb"""<\?xml[^>]*encoding=["'](?!utf|UTF)([\w-]+)""", data[:200]):
        encoding = declared[1].decode()
        with contextlib.suppress(LookupError, UnicodeError):
            return data.decode(encoding).replace(encoding, "UTF-8", 1).encode()
    return data
