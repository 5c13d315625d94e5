"""The signals of all lights, kept safe whatever a controller asks for. Knows nothing of SUMO."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.program import Timings, right_of_way
from traffic_env.signals.switching import Interval, takeover, transition, whole_steps_ms


class Board:
    """Arrays are padded to the largest light, and indexed by light, then phase, then link."""

    def __init__(
        self, lights: Sequence[Timings], step_s: float, decision_s: float, max_red_s: float
    ) -> None:
        self._lights = lights
        self._step_ms = step_ms = round(step_s * 1000)
        self.decision_ms = whole_steps_ms(decision_s, step_ms)
        phases = max(len(light.greens) for light in lights)
        links = max(len(light.yellow_s) for light in lights)
        self.rights = np.zeros((len(lights), phases, links), np.int8)
        self.switch_ms = np.zeros((len(lights), phases, phases), np.int64)
        self._min_green_ms = np.zeros((len(lights), phases), np.int64)
        self._transitions = {}
        for index, light in enumerate(lights):
            for source, state in enumerate(light.greens):
                self.rights[index, source, : len(state)] = [right_of_way(s) for s in state]
                self._min_green_ms[index, source] = whole_steps_ms(
                    light.min_green_s[source], step_ms
                )
                for target in range(len(light.greens)):
                    way = self._transitions[index, source, target] = transition(
                        light, source, target, step_ms
                    )
                    self.switch_ms[index, source, target] = sum(ms for _, ms in way)
        self.exists = self._min_green_ms > 0
        self.serves = self.rights > 0
        self._servable = self.serves.any(axis=1)
        self._rows = np.arange(len(lights))
        self._counts = self.exists.sum(axis=1)
        self._longest_switch_ms = self.switch_ms.max(axis=(1, 2))
        # A turn lasts from one free choice to the next.
        longest_ms = (self.switch_ms + self._min_green_ms[:, None, :]).max(axis=(1, 2))
        self._turn_ms = -(-longest_ms // self.decision_ms) * self.decision_ms
        self._round_ms = self._counts * self._turn_ms + self._longest_switch_ms
        self.max_red_ms = np.maximum(round(max_red_s * 1000), self._round_ms + self.decision_ms)
        """The limit on red, raised where one round through a light's phases takes longer."""
        self.reset(0)

    def reset(self, now_ms: int, shown: Sequence[str] = ()) -> None:
        """On roads that are not empty, `shown` has the state that each light comes from."""
        self.current = np.zeros(len(self._lights), np.int64)
        """The phase that each light shows, or is switching to."""
        self.green_from_ms = np.full(len(self._lights), now_ms)
        self.red_wait_ms = np.zeros(self._servable.shape, np.int64)
        """For each red link, how long someone may have been waiting there."""
        self.allowed = np.zeros_like(self.exists)
        self.allowed[:, 0] = True
        self._due: list[tuple[int, int, str]] = []
        for index, light in enumerate(self._lights):
            busy = shown and shown[index] != light.greens[0]
            self._switch(
                now_ms, index, takeover(light, shown[index], self._step_ms) if busy else [], 0
            )

    def update(self, now_ms: int, waiting: Array, present: Array) -> None:
        """Work out `allowed`. Called once for each decision, with flags for each link."""
        counting = (waiting | (present & (self.red_wait_ms > 0))) & self._servable
        counting &= ~self.serves[self._rows, self.current]
        self.red_wait_ms = (self.red_wait_ms + self.decision_ms) * counting
        free = now_ms >= self.green_from_ms + self._min_green_ms[self._rows, self.current]
        self.allowed = self.exists & free[:, None]
        self.allowed[self._rows, self.current] = True
        at_risk = self.red_wait_ms.max(axis=1) + self._round_ms > self.max_red_ms
        for light in np.flatnonzero(at_risk & free).tolist():
            if self._cannot_wait(light):
                self.allowed[light] = self.serves[light, :, self.red_wait_ms[light].argmax()]

    def request(self, now_ms: int, wishes: Array) -> None:
        """Start the switches. A wish that is not allowed keeps the phase, where that is allowed."""
        wishes = np.where((wishes >= 0) & (wishes < self._counts), wishes, self.current)
        fallback = np.where(
            self.allowed[self._rows, self.current], self.current, self.allowed.argmax(axis=1)
        )
        chosen = np.where(self.allowed[self._rows, wishes], wishes, fallback)
        for light in np.flatnonzero(chosen != self.current).tolist():
            way = self._transitions[light, self.current[light], chosen[light]]
            self._switch(now_ms, light, way, chosen[light])
        self.current = chosen

    def changes_before(self, until_ms: int) -> Iterator[tuple[int, int, str]]:
        """Hand out, in order, when which light must show which state."""
        while self._due and self._due[0][0] < until_ms:
            yield heapq.heappop(self._due)

    def _switch(self, at_ms: int, light: int, way: list[Interval], phase: int) -> None:
        for state, duration_ms in way:
            if duration_ms:
                heapq.heappush(self._due, (at_ms, light, state))
                at_ms += duration_ms
        heapq.heappush(self._due, (at_ms, light, self._lights[light].greens[phase]))
        self.green_from_ms[light] = at_ms

    def _cannot_wait(self, light: int) -> bool:
        """Whether one more free turn could break the limit, were the longest waits served next."""
        waits: dict[bytes, int] = {}
        for link in np.flatnonzero(self.red_wait_ms[light]):
            group = self.serves[light, :, link].tobytes()
            waits[group] = max(waits.get(group, 0), self.red_wait_ms[light, link])
        slack_ms = self.max_red_ms[light] - self._longest_switch_ms[light]
        return any(
            wait_ms + min(turns, self._counts[light]) * self._turn_ms[light] > slack_ms
            for turns, wait_ms in enumerate(sorted(waits.values(), reverse=True), start=1)
        )
