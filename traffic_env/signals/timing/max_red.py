"""Which choices are left to a light, if no one is to wait at red past a limit.

Sets of phases are the bits of an integer, and `waits_ms` is by link.
"""

from collections.abc import Mapping, Sequence

Table = Sequence[Sequence[int]]
"""Milliseconds, by the phase that is left and the one that is switched to."""


class InOrder:
    """A choice is allowed if, after it, short greens in the program's order serve all in time.

    So the program's own plan is never interrupted, as long as its reds are within the limit.
    """

    def __init__(
        self,
        order: Sequence[int],
        green_in: Sequence[int],
        switch_ms: Table,
        turn_ms: Table,
        decision_ms: int,
        max_red_ms: int,
    ) -> None:
        self._order, self._green_in, self._decision_ms = order, green_in, decision_ms
        self._switch_ms, self._turn_ms = switch_ms, turn_ms
        self.reach_ms = [
            [self._reach_ms(place, phases) for phases in green_in] for place in range(len(order))
        ]
        """By place in the order and link, from the end of that green until the link goes."""
        round_ms = max(map(max, turn_ms)) + max(map(max, self.reach_ms))
        self.max_red_ms = max(max_red_ms, round_ms + decision_ms)
        self.patience_ms = self.max_red_ms - round_ms
        """No shorter wait rules out any choice."""

    def allowed(self, place: int, waits_ms: Mapping[int, int]) -> int:
        order = self._order
        current = order[place]
        allowed = 1 << order[(place + 1) % len(order)]
        for phase in set(order):
            reach_ms = self.reach_ms[place_of(phase, order, place)]
            turn_ms = self._decision_ms if phase == current else self._turn_ms[current][phase]
            latest_ms = max(
                wait_ms + self._switch_ms[current][phase]
                if self._green_in[link] >> phase & 1
                else wait_ms + turn_ms + reach_ms[link]
                for link, wait_ms in waits_ms.items()
            )
            if latest_ms <= self.max_red_ms:
                allowed |= 1 << phase
        return allowed

    def _reach_ms(self, place: int, phases: int) -> int:
        order, total_ms = self._order, 0
        for ahead in range(place, place + len(order)):
            source, target = order[ahead % len(order)], order[(ahead + 1) % len(order)]
            if phases >> target & 1:
                return total_ms + self._switch_ms[source][target]
            total_ms += self._turn_ms[source][target]
        return 0


class LongestFirst:
    """Once one more free turn could break the limit, the longest wait must be served next."""

    def __init__(
        self,
        green_in: Sequence[int],
        switch_ms: Table,
        turn_ms: Table,
        decision_ms: int,
        max_red_ms: int,
    ) -> None:
        self._green_in, self._phases = green_in, len(switch_ms)
        self._switch_ms, self._turn_ms = max(map(max, switch_ms)), max(map(max, turn_ms))
        round_ms = self._phases * self._turn_ms + self._switch_ms
        self.max_red_ms = max(max_red_ms, round_ms + decision_ms)
        self.patience_ms = self.max_red_ms - round_ms

    def allowed(self, place: int, waits_ms: Mapping[int, int]) -> int:
        waits: dict[int, int] = {}
        for link, wait_ms in waits_ms.items():
            waits[self._green_in[link]] = max(waits.get(self._green_in[link], 0), wait_ms)
        is_pressed = any(
            wait_ms + min(turns, self._phases) * self._turn_ms + self._switch_ms > self.max_red_ms
            for turns, wait_ms in enumerate(sorted(waits.values(), reverse=True), start=1)
        )
        if is_pressed:
            return self._green_in[max(waits_ms, key=waits_ms.__getitem__)]
        return (1 << self._phases) - 1


def place_of(phase: int, order: Sequence[int], start: int) -> int:
    """The phase's next turn in the order, from `start` on."""
    places = ((start + ahead) % len(order) for ahead in range(len(order)))
    return next(place for place in places if order[place] == phase)
