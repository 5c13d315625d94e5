"""This module defines `LightView`, the argument that every plug-in gets."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from traffic_env.signals.network import Light
from traffic_env.signals.sensors import LightSensors, Readings
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.signal_state import SignalState
from traffic_env.signals.view.decision import Decision
from traffic_env.signals.view.junction import Lanes, Layout, Links, Phases
from traffic_env.signals.view.neighbours import find_neighbours
from traffic_env.signals.view.travellers import Travellers, Vehicles, distance_to_crossing_m

_T = TypeVar("_T")
_RESERVED_COMMANDS = ("set", "swap", "remove", "add", "update", "simulationStep", "load", "close")


def _once_per_decision(compute: Callable[["LightView"], _T]) -> Callable[["LightView"], _T]:
    """Make a method of `LightView` keep its result until the next decision."""

    @functools.wraps(compute)
    def cached(view: "LightView") -> _T:
        cache, key = view._lights.cache, (view._number, compute)
        if key not in cache:
            cache[key] = compute(view)
        return cache[key]

    return cached


class LightView:
    """A LightView shows one traffic light and its traffic at the present decision, read-only."""

    __slots__ = ("_lights", "_number")

    def __init__(self, lights: "LightViews", number: int) -> None:
        self._lights, self._number = lights, number

    def __repr__(self) -> str:
        return f"light {self.id} at {self.time_s:.10g} s"

    @property
    def id(self) -> str:
        """Return the light's id in SUMO."""
        return self._lights.definitions[self._number].id

    @property
    def time_s(self) -> float:
        """Return the simulated time."""
        return self._lights.decision.now_ms / 1000

    @property
    def decision_s(self) -> float:
        """Return the time between two decisions."""
        return self._lights.signal_state.decision_ms / 1000

    @property
    def delay_rate(self) -> float:
        """Return the seconds that the light's travellers lost each second since the last decision.

        A vehicle belongs to a light until it comes within reach of the next, and counts with its
        weight under `priority`.
        """
        return self._lights.decision.readings.delay_rate[self._number]

    @property
    def standing(self) -> float:
        """Return how many of the travellers that `delay_rate` counts stand still."""
        return self._lights.decision.readings.standing[self._number]

    @property
    @_once_per_decision
    def phases(self) -> Phases:
        """Return the green phases among which the light chooses."""
        lights = self._lights
        return Phases.of(lights.signal_state.lights[self._number], lights.decision.now_ms)

    @property
    def links(self) -> Links:
        """Return the light's signals."""
        return self._layout.links

    @property
    @_once_per_decision
    def lanes_in(self) -> Lanes:
        """Return the lanes that end at the light's stop lines."""
        return Lanes(*self._layout.lanes_in, self._lights.decision)

    @property
    @_once_per_decision
    def lanes_out(self) -> Lanes:
        """Return the lanes on which vehicles leave the junction."""
        return Lanes(*self._layout.lanes_out, self._lights.decision)

    @property
    @_once_per_decision
    def vehicles(self) -> Vehicles:
        """Return the vehicles whose routes reach the light within `reach_m`."""
        decision, state = self._lights.decision, self._lights.signal_state.lights[self._number]
        seen = sorted(decision.readings.detections[self._number])
        return Vehicles(seen, self.links, decision, state)

    @property
    @_once_per_decision
    def pedestrians(self) -> Travellers:
        """Return the pedestrians at the junction's corners who will use one of its crossings."""
        decision = self._lights.decision
        rows = [
            (distance_to_crossing_m(decision.connection(), id_), link, id_)
            for id_, (number, link) in decision.readings.pedestrian_links.items()
            if number == self._number
        ]
        return Travellers(sorted(rows), self.links, decision)

    @property
    def neighbours(self) -> tuple["LightView", ...]:
        """Return the views of the controlled lights that are next to this one, within 1 km."""
        return tuple(self._lights.each[number] for number in self._lights.neighbours[self._number])

    @property
    def traci(self) -> Any:
        """Return the TraCI connection. It refuses to change a signal or to step the simulation."""
        return _Guarded(self._lights.decision.connection())

    @property
    def _layout(self) -> Layout:
        return self._lights.layouts[self._number]


class LightViews(Sequence[LightView]):
    """LightViews is the sequence of the views of all controlled lights, with their sensors.

    With `look_ahead`, the sensors also read the road from each light to the next.
    """

    def __init__(
        self,
        lights: Sequence[Light],
        signal_state: SignalState,
        settings: SignalSettings,
        look_ahead: bool = False,
    ) -> None:
        self.definitions, self.signal_state, self.settings = lights, signal_state, settings
        self.sensors = LightSensors(lights, settings.reach_m, look_ahead, settings.priority)
        self.each = tuple(LightView(self, number) for number in range(len(lights)))
        self.cache: dict[object, Any] = {}
        self.decision: Decision

    def __len__(self) -> int:
        return len(self.each)

    @overload
    def __getitem__(self, index: int) -> LightView: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[LightView]: ...
    def __getitem__(self, index: int | slice) -> LightView | Sequence[LightView]:
        return self.each[index]

    @functools.cached_property
    def layouts(self) -> list[Layout]:
        """Return what never changes about each light's links and lanes."""
        return list(map(Layout, self.definitions, self.signal_state.lights))

    @functools.cached_property
    def neighbours(self) -> list[list[int]]:
        """Return the indices of each light's neighbours."""
        return find_neighbours(self.decision.connection(), self.definitions)

    def show(self, now_ms: int, readings: Readings, sumo: Any) -> None:
        """Make the views show a new decision, and update which phases the lights may choose."""
        if hasattr(self, "decision"):
            self.decision.sumo = None
        self.decision, self.cache = Decision(now_ms, readings, sumo), {}
        self.signal_state.update(now_ms, readings.waiting, readings.present)


class _Guarded:
    """A _Guarded passes on TraCI's commands, except those that would evade the safety rules."""

    def __init__(self, commands: Any) -> None:
        self._commands = commands

    def __getattr__(self, name: str) -> Any:
        if name.startswith(_RESERVED_COMMANDS):
            raise AttributeError(
                f"{name} is not available, because the environment alone sets the signals and "
                "steps the simulation. A controller returns the index of a phase."
            )
        found = getattr(self._commands, name)
        return _Guarded(found) if name == "trafficlight" else found
