"""This module shows a light's phases, its links and its lanes as arrays."""

from dataclasses import dataclass, field
from functools import cached_property

from traffic_env.arrays import Array
from traffic_env.signals.network import Light
from traffic_env.signals.signal_state import LightState
from traffic_env.signals.view.decision import Decision, by_phase, read_only


@dataclass(frozen=True, eq=False)
class Phases:
    """Phases describes the green phases among which a light chooses, with an entry for each."""

    states: tuple[str, ...]
    """Each phase's signals, as SUMO writes them: one character for each link."""
    current: int
    """The phase that the light shows, or is switching to."""
    next_in_order: int
    """The phase that follows the current one in the light's own program."""
    green_s: float
    """How long the current phase has been green. It is 0 during the switch to it."""
    allowed: Array
    """Whether the safety rules let the light choose the phase now."""
    switch_s: Array
    """How long the yellow and the all-red would last in a switch to the phase."""
    min_green_s: Array
    planned_s: Array
    """How long the light's own program shows the phase."""

    def __len__(self) -> int:
        return len(self.states)

    @classmethod
    def of(cls, state: LightState, now_ms: int) -> "Phases":
        """Return the phases of a light in this state, at the time `now_ms`."""
        return cls(
            tuple(state.timings.greens),
            state.current,
            state.next_in_order,
            max(0, now_ms - state.green_from_ms) / 1000,
            by_phase([state.allowed], state.num_phases)[:, 0],
            read_only([ms / 1000 for ms in state.switch_ms[state.current]]),
            read_only(state.timings.min_green_s),
            read_only(state.planned_s),
        )


@dataclass(frozen=True, eq=False)
class Links:
    """Links describes a light's signals, with an entry for each of SUMO's link indices."""

    green: Array
    """Whether the link may go, by phase and link."""
    yields: Array
    """Whether it may go but must give way, by phase and link."""
    lane_in: Array
    """The index in `lanes_in` of the lane that the link leaves, or -1 if vehicles do not use it."""
    lane_out: Array
    """The index in `lanes_out` of the lane that it leads to, or -1 likewise."""
    is_crossing: Array
    """Whether the link is a pedestrian crossing."""

    def __len__(self) -> int:
        return len(self.lane_in)


@dataclass(frozen=True, eq=False)
class Lanes:
    """Lanes describes the lanes into or out of a junction, each over its whole length."""

    ids: tuple[str, ...]
    green: Array
    """Whether any link from or to the lane may go, by phase and lane."""
    _decision: Decision = field(repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def length_m(self) -> Array:
        """Return each lane's length."""
        return self._decision.ask("lane", "getLength", self.ids)

    @cached_property
    def speed_limit_mps(self) -> Array:
        """Return each lane's speed limit."""
        return self._decision.ask("lane", "getMaxSpeed", self.ids)

    @cached_property
    def vehicles(self) -> Array:
        """Return the number of vehicles on each lane."""
        return self._decision.ask("lane", "getLastStepVehicleNumber", self.ids)

    @cached_property
    def halting(self) -> Array:
        """Return the number of vehicles on each lane that are slower than 0.1 m/s."""
        return self._decision.ask("lane", "getLastStepHaltingNumber", self.ids)

    @cached_property
    def occupancy(self) -> Array:
        """Return the fraction of each lane's length that vehicles cover."""
        return self._decision.ask("lane", "getLastStepOccupancy", self.ids)

    @cached_property
    def speed_mps(self) -> Array:
        """Return the mean speed on each lane. An empty lane has its speed limit."""
        return self._decision.ask("lane", "getLastStepMeanSpeed", self.ids)


class Layout:
    """A Layout holds what never changes about a light's links and lanes."""

    def __init__(self, light: Light, state: LightState) -> None:
        self.lanes_in = _lanes_at(0, light, state)
        self.lanes_out = _lanes_at(1, light, state)
        first = [link.connections[0] if link.connections else None for link in light.links]
        self.links = Links(
            by_phase(state.green_in, state.num_phases),
            by_phase(state.yields_in, state.num_phases),
            read_only([self.lanes_in[0].index(each[0]) if each else -1 for each in first], int),
            read_only([self.lanes_out[0].index(each[1]) if each else -1 for each in first], int),
            read_only([bool(link.crossings) for link in light.links], bool),
        )


def _lanes_at(end: int, light: Light, state: LightState) -> tuple[tuple[str, ...], Array]:
    """Return the `ids` and the `green` of the lanes in if `end` is 0, and out if it is 1."""
    phases: dict[str, int] = {}
    for link, green_in in zip(light.links, state.green_in, strict=False):
        for connection in link.connections:
            phases[connection[end]] = phases.get(connection[end], 0) | green_in
    return tuple(phases), by_phase(phases.values(), state.num_phases)
