"""This module writes actuated control as a SUMO program with its own detectors and rules.

SUMO's default rules give a shared lane no detector, and let a waiting pedestrian end any green. The
rules here are those of a roadside controller. A green runs from its minimum until its traffic stops
flowing or its maximum is over. The light then goes to the next phase in the order that someone has
called.

Under `priority`, further detectors see only the vehicles that have it. They extend such a vehicle's
green, and end the other greens early.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from traffic_env.scenario.writing import element
from traffic_env.signals.baselines.detectors import NEVER, LaneDetectors, any_of, both
from traffic_env.signals.baselines.programs import Programs
from traffic_env.signals.env import make_signal_state
from traffic_env.signals.network import Light, Network
from traffic_env.signals.retiming.route_counts import count_routes
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.signal_state import LightState, bit_indices
from traffic_env.signals.timing.intergreens import rights_gained
from traffic_env.signals.timing.max_red import InOrderLimit
from traffic_env.trips import Measures

PROGRAM = "traffic-sweeps-actuated"
_STUCK_S = 5.0
"""A lane counts as not flowing if its first vehicle takes longer than this to cross the line."""
_CHECK_MS = 1000
_LAG_MS = 3000
"""This allows for a detector noticing a halt late, and for the next check coming later still."""
_SHOWN_WARNINGS = 3


@dataclass(frozen=True)
class ActuatedTuning:
    """An ActuatedTuning sets how long the `actuated` baseline extends a green for its traffic."""

    gap_s: float = 2.0
    """A green is extended while a vehicle is within this many seconds of the stop line."""
    stretch: float = 1.5
    """A green's maximum, as a multiple of its time in the network's plan."""
    least_max_s: float = 20.0
    """The lower bound on every green's maximum."""
    yielding_s: float = 30.0
    """How long a green waits for a lane that is held up by an unprotected turn."""
    own_plan: bool = False
    """Whether every light keeps its own program, for a network on which that does better."""
    priority_s: float = 6.0
    """A vehicle with priority is detected this many seconds before the stop line. 0 is never."""


def actuated(
    network: Network,
    settings: SignalSettings,
    seed: int,
    *,
    co2: bool = False,
    tuning: ActuatedTuning | None = None,
) -> Measures:
    """Run one episode under actuated control.

    Args:
        network: The scenario and its lights.
        settings: The lights to control, and their safety rules.
        seed: SUMO's `--seed`.
        co2: Whether the measures include emissions and fuel.
        tuning: The controller's parameters. None takes the defaults.

    Returns:
        The episode's measures.
    """
    return actuated_programs(network, settings, tuning).run(network.scenario, seed, co2)


def actuated_programs(
    network: Network, settings: SignalSettings, tuning: ActuatedTuning | None = None
) -> Programs:
    """Return the actuated programs and their detectors, as an additional file for SUMO."""
    lights, signal_state = network.controlled(settings), make_signal_state(network, settings)
    tuning, elements = tuning or ActuatedTuning(), list[Element]()
    name = network.unused_program(PROGRAM)
    has_priority = settings.priority and tuning.priority_s
    types = count_routes(network.scenario).favoured_types(settings.priority) if has_priority else []
    for number, (light, state) in enumerate(zip(lights, signal_state.lights, strict=True)):
        builder = _ProgramBuilder(f"{name}-{number}", light, state, settings, tuning, types)
        if builder.has_detection and not tuning.own_plan:
            elements += [*builder.areas, builder.build(name, network.scenario.step_s)]
    return Programs.from_elements(elements)


def actuated_warnings(network: Network, settings: SignalSettings) -> list[str]:
    """Return warnings about lights that keep their own plan, and SUMO's about the new programs."""
    programs, warnings = actuated_programs(network, settings), []
    actuated_ids = programs.by_light
    if kept := [light.id for light in network.controlled(settings) if light.id not in actuated_ids]:
        warnings.append(
            f"Under actuated control, {len(kept)} of the lights, such as {kept[0]}, keep their "
            "own plan: no lane that they stop has room for a detector. To actuate them, join "
            "each with the junction before it, as netconvert's --junctions.join does."
        )
    name = network.unused_program(PROGRAM)
    # SUMO also warns that its default detectors are off. Those warnings name no program.
    messages = [each for each in programs.warnings(network.scenario) if name in each]
    if messages:
        more = f" And {len(messages) - _SHOWN_WARNINGS} more." if messages[_SHOWN_WARNINGS:] else ""
        warnings.append(
            f"SUMO warns about the actuated programs: {' '.join(messages[:_SHOWN_WARNINGS])}{more} "
            "To see those lights at work, run `sweeps replay --controller actuated`."
        )
    return warnings


class _ProgramBuilder:
    """A _ProgramBuilder writes one light's actuated program.

    A slot is an index into the order of greens, and also that green's phase index in the new
    program. Conditions are strings in SUMO's expression language.
    """

    def __init__(
        self,
        name: str,
        light: Light,
        state: LightState,
        settings: SignalSettings,
        tuning: ActuatedTuning,
        priority_types: Sequence[str],
    ) -> None:
        self._light, self._state, self._settings, self._tuning = light, state, settings, tuning
        self._timings = state.timings
        sequence = [(g, s) for g, s in zip(state.order, state.timings.planned_s, strict=True) if s]
        self._order, self._planned_s = zip(*sequence, strict=True)
        every_green = (1 << state.num_phases) - 1
        self._switched = {k for k, phases in enumerate(state.green_in) if 0 < phases < every_green}
        self._lanes = [
            LaneDetectors(f"{name}-{index}", approach, tuning.gap_s)
            for index, approach in enumerate(light.approaches)
            if self._switched.intersection(approach.links)
        ]
        self._priority_lanes = [
            LaneDetectors(f"{name}-{index}-priority", approach, tuning.priority_s, priority_types)
            for index, approach in enumerate(light.approaches)
            if priority_types and self._switched.intersection(approach.links)
        ]
        self._crossings = [link for link in light.crossings_m if link in self._switched]
        self._limit = InOrderLimit(
            self._order, self._called_greens(), *state.red_limit_inputs(_CHECK_MS)
        )
        self.areas = [area for lane in self._lanes + self._priority_lanes for area in lane.areas]
        self.has_detection = bool(self.areas or self._crossings)

    def build(self, name: str, step_s: float) -> Element:
        """Return the light's actuated `tlLogic`: first the greens, then the transitions.

        `name` is the program's id, and `step_s` the length of a simulation step.
        """
        slots = range(len(self._order))
        phases = [self._green(slot) for slot in slots]
        for slot in slots:
            # SUMO takes the first successor whose condition holds, and otherwise the last one.
            successors = [slot]
            for target in (*slots[slot + 1 :], *slots[:slot]):
                if (call := self._call(slot, target)) != NEVER:
                    successors.append(len(phases))
                    phases += self._transition(slot, target, call, step_s)
            phases[slot].set("next", " ".join(map(str, [*successors, slot])))
        logic = element("tlLogic", id=self._light.id, type="actuated", programID=name)
        for approach in self._light.approaches:
            logic.append(element("param", key=approach.segments[0].lane, value="NO_DETECTOR"))
        logic.extend(phases)
        return logic

    def _green(self, slot: int) -> Element:
        tuning, green = self._tuning, self._order[slot]
        planned_s, min_s = self._planned_s[slot], self._timings.min_green_s[green]
        max_s = max(tuning.least_max_s, tuning.stretch * planned_s)
        max_s = max(min_s + 1, min(max_s, self._settings.max_green_s or max_s))
        served = [lane for lane in self._lanes if self._extends(lane, green)]
        extends = any_of(lane.is_flowing(self._tolerance_s(lane, green)) for lane in served)
        extends = self._with_priority(extends, green)
        must_end = any_of(self._max_red_conditions(slot))
        return element(
            "phase",
            state=self._timings.greens[green],
            duration=f"{min_s:g}",
            minDur=f"{min_s:g}",
            maxDur=f"{max_s:.0f}",
            earlyTarget=extends if must_end == NEVER else both(extends, f"( {must_end} ) = 0"),
        )

    def _with_priority(self, extends: str, green: int) -> str:
        """Return the condition that extends a green, changed for the vehicles with priority.

        One that the green serves extends it. Otherwise, one that needs another green ends it.
        """
        served = [lane for lane in self._priority_lanes if self._main_green(lane) == green]
        coming = any_of(lane.is_flowing(self._tolerance_s(lane, green)) for lane in served)
        at_red = any_of(
            lane.is_occupied
            for lane in self._priority_lanes
            if not self._switched & self._served(lane, green)
        )
        return any_of([coming, extends if at_red == NEVER else both(extends, f"( {at_red} ) = 0")])

    def _extends(self, lane: LaneDetectors, green: int) -> bool:
        """Return whether traffic on the lane makes the green with index `green` last longer.

        A lane that merely keeps going during another lane's green, or a free turn, does not.
        """
        main = self._main_green(lane)
        if green != main:
            return bool(self._gaining(main, green).intersection(lane.links))
        others = {self._main_green(each) for each in self._lanes} - {main}
        return not others or any(self._gaining(o, main).intersection(lane.links) for o in others)

    def _tolerance_s(self, lane: LaneDetectors, green: int) -> float:
        """Return how long the lane's first vehicle may stand while the lane counts as flowing.

        A turn that no green protects can only wait for a gap, and its lane waits with it.

        So the time is the tuning's `yielding_s` if such a turn yields during the green with index
        `green`, and otherwise `_STUCK_S`.
        """
        state = self._state
        unprotected = (k for k in lane.links if state.yields_in[k] == state.green_in[k])
        yields = any(state.yields_in[link] >> green & 1 for link in unprotected)
        return self._tuning.yielding_s if yields else _STUCK_S

    def _transition(self, slot: int, target: int, call: str, step_s: float) -> list[Element]:
        green = self._order[target]
        intervals = self._state.transitions[self._order[slot]][green]
        shown = [(state, ms / 1000) for state, ms in intervals if ms]
        transition = [
            element("phase", state=state, duration=f"{duration_s:g}")
            for state, duration_s in shown or [(self._timings.greens[green], step_s)]
        ]
        transition[0].attrib |= {"earlyTarget": call, "finalTarget": call}
        transition[-1].set("next", str(target))
        return transition

    def _call(self, slot: int, target: int) -> str:
        """Return a SUMO condition that someone waits for a green that serves them better.

        `slot` is the position of the current green in the order of greens, and `target` that of the
        green that is waited for.
        """
        gaining = self._gaining(self._order[slot], green := self._order[target])
        calls = [f"p:{link}" for link in self._crossings if link in gaining]
        calls += [
            lane.is_occupied
            for lane in self._priority_lanes
            if gaining.intersection(lane.links) and green == self._main_green(lane)
        ]
        for lane in (lane for lane in self._lanes if gaining.intersection(lane.links)):
            main = self._main_green(lane)
            if green == main or self._settings.phase_order == "cyclic":
                calls.append(lane.is_occupied)
            elif self._gaining(main, green).intersection(lane.links):
                # A detector cannot tell where a vehicle turns, but shows one that was left behind.
                calls.append(lane.is_stuck(f"r:{min(self._served(lane, main))} + {_STUCK_S:g}"))
                calls.append(lane.has_waited((self._limit.safe_wait_ms - _LAG_MS) / 1000))
        return any_of(calls)

    def _max_red_conditions(self, slot: int) -> Iterator[str]:
        """Yield SUMO conditions under which a green must end now, lest a wait exceed `max_red_s`.

        `slot` is that green's position in the order of greens.
        """
        limit, green_in = self._limit, self._state.green_in

        def left_s(link: int) -> float:
            return (limit.max_red_ms - limit.until_green_ms[slot][link] - _LAG_MS) / 1000

        at_red = {link for link in self._switched if not green_in[link] >> self._order[slot] & 1}
        for lane in self._lanes:
            for link in {green_in[k]: k for k in lane.links if k in at_red}.values():
                red_s = left_s(link) - self._timings.yellow_s[link]
                yield both(lane.has_waited(left_s(link)), f"r:{link} > {red_s:g}")
        for link in at_red.intersection(self._crossings):
            yield both(f"p:{link}", f"r:{link} > {left_s(link):g}")

    def _served(self, lane: LaneDetectors, green: int) -> set[int]:
        return {link for link in lane.links if green in bit_indices(self._state.green_in[link])}

    def _gaining(self, source: int, target: int) -> set[int]:
        greens = self._timings.greens
        return {link for link, _ in rights_gained(greens[source], greens[target])}

    def _main_green(self, lane: LaneDetectors) -> int:
        """Return the green that serves most of the lane's links. The longest green wins a tie."""

        def score(entry: tuple[int, float]) -> tuple[int, float]:
            return len(self._switched & self._served(lane, entry[0])), entry[1]

        return max(zip(self._order, self._planned_s, strict=True), key=score)[0]

    def _called_greens(self) -> list[int]:
        """Return, for each link, the bitmask of the greens that someone waiting there requests.

        That is the lane's main green, which serves most of its links, if it serves this link.
        Otherwise it is every green in which the link may go.
        """
        called = list(self._state.green_in)
        for lane in self._lanes:
            for link in self._served(lane, main := self._main_green(lane)):
                called[link] = 1 << main
        return called
