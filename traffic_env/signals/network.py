"""This module reads a scenario's traffic lights from SUMO: their programs, links and lanes."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

from traffic_env.errors import ScenarioError, did_you_mean
from traffic_env.scenario import Scenario
from traffic_env.scenario.program_schedules import scheduled_programs
from traffic_env.signals.approaches import Approach, read_approaches
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.timing.cycle import Phase, right_of_way
from traffic_env.signals.timing.nema import NEMA, as_phases
from traffic_env.signals.timing.timings import SignalTimings, program_timings, uniform_timings
from traffic_env.simulator import Simulator, SimulatorDied

# TraCI has no constants for the two railway types.
_UNCONTROLLABLE = {1: "rail signal", 2: "rail crossing"}
_EXIT_M = 50.0
_JUNCTION_M, _CROSSING_MPS = 20.0, 7.0


@dataclass(frozen=True)
class Link:
    """A Link is one signal of a light. It may control several connections through the junction."""

    lane: str = ""
    """The lane on which vehicles queue, or "" unless there is exactly one."""
    turns: tuple[tuple[str, str], ...] = ()
    """The incoming and the outgoing edge of each connection."""
    exit_lanes: tuple[str, ...] = ()
    """The lanes that vehicles leave on, followed across short edges."""
    exit_m: float = 0.0
    crossings: tuple[tuple[str, str], ...] = ()
    """Each walking area where pedestrians wait for this signal, with its crossing."""
    crossing_m: float = 0.0
    connections: tuple[tuple[str, str], ...] = ()
    """The incoming and the outgoing lane of each connection for vehicles."""


@dataclass(frozen=True)
class Light:
    """A Light holds one traffic light's program, signals and incoming lanes, from the scenario."""

    id: str
    program: str
    phases: tuple[Phase, ...]
    links: tuple[Link, ...]
    approaches: tuple[Approach, ...] = ()
    offset_s: float = 0.0
    kind: str = "static"
    """The type of the light's program, as SUMO's files name it."""

    @property
    def crossings_m(self) -> dict[int, float]:
        """Return the length of each pedestrian crossing, by link index."""
        return {index: link.crossing_m for index, link in enumerate(self.links) if link.crossings}

    def timings(self, settings: SignalSettings) -> SignalTimings:
        """Return the light's greens and safety times under these settings."""
        return self._timings(settings.switching, settings.yellow_s, settings.min_green_s)

    @functools.lru_cache(maxsize=2**10)  # noqa: B019 (A light is an immutable value.)
    def _timings(
        self, switching: str, yellow_s: float | None, min_green_s: float | None
    ) -> SignalTimings:
        """Compute the timings, which is too slow to repeat for each episode."""
        arguments = self.phases, self.crossings_m, yellow_s, min_green_s
        if switching == "uniform":
            return uniform_timings(*arguments)
        return program_timings(*arguments, self._travel_s())

    def _travel_s(self) -> dict[tuple[int, int], float]:
        """Return the travel times between the signals that one light has in a row along a road.

        A key is a pair of link indices: a link, and one at the end of the edge that it leads into.
        """
        return {
            (outer, inner): (_JUNCTION_M + beyond.segments[0].length_m) / _CROSSING_MPS
            for approach in self.approaches
            for outer, edge in approach.exits
            for beyond in self.approaches
            if beyond.edge == edge
            for inner in beyond.links
        }


@dataclass(frozen=True)
class Network:
    """A Network holds a scenario together with its traffic lights. `load_network` makes one."""

    scenario: Scenario
    lights: tuple[Light, ...]
    skipped: dict[str, str]
    """The ids of the lights that cannot be controlled, each with the reason."""
    programs: frozenset[str] = frozenset()
    """The ids of all programs in the scenario's files."""
    scheduled_later: tuple[str, ...] = ()
    """The ids of the lights whose program a schedule (WAUT) switches on only after the begin."""

    def unused_program(self, name: str) -> str:
        """Find a program id that the scenario does not use yet.

        The scenario may already include a program that this library wrote earlier.

        Args:
            name: The preferred id.

        Returns:
            `name`, with a number appended if needed.
        """
        names = (f"{name}{number if number > 1 else ''}" for number in itertools.count(1))
        return next(each for each in names if each not in self.programs)

    def controlled(self, settings: SignalSettings) -> tuple[Light, ...]:
        """Find the lights that a controller runs.

        Args:
            settings: Its `lights` selects the lights. Under `uniform` switching, NEMA lights keep
                their own programs, unless `lights` names them or there are no others.

        Returns:
            The controlled lights, in the network's order.

        Raises:
            ScenarioError: A named light is unknown or cannot be controlled, or there is none.
        """
        lights = self.select(settings.lights)
        if settings.switching == "uniform" and settings.lights is None:
            return tuple(light for light in lights if light.kind != NEMA) or lights
        return lights

    def select(self, ids: list[str] | None) -> tuple[Light, ...]:
        """Look lights up by id.

        Args:
            ids: The lights' ids, or None for all lights.

        Returns:
            The lights, in the network's order.

        Raises:
            ScenarioError: A named light is unknown or cannot be controlled, or there is none.
        """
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
                    f"{source} has no light '{id_}'.{did_you_mean(id_, known)} "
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
    """Load a scenario in SUMO, and read its traffic lights.

    SUMO reads every file to its end. It runs in a separate process, since bad files can crash it.

    Args:
        scenario: The scenario, such as one from `load_scenario`.

    Returns:
        The scenario with the lights that can be controlled, and the reasons for skipping the
        others.

    Raises:
        ScenarioError: SUMO cannot load the scenario, or a calibrator sets a flow downstream of a
            light.
    """
    lights, skipped, scheduled_later = [], {}, []
    with Simulator(scenario, "traci") as simulator:
        try:
            simulator.start(seed=0, options=["--route-steps", "0"])
        except SimulatorDied as error:
            raise ScenarioError(
                f"{error} It crashed while loading and gave no reason. One known cause is a "
                "<net> element with no version. If so, write the network again with netconvert."
            ) from None
        signals, written = simulator.sumo.trafficlight, scenario.programs()
        ids = signals.getIDList()
        signalled = {lane for id_ in ids for lane in signals.getControlledLanes(id_)}
        for id_ in ids:
            light = _read_light(simulator.sumo, id_, written, signalled)
            if not isinstance(light, Light):  # It may be off or flashing only at the begin.
                for program in scheduled_programs(scenario, id_):
                    signals.setProgram(id_, program)
                    later = _read_light(simulator.sumo, id_, written, signalled)
                    if isinstance(later, Light):
                        light = later
                        scheduled_later.append(id_)
                        break
            if isinstance(light, Light):
                lights.append(light)
            else:
                skipped[id_] = light
        _check_calibrators(simulator.sumo, scenario, lights)
    programs = frozenset(program for _, program in written)
    return Network(scenario, tuple(lights), skipped, programs, tuple(scheduled_later))


def _check_calibrators(sumo: Any, scenario: Scenario, lights: list[Light]) -> None:
    """Raise a ScenarioError if a calibrator that sets a flow lies downstream of one of `lights`.

    It would insert vehicles to make up for those that the light holds back.
    """
    exits = {edge: light.id for light in lights for link in light.links for _, edge in link.turns}
    for id_, sets_flow in scenario.contents.calibrators.items():
        if sets_flow and id_ in sumo.calibrator.getIDList():
            upstream = _edges_leading_to(sumo, sumo.calibrator.getEdgeID(id_))
            if light := next((exits[edge] for edge in upstream if edge in exits), None):
                raise ScenarioError(
                    f"The calibrator '{id_}' of {scenario.source} lies beyond the light '{light}'. "
                    "It inserts and removes vehicles depending on what the light lets through, so "
                    "each controller would face different demand. Move it to an edge where traffic "
                    "enters the network, or remove vehsPerHour from its flows."
                )


def _edges_leading_to(sumo: Any, last: str) -> Iterator[str]:
    """Yield the edge `last`, and all edges from which vehicles reach it without a U-turn."""
    found = [last]
    for edge in found:
        yield edge
        for earlier in sumo.junction.getIncomingEdges(sumo.edge.getFromJunction(edge)):
            lanes = [f"{earlier}_{index}" for index in range(sumo.edge.getLaneNumber(earlier))]
            links = (link for lane in lanes for link in sumo.lane.getLinks(lane) if link[6] != "t")
            is_new = earlier not in found and not earlier.startswith(":")
            if is_new and any(sumo.lane.getEdgeID(link[0]) == edge for link in links):
                found.append(earlier)


def _read_light(
    sumo: Any, id_: str, programs: dict[tuple[str, str], Element], signalled: set[str]
) -> Light | str:
    """Return the light `id_` under its current program, or the reason why it cannot be controlled.

    `programs` holds the scenario's `tlLogic` elements by light id and program id. `signalled` holds
    the lanes that end at any signal.
    """
    program = sumo.trafficlight.getProgram(id_)
    written = programs.get((id_, program))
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
            branches=tuple(phase.next[1:]),
        )
        for phase in logic.phases
    )
    kind = "static" if written is None else written.get("type", "static")
    if written is not None and kind == NEMA:
        phases = as_phases(written)
    controlled = sumo.trafficlight.getControlledLinks(id_)
    links = [_read_link(sumo.lane, connections) for connections in controlled]
    links += [Link()] * (len(phases[0].state) - len(links))
    approaches = read_approaches(sumo, controlled, signalled)
    offset_s = float(sumo.trafficlight.getParameter(id_, "offset") or 0)
    light = Light(id_, program, phases, tuple(links), approaches, offset_s, kind)
    greens = uniform_timings(phases, light.crossings_m).greens
    if len(greens) < 2:
        return "fewer than two green phases"
    for index, link in enumerate(links):
        ever = any(right_of_way(phase.state[index]) for phase in phases)
        if ever and link != Link() and not any(right_of_way(green[index]) for green in greens):
            return f"link {index} is green only while others show yellow or red-amber"
    return light


def _read_link(lane: Any, connections: list[tuple[str, str, str]]) -> Link:
    crossings, roads = {}, []
    for source, target, _ in connections:
        if source.startswith(":") and target.startswith(":"):
            # A crossing with a signal for each direction has a second link, from its far end.
            area, over = (target, source) if source.split("_")[-2][0] == "c" else (source, target)
            crossings[lane.getEdgeID(area), lane.getEdgeID(over)] = lane.getLength(over)
        else:
            roads.append((source, target))
    exits = {exit_: m for _, target in roads for exit_, m in _exit_lanes_m(lane, target).items()}
    return Link(
        lane=roads[0][0] if len({source for source, _ in roads}) == 1 else "",
        turns=tuple((lane.getEdgeID(source), lane.getEdgeID(target)) for source, target in roads),
        exit_lanes=tuple(exits),
        exit_m=sum(exits.values()),
        crossings=tuple(crossings),
        crossing_m=max(crossings.values(), default=0.0),
        connections=tuple(roads),
    )


def _exit_lanes_m(lane: Any, start: str) -> dict[str, float]:
    """Return the lengths, by lane id, of the lane `start` and the lanes straight beyond it.

    Lanes are added until they total `_EXIT_M`, or none goes straight on. `lane` is SUMO's lane API.
    """
    lengths_m, last = {start: lane.getLength(start)}, start
    while sum(lengths_m.values()) < _EXIT_M:
        onward = [link[0] for link in lane.getLinks(last) if link[6] == "s"]
        if not onward or (last := onward[0]) in lengths_m:
            break
        lengths_m[last] = lane.getLength(last)
    return lengths_m
