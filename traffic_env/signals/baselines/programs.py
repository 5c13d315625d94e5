"""This module runs episodes in which SUMO itself executes the signal programs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree import ElementTree

from traffic_env.errors import ScenarioError
from traffic_env.scenario import Scenario
from traffic_env.scenario.xmlfiles import SizeLimitedReader, find_all, scan
from traffic_env.simulator import Simulator
from traffic_env.trips import Measures


@dataclass(frozen=True)
class Programs:
    """A Programs holds signal programs as the bytes of one additional file for SUMO."""

    xml: bytes = field(repr=False)
    source: str = "the signal programs that traffic-sweeps wrote"
    """The programs' name in messages, so that their faults are not blamed on the scenario."""

    @classmethod
    def from_elements(cls, elements: Iterable[ElementTree.Element]) -> "Programs":
        """Return the additional file that holds these `tlLogic` and detector elements."""
        root = ElementTree.Element("additional")
        root.extend(list(elements))
        ElementTree.indent(root)
        return cls(ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")

    @classmethod
    def read(cls, path: Path) -> "Programs":
        """Read an additional file. A file without a `tlLogic` raises a ScenarioError."""
        data = SizeLimitedReader().read(path)
        scan(path, data, lambda *_: None)
        programs = cls(data, str(path))
        if not programs.by_light:
            raise ScenarioError(f"{path} holds no tlLogic. Pass a file such as retimed.add.xml.")
        return programs

    @property
    def by_light(self) -> dict[str, str]:
        """Return the program id for each light id."""
        logics = find_all(self.xml, "tlLogic")
        return {logic.get("id", ""): logic.get("programID", "") for logic in logics}

    def run(self, scenario: Scenario, seed: int, co2: bool = False) -> Measures:
        """Run one episode of the scenario under these programs, and return its measures.

        `seed` is SUMO's `--seed`. With `co2`, the measures include emissions and fuel.
        """
        return run_programs(self.added_to(scenario), seed, co2, self.by_light)

    def warnings(self, scenario: Scenario) -> list[str]:
        """Return SUMO's warnings from loading the scenario with these programs."""
        with Simulator(self.added_to(scenario), "traci") as simulator:
            simulator.start(0, warn=True)
            return simulator.warnings()

    def added_to(self, scenario: Scenario) -> Scenario:
        """Return the scenario with these programs added, and their lights off any schedule."""
        scenario = scenario.without_schedules(self.by_light)
        scenario = scenario.with_additional("programs.xml", self.xml)
        return replace(scenario, source=f"{self.source} on {scenario.source}")


def run_programs(scenario: Scenario, seed: int, co2: bool, programs: Mapping[str, str]) -> Measures:
    """Run one episode in which SUMO runs the lights, and return its measures.

    `programs` maps light ids to the ids of the programs that they run. `seed` is SUMO's `--seed`.
    With `co2`, the measures include emissions and fuel.
    """
    # A process of its own gives exactly plain `sumo`'s result. On libsumo, an episode can depend
    # on what the process did before, about as much as on its seed.
    with Simulator(scenario, "traci") as simulator:
        simulator.start(seed, measure=True, co2=co2)
        select_programs(simulator, programs)
        simulator.advance(scenario.end_s)
        return simulator.finish()


def select_programs(simulator: Simulator, programs: Mapping[str, str]) -> None:
    """Switch each light of a running simulation to its program id in `programs`."""
    signals = simulator.sumo.trafficlight
    for light, program in programs.items():
        if signals.getProgram(light) != program:  # A saved state may have set another program.
            signals.setProgram(light, program)
