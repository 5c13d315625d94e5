"""A scenario's traffic lights, as SUMO itself understands them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from traci import constants

from traffic_env.errors import ScenarioError, nearest
from traffic_env.scenario import Scenario
from traffic_env.signals.program import Phase, Timings, read_program
from traffic_env.signals.settings import SignalSettings
from traffic_env.simulator import Simulator, SimulatorDied

# TraCI has no constants for the two railway types.
_UNCONTROLLABLE = {
    1: "rail signal",
    2: "rail crossing",
    constants.TRAFFICLIGHT_TYPE_NEMA: "NEMA controller, whose phases are single movements",
}
_EXIT_M = 50.0


@dataclass(frozen=True)
class Link:
    """One signal of a light."""

    lane: str
    exit_lanes: tuple[str, ...] = ()
    """Where vehicles go, followed across short edges."""
    exit_m: float = 0.0
    crossing: tuple[str, str] | None = None
    """For walkers: the walking area where they wait, and the crossing."""
    crossing_m: float = 0.0


@dataclass(frozen=True)
class Light:
    id: str
    program: str
    phases: tuple[Phase, ...]
    links: tuple[Link, ...]

    def timings(self, settings: SignalSettings) -> Timings:
        crossings_m = {i: link.crossing_m for i, link in enumerate(self.links) if link.crossing}
        return read_program(self.phases, crossings_m, settings.yellow_s, settings.min_green_s)


@dataclass(frozen=True)
class Network:
    scenario: Scenario
    lights: tuple[Light, ...]
    skipped: dict[str, str]
    """The lights that cannot be controlled, each with the reason."""

    def select(self, ids: list[str] | None) -> tuple[Light, ...]:
        """The lights with these ids, or all."""
        source = self.scenario.source
        known = [light.id for light in self.lights]
        for id_ in ids or ():
            if id_ in self.skipped:
                raise ScenarioError(
                    f"The light '{id_}' of {source} cannot be controlled: {self.skipped[id_]}. "
                    "Leave it out of the list of lights."
                )
            if id_ not in known:
                raise ScenarioError(
                    f"{source} has no light '{id_}'.{nearest(id_, known)} "
                    f"Its lights: {', '.join(known[:10])}{', …' if len(known) > 10 else ''}"
                )
        if not self.lights:
            reasons = "; ".join(
                f"{n} skipped ({r})" for r, n in Counter(self.skipped.values()).items()
            )
            raise ScenarioError(
                f"{source} has no traffic light to control: {reasons or 'its network has none'}. "
                "A light needs a running program with two or more green phases."
            )
        return tuple(light for light in self.lights if ids is None or light.id in ids)


def load_network(scenario: Scenario) -> Network:
    """Have SUMO load every file to its end, in a process of its own: bad ones crash it."""
    lights, skipped = [], {}
    with Simulator(scenario, "traci") as simulator:
        try:
            simulator.start(seed=0, options=["--route-steps", "0"])
        except SimulatorDied as error:
            raise ScenarioError(
                f"{error} It crashed while loading and gave no reason. A <net> element with no "
                "version does that: write the network again with netconvert."
            ) from None
        for id_ in simulator.sumo.trafficlight.getIDList():
            light = _read_light(simulator.sumo, id_)
            if isinstance(light, Light):
                lights.append(light)
            else:
                skipped[id_] = light
    return Network(scenario, tuple(lights), skipped)


def _read_light(sumo: Any, id_: str) -> Light | str:
    """The light, or the reason to skip it."""
    program = sumo.trafficlight.getProgram(id_)
    logic = next(p for p in sumo.trafficlight.getAllProgramLogics(id_) if p.programID == program)
    if logic.type in _UNCONTROLLABLE:
        return _UNCONTROLLABLE[logic.type]
    if program == "off":
        return "switched off"
    phases = tuple(
        Phase(
            state=phase.state,
            duration_s=phase.duration,
            min_s=phase.minDur if 0 < phase.minDur < phase.maxDur else None,
            next=phase.next[0] if phase.next and phase.next[0] >= 0 else None,
        )
        for phase in logic.phases
    )
    links = [
        _read_link(sumo, *ways[0][:2]) if ways else Link("")
        for ways in sumo.trafficlight.getControlledLinks(id_)
    ]
    links += [Link("")] * (len(phases[0].state) - len(links))
    light = Light(id_, program, phases, tuple(links))
    if len(light.timings(SignalSettings()).greens) < 2:
        return "fewer than two green phases"
    return light


def _read_link(sumo: Any, source: str, target: str) -> Link:
    lane = sumo.lane
    if source.startswith(":") and target.startswith(":"):
        # A crossing with a signal for each direction has a second link, from its far end.
        area, crossing = (target, source) if source.split("_")[-2][0] == "c" else (source, target)
        edges = (lane.getEdgeID(area), lane.getEdgeID(crossing))
        return Link(source, crossing=edges, crossing_m=lane.getLength(crossing))
    exits, length_m = [target], lane.getLength(target)
    while length_m < _EXIT_M:
        onward = [link[0] for link in lane.getLinks(exits[-1]) if link[6] == "s"]
        if not onward or onward[0] in exits:
            break
        exits.append(onward[0])
        length_m += lane.getLength(onward[0])
    return Link(source, tuple(exits), length_m)
