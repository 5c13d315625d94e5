"""What a signal program says: its green phases, and the times that keep a switch safe."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

DEFAULT_YELLOW_S = 3.0
DEFAULT_MIN_GREEN_S = 5.0
WALKING_MPS = 1.2

# A fixed phase this short, inside a neighbour's greens, is part of a switch.
_PASSING_S = 5.0
_RIGHTS = {"G": 2, "O": 2, "g": 1, "o": 1}


def right_of_way(signal: str) -> int:
    """2 for a link with priority, 1 for one that must yield, 0 for one that must stop."""
    return _RIGHTS.get(signal, 0)


@dataclass(frozen=True)
class Phase:
    state: str
    duration_s: float
    min_s: float | None = None
    """Set only where the program lets the duration vary."""
    next: int | None = None


@dataclass(frozen=True)
class Timings:
    """A light's green phases, and for each link the times that its program gives it."""

    greens: tuple[str, ...]
    min_green_s: tuple[float, ...]
    yellow_s: tuple[float, ...]
    clearance_s: tuple[float, ...]
    """Red, from the end of the link's green or yellow until anything else may start."""
    red_amber_s: tuple[float, ...]
    yields_at_once: tuple[bool, ...]
    """The program takes the link's priority away without a yellow."""


def read_program(
    phases: Sequence[Phase],
    crossings_m: Mapping[int, float],
    yellow_s: float | None = None,
    min_green_s: float | None = None,
) -> Timings:
    """`crossings_m` holds the length of each link that is a pedestrian crossing."""
    cycle = _Cycle(phases, crossings_m)
    links = range(len(phases[0].state))
    # A state that the program shows twice is one green, with the stricter minimum.
    minimums: dict[str, float] = {}
    for index in cycle.greens:
        state, own_s = phases[index].state, phases[index].min_s or DEFAULT_MIN_GREEN_S
        minimums[state] = min_green_s or max(own_s, minimums.get(state, 0.0))
    yellows = [cycle.longest_run(link, "yY") for link in links]
    usual_yellow_s = max(yellows) or DEFAULT_YELLOW_S
    all_red_s = cycle.all_red_s()
    return Timings(
        greens=tuple(minimums),
        min_green_s=tuple(minimums.values()),
        yellow_s=tuple(
            yellows[link] if link in crossings_m else yellow_s or yellows[link] or usual_yellow_s
            for link in links
        ),
        clearance_s=tuple(max(all_red_s, cycle.clearance_s(link)) for link in links),
        red_amber_s=tuple(cycle.longest_run(link, "u") for link in links),
        yields_at_once=tuple(cycle.yields_at_once(link) for link in links),
    )


class _Cycle:
    """Follows a program from phase to phase."""

    def __init__(self, phases: Sequence[Phase], crossings_m: Mapping[int, float]) -> None:
        self._phases = phases
        self._crossings_m = crossings_m
        self._rights = [tuple(map(right_of_way, phase.state)) for phase in phases]
        # A link that never changes, such as a flashing yellow, says nothing about the cycle.
        columns = zip(*(phase.state for phase in phases), strict=True)
        self._changing = [link for link, column in enumerate(columns) if len(set(column)) > 1]
        self.greens = [index for index in range(len(phases)) if self._is_green(index)]

    def longest_run(self, link: int, signals: str) -> float:
        def showing(index: int) -> bool:
            return self._phases[index].state[link] in signals

        if link not in self._changing:
            return 0.0
        runs = (itertools.takewhile(showing, self._from(i)) for i in range(len(self._phases)))
        return max(map(self._total_s, runs))

    def all_red_s(self) -> float:
        """The longest pause between a yellow and the next green phase."""
        pauses = [0.0]
        for index in range(len(self._phases)):
            if self._shows(index, "yY"):
                between = list(self._until_green(self._next(index)))
                if not any(self._shows(later, "yY") for later in between):
                    pauses.append(self._total_s(iter(between)))
        return max(pauses)

    def clearance_s(self, link: int) -> float:
        longest_s = 0.0
        for index, phase in enumerate(self._phases):
            red = self._next(index)
            moving = self._rights[index][link] or phase.state[link] in "yY"
            if moving and self._phases[red].state[link] in "rus":
                longest_s = max(longest_s, self._total_s(self._until_green(red)))
                if link in self._crossings_m:
                    # Walkers may still be clearing while the program's next green already runs.
                    walk_s = self._crossings_m[link] / WALKING_MPS
                    longest_s = max(longest_s, min(walk_s, self._until_rival_s(link, red)))
        return longest_s

    def yields_at_once(self, link: int) -> bool:
        return any(
            (rights[link], self._rights[self._next(index)][link]) == (2, 1)
            for index, rights in enumerate(self._rights)
        )

    def _until_rival_s(self, link: int, start: int) -> float:
        """Time until a link goes that never goes together with `link`."""
        together = [rights for rights in self._rights if rights[link]]
        rivals = [other for other in self._changing if not any(r[other] for r in together)]
        calm = itertools.takewhile(
            lambda index: not any(self._rights[index][rival] for rival in rivals), self._from(start)
        )
        return self._total_s(calm) if rivals else 0.0

    def _is_green(self, index: int) -> bool:
        if not self._is_steady(index):
            return False
        rights, phase = self._rights[index], self._phases[index]
        short = phase.min_s is None and phase.duration_s <= _PASSING_S
        before = self._steady_neighbour(self._back_from(index), rights)
        after = self._steady_neighbour(self._from(index), rights)
        if short and any(other and _within(rights, other) for other in (before, after)):
            return False
        # Crossings turn red ahead of the vehicles beside them: a clearance, however long.
        previous = next(itertools.islice(self._back_from(index), 1, None), index)
        changed = {
            link for link, right in enumerate(self._rights[previous]) if right != rights[link]
        }
        return not (
            changed
            and changed <= self._crossings_m.keys()
            and self._is_steady(previous)
            and _within(rights, self._rights[previous])
        )

    def _is_steady(self, index: int) -> bool:
        going = any(self._rights[index][link] for link in self._changing)
        return going and not self._shows(index, "yYu")

    def _steady_neighbour(
        self, indices: Iterator[int], rights: tuple[int, ...]
    ) -> tuple[int, ...] | None:
        others = (self._rights[index] for index in indices if self._is_steady(index))
        return next((other for other in others if other != rights), None)

    def _shows(self, index: int, signals: str) -> bool:
        return any(self._phases[index].state[link] in signals for link in self._changing)

    def _next(self, index: int) -> int:
        target = self._phases[index].next
        return (index + 1) % len(self._phases) if target is None else target

    def _from(self, index: int) -> Iterator[int]:
        for _ in self._phases:
            yield index
            index = self._next(index)

    def _back_from(self, index: int) -> Iterator[int]:
        for _ in self._phases:
            yield index
            sources = (i for i in range(len(self._phases)) if self._next(i) == index)
            index = next(sources, (index - 1) % len(self._phases))

    def _until_green(self, index: int) -> Iterator[int]:
        return itertools.takewhile(lambda later: later not in self.greens, self._from(index))

    def _total_s(self, indices: Iterator[int]) -> float:
        return sum(self._phases[index].duration_s for index in indices)


def _within(rights: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return all(own <= theirs for own, theirs in zip(rights, other, strict=True))
