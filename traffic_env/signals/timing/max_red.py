"""This module works out which greens a light may choose, so that no wait exceeds `max_red_s`.

Sets of phases are bitmasks, and `waits_ms` is keyed by link. A slot is an index into the
program's order of greens.
"""

from collections.abc import Mapping, Sequence

Durations = Sequence[Sequence[int]]
"""Milliseconds, indexed by the phase that is left and then by the phase that is switched to."""


class InOrderLimit:
    """An InOrderLimit caps the wait at red, assuming that greens follow the program's order.

    It allows a green if minimum greens in that order can then serve every waiting link within
    `max_red_ms`. So the program's own plan is never interrupted, as long as its reds are within the
    limit.
    """

    def __init__(
        self,
        order: Sequence[int],
        green_in: Sequence[int],
        switch_ms: Durations,
        service_ms: Durations,
        decision_ms: int,
        max_red_ms: int,
    ) -> None:
        self._order, self._green_in, self._decision_ms = order, green_in, decision_ms
        self._switch_ms, self._service_ms = switch_ms, service_ms
        self.until_green_ms = [
            [self._until_green_ms(slot, phases) for phases in green_in]
            for slot in range(len(order))
        ]
        """By slot and link, the time from the end of that green until the link may go."""
        cycle_ms = max(map(max, service_ms)) + max(map(max, self.until_green_ms))
        self.max_red_ms = max(max_red_ms, cycle_ms + decision_ms)
        self.safe_wait_ms = self.max_red_ms - cycle_ms
        """Waits up to this long rule out no green."""

    def allowed(self, slot: int, waits_ms: Mapping[int, int]) -> int:
        """Return the bitmask of the greens that may come next without anyone waiting too long.

        `slot` is the current green's position in the program's order. `waits_ms` holds each link's
        wait at red so far. The next green in the order is always allowed.
        """
        order = self._order
        current = order[slot]
        allowed = 1 << order[(slot + 1) % len(order)]
        for phase in set(order):
            until_green_ms = self.until_green_ms[next_slot(phase, order, slot)]
            service_ms = self._decision_ms if phase == current else self._service_ms[current][phase]
            latest_ms = max(
                wait_ms + self._switch_ms[current][phase]
                if self._green_in[link] >> phase & 1
                else wait_ms + service_ms + until_green_ms[link]
                for link, wait_ms in waits_ms.items()
            )
            if latest_ms <= self.max_red_ms:
                allowed |= 1 << phase
        return allowed

    def _until_green_ms(self, slot: int, phases: int) -> int:
        order, total_ms = self._order, 0
        for ahead in range(slot, slot + len(order)):
            source, target = order[ahead % len(order)], order[(ahead + 1) % len(order)]
            if phases >> target & 1:
                return total_ms + self._switch_ms[source][target]
            total_ms += self._service_ms[source][target]
        return 0


class LongestWaitLimit:
    """A LongestWaitLimit caps the wait at red by forcing a green for the longest-waiting link.

    It does so only once one more free choice of green could make a wait exceed `max_red_ms`.
    """

    def __init__(
        self,
        green_in: Sequence[int],
        switch_ms: Durations,
        service_ms: Durations,
        decision_ms: int,
        max_red_ms: int,
    ) -> None:
        self._green_in, self._phases = green_in, len(switch_ms)
        self._switch_ms, self._service_ms = max(map(max, switch_ms)), max(map(max, service_ms))
        cycle_ms = self._phases * self._service_ms + self._switch_ms
        self.max_red_ms = max(max_red_ms, cycle_ms + decision_ms)
        self.safe_wait_ms = self.max_red_ms - cycle_ms

    def allowed(self, slot: int, waits_ms: Mapping[int, int]) -> int:
        """Return the bitmask of the greens that may come next, given each link's wait at red.

        That is every green, or only those for the longest-waiting link if a wait risks exceeding
        `max_red_ms`. `slot`, the current green's position in the order, makes no difference here.
        """
        waits: dict[int, int] = {}
        for link, wait_ms in waits_ms.items():
            waits[self._green_in[link]] = max(waits.get(self._green_in[link], 0), wait_ms)
        is_urgent = any(
            wait_ms + min(rank, self._phases) * self._service_ms + self._switch_ms > self.max_red_ms
            for rank, wait_ms in enumerate(sorted(waits.values(), reverse=True), start=1)
        )
        if is_urgent:
            return self._green_in[max(waits_ms, key=waits_ms.__getitem__)]
        return (1 << self._phases) - 1


def next_slot(phase: int, order: Sequence[int], start: int) -> int:
    """Return the first index of `phase` in `order` from `start` on, wrapping around."""
    slots = ((start + ahead) % len(order) for ahead in range(len(order)))
    return next(slot for slot in slots if order[slot] == phase)
