"""The signals of all lights, kept safe whatever a controller asks for. Knows nothing of SUMO.

Sets of links and of phases are the bits of an integer. A light has so few of either that plain
Python on those is several times quicker than NumPy.
"""

import functools
import heapq
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.program import Timings, right_of_way
from traffic_env.signals.switching import Interval, takeover, transition, whole_steps_ms


@functools.lru_cache(maxsize=2**14)
def members(bits: int) -> tuple[int, ...]:
    return tuple(index for index in range(bits.bit_length()) if bits >> index & 1)


def as_bits(flags: Iterable[object]) -> int:
    return sum(1 << index for index, flag in enumerate(flags) if flag)


class Controller:
    """One light: its phases, and how far it is with them."""

    def __init__(self, timings: Timings, step_ms: int, decision_ms: int, max_red_s: float) -> None:
        self.timings, self._decision_ms = timings, decision_ms
        self.phases = phases = len(timings.greens)
        rights = [[right_of_way(signal) for signal in green] for green in timings.greens]
        self.green_in = [as_bits(by_phase) for by_phase in zip(*rights, strict=True)]
        """For each link, the phases that let it go."""
        self.yields_in = [
            as_bits(r == 1 for r in by_phase) for by_phase in zip(*rights, strict=True)
        ]
        self._red = [as_bits(self.green_in) & ~as_bits(by_link) for by_link in rights]
        self._min_green_ms = [whole_steps_ms(seconds, step_ms) for seconds in timings.min_green_s]
        self.ways = [
            [transition(timings, source, target, step_ms) for target in range(phases)]
            for source in range(phases)
        ]
        self.switch_ms = [[sum(ms for _, ms in way) for way in ways] for ways in self.ways]
        self._longest_switch_ms = max(map(max, self.switch_ms))
        # A turn lasts from one free choice to the next.
        longest_ms = int(np.add(self.switch_ms, self._min_green_ms).max())
        self._turn_ms = -(-longest_ms // decision_ms) * decision_ms
        self._round_ms = phases * self._turn_ms + self._longest_switch_ms
        self.max_red_ms = max(round(max_red_s * 1000), self._round_ms + decision_ms)
        """The limit on red, raised where one round through the phases takes longer."""
        self.reset()

    def reset(self) -> None:
        self.current = 0
        """The phase that it shows, or is switching to."""
        self.green_from_ms = 0
        self.allowed = 1
        self.red_wait_ms: dict[int, int] = {}
        """For each red link where someone may be waiting, for how long."""
        self._counted = 0

    def update(self, now_ms: int, waiting: int, present: int) -> None:
        """Work out `allowed`, once for each decision, from the links where someone stands or is."""
        self._counted = (waiting | present & self._counted) & self._red[self.current]
        waits = self.red_wait_ms
        if waits or self._counted:
            waits = {
                link: waits.get(link, 0) + self._decision_ms for link in members(self._counted)
            }
            self.red_wait_ms = waits
        if now_ms < self.green_from_ms + self._min_green_ms[self.current]:
            self.allowed = 1 << self.current
        elif (
            waits and max(waits.values()) + self._round_ms > self.max_red_ms and self._is_pressed()
        ):
            self.allowed = self.green_in[max(waits, key=waits.__getitem__)]
        else:
            self.allowed = (1 << self.phases) - 1

    def grant(self, wish: int) -> int:
        """A wish that is not allowed keeps the phase, where that is allowed."""
        if 0 <= wish < self.phases and self.allowed >> wish & 1:
            return wish
        return self.current if self.allowed >> self.current & 1 else members(self.allowed)[0]

    def _is_pressed(self) -> bool:
        """Whether one more free turn could break the limit, were the longest waits served next."""
        waits: dict[int, int] = {}
        for link, wait_ms in self.red_wait_ms.items():
            waits[self.green_in[link]] = max(waits.get(self.green_in[link], 0), wait_ms)
        slack_ms = self.max_red_ms - self._longest_switch_ms
        return any(
            wait_ms + min(turns, self.phases) * self._turn_ms > slack_ms
            for turns, wait_ms in enumerate(sorted(waits.values(), reverse=True), start=1)
        )


class Board:
    """All lights' controllers, and the changes of signal that are due."""

    def __init__(
        self, lights: Sequence[Timings], step_s: float, decision_s: float, max_red_s: float
    ) -> None:
        self._step_ms = step_ms = round(step_s * 1000)
        self.decision_ms = whole_steps_ms(decision_s, step_ms)
        self.lights = [Controller(light, step_ms, self.decision_ms, max_red_s) for light in lights]
        self.phases = max(light.phases for light in self.lights)
        self.reset(0)

    @property
    def current(self) -> Array:
        return np.array([light.current for light in self.lights])

    @property
    def allowed(self) -> Array:
        """By light and phase, padded to the light with the most phases."""
        phases = range(self.phases)
        return np.array([[light.allowed >> p & 1 for p in phases] for light in self.lights], bool)

    def reset(self, now_ms: int, shown: Sequence[str] = ()) -> None:
        """On roads that are not empty, `shown` has the state that each light comes from."""
        self._due: list[tuple[int, int, str]] = []
        for index, light in enumerate(self.lights):
            light.reset()
            busy = shown and shown[index] != light.timings.greens[0]
            way = takeover(light.timings, shown[index], self._step_ms) if busy else []
            self._switch(now_ms, index, way, 0)

    def update(self, now_ms: int, waiting: Sequence[int], present: Sequence[int]) -> None:
        for light, stands, is_there in zip(self.lights, waiting, present, strict=True):
            light.update(now_ms, stands, is_there)

    def request(self, now_ms: int, wishes: Array) -> None:
        """Start the switches."""
        for index, (light, wish) in enumerate(zip(self.lights, wishes.tolist(), strict=True)):
            if (phase := light.grant(wish)) != light.current:
                self._switch(now_ms, index, light.ways[light.current][phase], phase)

    def changes_before(self, until_ms: int) -> Iterator[tuple[int, int, str]]:
        """Hand out, in order, when which light must show which state."""
        while self._due and self._due[0][0] < until_ms:
            yield heapq.heappop(self._due)

    def _switch(self, at_ms: int, index: int, way: list[Interval], phase: int) -> None:
        light = self.lights[index]
        for state, duration_ms in way:
            if duration_ms:
                heapq.heappush(self._due, (at_ms, index, state))
                at_ms += duration_ms
        heapq.heappush(self._due, (at_ms, index, light.timings.greens[phase]))
        light.current, light.green_from_ms = phase, at_ms
