"""This module tracks the lights' signals, and keeps them safe whatever a controller asks for.

It does not talk to SUMO. Sets of links and of phases are bitmasks. A light has so few of either
that plain Python on integers is several times quicker than NumPy.
"""

import functools
import heapq
import math
import operator
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.timing.cycle import right_of_way
from traffic_env.signals.timing.max_red import Durations, InOrderLimit, LongestWaitLimit, next_slot
from traffic_env.signals.timing.timings import SignalTimings
from traffic_env.signals.timing.transitions import (
    SignalInterval,
    build_takeover,
    build_transition,
    whole_steps_ms,
)


@functools.lru_cache(maxsize=2**14)
def bit_indices(bits: int) -> tuple[int, ...]:
    """Return the indices of the set bits, in ascending order."""
    return tuple(index for index in range(bits.bit_length()) if bits >> index & 1)


def to_bitmask(flags: Iterable[object]) -> int:
    """Return the integer whose bit `i` is set if flag `i` is true."""
    return sum(1 << index for index, flag in enumerate(flags) if flag)


class LightState:
    """A LightState tracks one light's current green, and the greens that it may choose next."""

    def __init__(
        self,
        timings: SignalTimings,
        step_ms: int,
        decision_ms: int,
        max_red_s: float,
        *,
        is_cyclic: bool = False,
        max_green_s: float | None = None,
    ) -> None:
        self.timings, self._decision_ms, self._is_cyclic = timings, decision_ms, is_cyclic
        self._max_green_ms = math.inf if max_green_s is None else 1000 * max_green_s
        self.order = timings.order or tuple(range(len(timings.greens)))
        self.num_phases = phases = len(timings.greens)
        rights = [[right_of_way(signal) for signal in green] for green in timings.greens]
        self.green_in = [to_bitmask(by_phase) for by_phase in zip(*rights, strict=True)]
        """For each link, the bitmask of the phases in which the link may go."""
        self.yields_in = [
            to_bitmask(r == 1 for r in by_phase) for by_phase in zip(*rights, strict=True)
        ]
        """For each link, the bitmask of the phases in which it may go but must yield."""
        self._red = [to_bitmask(self.green_in) & ~to_bitmask(by_link) for by_link in rights]
        self._min_green_ms = [whole_steps_ms(seconds, step_ms) for seconds in timings.min_green_s]
        self.planned_s = list(timings.min_green_s)
        """For each phase, the longest duration that the program gives it."""
        for phase, planned_s in zip(timings.order, timings.planned_s, strict=True):
            self.planned_s[phase] = max(self.planned_s[phase], planned_s)
        self.transitions = [
            [build_transition(timings, source, target, step_ms) for target in range(phases)]
            for source in range(phases)
        ]
        self.switch_ms = [[sum(ms for _, ms in each) for each in row] for row in self.transitions]
        self._gains = [[to_bitmask(map(operator.lt, old, new)) for new in rights] for old in rights]
        """By current phase and target phase, the links that gain right of way in the target."""
        self._asked_max_red_ms = round(max_red_s * 1000)
        self.red_limit: InOrderLimit | LongestWaitLimit
        if timings.conflicts is None:
            self.red_limit = LongestWaitLimit(self.green_in, *self.red_limit_inputs(decision_ms))
        else:
            self.red_limit = InOrderLimit(
                self.order, self.green_in, *self.red_limit_inputs(decision_ms)
            )
        self.max_red_ms = self.red_limit.max_red_ms
        """The limit on red. It is raised if one cycle through the phases takes longer."""
        self.reset()

    def reset(self) -> None:
        """Return to the first green, with no one waiting."""
        self.current = 0
        """The green that the light shows, or is switching to."""
        self._slot = next_slot(0, self.order, 0)
        self.green_from_ms = 0
        self.allowed = 1
        """The bitmask of the greens that the next action may choose."""
        self.red_wait_ms: dict[int, int] = {}
        """For each red link at which someone may be waiting, how long the wait has lasted."""
        self._timed = 0
        """The bitmask of the links in `red_wait_ms`."""

    @property
    def next_in_order(self) -> int:
        """Return the green that follows the current one in the program."""
        return self.order[(self._slot + 1) % len(self.order)]

    def update(self, now_ms: int, waiting: int, present: int) -> None:
        """Update how long each link has waited at red, and which greens may be chosen next.

        Call this once for each decision. `waiting` is the bitmask of the links at which someone
        stands, and `present` of those at which anyone is detected.
        """
        self._timed = (waiting | present & self._timed) & self._red[self.current]
        waits = self.red_wait_ms
        if waits or self._timed:
            waits = {
                link: waits.get(link, 0) + self._decision_ms for link in bit_indices(self._timed)
            }
            self.red_wait_ms = waits
        if now_ms < self.green_from_ms + self._min_green_ms[self.current]:
            self.allowed = 1 << self.current
            return
        allowed = (1 << self.num_phases) - 1
        if waits and max(waits.values()) > self.red_limit.safe_wait_ms:
            allowed = self.red_limit.allowed(self._slot, waits)
        if self._is_cyclic:
            allowed &= self._allowed_in_order(waiting | self._timed)
        if waits and now_ms + self._decision_ms > self.green_from_ms + self._max_green_ms:
            allowed &= ~(1 << self.current)
        self.allowed = allowed

    def switch_to(self, phase: int, green_from_ms: int) -> None:
        """Make `phase` the current green, which shows from `green_from_ms` on."""
        self.current, self.green_from_ms = phase, green_from_ms
        self._slot = next_slot(phase, self.order, self._slot)

    def clamp_action(self, action: int) -> int:
        """Return `action` if it is allowed, else the current green, else the first allowed one."""
        if 0 <= action < self.num_phases and self.allowed >> action & 1:
            return action
        return self.current if self.allowed >> self.current & 1 else bit_indices(self.allowed)[0]

    def red_limit_inputs(self, decision_ms: int) -> tuple[Durations, Durations, int, int]:
        """Return the timing arguments of `InOrderLimit` and `LongestWaitLimit`, in milliseconds.

        Those classes cap the wait at red. The arguments are the switch times and the service times
        between greens, the decision interval, and the longest wait that the settings allow.

        A service time runs from one free choice to the next: the transition and the minimum green,
        rounded up to whole decisions.
        """
        service_ms = -(-np.add(self.switch_ms, self._min_green_ms) // decision_ms) * decision_ms
        return self.switch_ms, service_ms.tolist(), decision_ms, self._asked_max_red_ms

    def _allowed_in_order(self, waiting: int) -> int:
        """Return the bitmask of the greens that may be chosen if the program's order is kept.

        These are the current green, and those after it up to the first that someone waits for.
        `waiting` is the bitmask of the links at which someone waits.
        """
        allowed = 1 << self.current
        for ahead in range(1, len(self.order)):
            slot = (self._slot + ahead) % len(self.order)
            phase = self.order[slot]
            allowed |= 1 << phase
            if self.timings.planned_s[slot] and waiting & self._gains[self.current][phase]:
                break
        return allowed


class SignalState:
    """A SignalState holds the state of every controlled light, and the scheduled signal changes."""

    def __init__(
        self,
        lights: Sequence[SignalTimings],
        step_s: float,
        decision_s: float,
        max_red_s: float,
        *,
        is_cyclic: bool = False,
        max_green_s: float | None = None,
    ) -> None:
        self._step_ms = step_ms = round(step_s * 1000)
        self.decision_ms = whole_steps_ms(decision_s, step_ms)
        self.lights = [
            LightState(
                light,
                step_ms,
                self.decision_ms,
                max_red_s,
                is_cyclic=is_cyclic,
                max_green_s=max_green_s,
            )
            for light in lights
        ]
        self.max_phases = max(light.num_phases for light in self.lights)
        self.reset(0)

    @property
    def current(self) -> Array:
        """Return each light's current green."""
        return np.array([light.current for light in self.lights])

    @property
    def allowed(self) -> Array:
        """Return the action mask by light and phase, padded to the light with the most phases."""
        phases = range(self.max_phases)
        return np.array([[light.allowed >> p & 1 for p in phases] for light in self.lights], bool)

    def reset(self, now_ms: int, shown: Sequence[str] = ()) -> None:
        """Send every light to its first green.

        If there is traffic on the roads, pass each light's present state as `shown`. A light that
        shows another state then stops all its links safely first.
        """
        self._scheduled: list[tuple[int, int, str]] = []
        for index, light in enumerate(self.lights):
            light.reset()
            differs = shown and shown[index] != light.timings.greens[0]
            transition = (
                build_takeover(light.timings, shown[index], self._step_ms) if differs else []
            )
            self._switch(now_ms, index, transition, 0)

    def update(self, now_ms: int, waiting: Sequence[int], present: Sequence[int]) -> None:
        """Work out which greens each light may choose at this decision.

        For each light, `waiting` holds the bitmask of the links at which someone stands, and
        `present` of those at which anyone is detected.
        """
        for light, waiting_links, present_links in zip(self.lights, waiting, present, strict=True):
            light.update(now_ms, waiting_links, present_links)

    def apply_actions(self, now_ms: int, actions: Array) -> None:
        """Clamp each light's action to what is allowed, and schedule the resulting transitions."""
        for index, (light, action) in enumerate(zip(self.lights, actions.tolist(), strict=True)):
            if (phase := light.clamp_action(action)) != light.current:
                self._switch(now_ms, index, light.transitions[light.current][phase], phase)

    def pop_changes_before(self, until_ms: int) -> Iterator[tuple[int, int, str]]:
        """Remove and yield the changes due before `until_ms`, in order, as (time, light, state)."""
        while self._scheduled and self._scheduled[0][0] < until_ms:
            yield heapq.heappop(self._scheduled)

    def _switch(self, at_ms: int, index: int, transition: list[SignalInterval], phase: int) -> None:
        light = self.lights[index]
        for state, duration_ms in transition:
            if duration_ms:
                heapq.heappush(self._scheduled, (at_ms, index, state))
                at_ms += duration_ms
        heapq.heappush(self._scheduled, (at_ms, index, light.timings.greens[phase]))
        light.switch_to(phase, at_ms)
