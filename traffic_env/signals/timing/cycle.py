"""This module follows a signal program phase by phase, and tells greens from transitions."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

WALKING_MPS = 1.2

# A fixed phase this short is part of a transition, if a neighbour lets all its links go too.
_BRIEF_PHASE_S = 5.0
_RIGHTS = {"G": 2, "O": 2, "g": 1, "o": 1}


def right_of_way(signal: str) -> int:
    """Return 2 for a signal with priority, 1 for one that must yield, and 0 for a stop."""
    return _RIGHTS.get(signal, 0)


@dataclass(frozen=True)
class Phase:
    """A Phase is one phase of a SUMO program, whether a green or a part of a transition."""

    state: str
    duration_s: float
    min_s: float | None = None
    """The minimum duration. It is set only if the program lets the duration vary."""
    next: int | None = None
    branches: tuple[int, ...] = ()
    """The phases other than `next` to which an actuated program may go from here."""


class Cycle:
    """A Cycle finds the greens among a program's phases, and measures the times between them."""

    def __init__(self, phases: Sequence[Phase], crossings_m: Mapping[int, float]) -> None:
        self.phases = phases
        self._crossings_m = crossings_m
        self.rights = [tuple(map(right_of_way, phase.state)) for phase in phases]
        # A link that never changes, such as a flashing yellow, says nothing about the cycle.
        columns = zip(*(phase.state for phase in phases), strict=True)
        self._changing = [link for link, column in enumerate(columns) if len(set(column)) > 1]
        self.greens = [index for index in range(len(phases)) if self._is_green(index)]

    def branch_variants(self) -> Iterator["Cycle"]:
        """Yield this cycle, and then a copy for each alternative successor that a phase lists.

        In each copy, that one phase leads to the alternative in place of its usual next phase.
        """
        yield self
        for index, phase in enumerate(self.phases):
            for branch in phase.branches:
                variant = copy.copy(self)
                variant.phases = list(self.phases)
                variant.phases[index] = replace(phase, next=branch)
                yield variant

    def green_sequence(self) -> list[tuple[str, float]]:
        """Return each green's state and duration, in order. Consecutive equal states are merged."""
        followed = list(dict.fromkeys(self.indices_from(0)))
        indices = followed if set(self.greens) <= set(followed) else range(len(self.phases))
        greens = [self.phases[index] for index in indices if index in self.greens]
        sequence = [
            (state, sum(piece.duration_s for piece in pieces))
            for state, pieces in itertools.groupby(greens, key=lambda phase: phase.state)
        ]
        if len(sequence) > 1 and sequence[0][0] == sequence[-1][0]:
            sequence[0] = (sequence[0][0], sequence[0][1] + sequence.pop()[1])
        return sequence

    def drop_brief_greens(self) -> None:
        """Reclassify fixed greens of a few seconds as parts of a transition.

        A brief green stays a green if some link would otherwise never go.
        """
        phases = [self.phases[index] for index in self.greens]
        kept = {phase.state for phase in phases if phase.min_s is not None}
        kept |= {state for state, green_s in self.green_sequence() if green_s >= _BRIEF_PHASE_S}
        going = {phase.state: _green_links(phase.state) for phase in phases}
        unserved = set().union(*going.values()).difference(*(going[state] for state in kept))
        while unserved:
            needed = max(going, key=lambda state: len(going[state] & unserved))
            kept.add(needed)
            unserved -= going[needed]
        if len(kept) > 1:
            self.greens = [index for index in self.greens if self.phases[index].state in kept]

    def longest_run_s(self, link: int, signals: str) -> float:
        """Return the longest unbroken time for which the link shows any of `signals`."""

        def showing(index: int) -> bool:
            return self.phases[index].state[link] in signals

        if link not in self._changing:
            return 0.0
        runs = (itertools.takewhile(showing, self.indices_from(i)) for i in range(len(self.phases)))
        return max(map(self.total_s, runs))

    def all_red_s(self) -> float:
        """Return the longest time between the end of a yellow and the next green."""
        pauses = [0.0]
        for index in range(len(self.phases)):
            if self._shows(index, "yY"):
                between = list(self.until_green(self.next(index)))
                if not any(self._shows(later, "yY") for later in between):
                    pauses.append(self.total_s(iter(between)))
        return max(pauses)

    def clearance_s(self, link: int) -> float:
        """Return the longest time from the link's turning red until the next green."""
        longest_s = 0.0
        for index, phase in enumerate(self.phases):
            red = self.next(index)
            moving = self.rights[index][link] or phase.state[link] in "yY"
            if moving and self.phases[red].state[link] in "rus":
                longest_s = max(longest_s, self.total_s(self.until_green(red)))
                if link in self._crossings_m:
                    # Pedestrians may still be clearing while the next green already runs.
                    walk_s = self._crossings_m[link] / WALKING_MPS
                    longest_s = max(longest_s, min(walk_s, self._until_foe_s(link, red)))
        return longest_s

    def yields_at_once(self, link: int) -> bool:
        """Return whether the program takes the link from priority to yielding without a yellow."""
        return any(
            (rights[link], self.rights[self.next(index)][link]) == (2, 1)
            for index, rights in enumerate(self.rights)
        )

    def _until_foe_s(self, link: int, start: int) -> float:
        """Return the time from phase `start` until a link goes that never goes with `link`."""
        together = [rights for rights in self.rights if rights[link]]
        foes = [other for other in self._changing if not any(r[other] for r in together)]
        before_foe = itertools.takewhile(
            lambda index: not any(self.rights[index][foe] for foe in foes), self.indices_from(start)
        )
        return self.total_s(before_foe) if foes else 0.0

    def _is_green(self, index: int) -> bool:
        if not self._is_steady(index):
            return False
        rights, phase = self.rights[index], self.phases[index]
        short = phase.min_s is None and phase.duration_s <= _BRIEF_PHASE_S
        before = self._steady_neighbour(self._indices_back_from(index), rights)
        after = self._steady_neighbour(self.indices_from(index), rights)
        if short and any(other and _within(rights, other) for other in (before, after)):
            return False
        # A phase in which only crossings have turned red is a pedestrian clearance, however long.
        previous = next(itertools.islice(self._indices_back_from(index), 1, None), index)
        changed = {
            link for link, right in enumerate(self.rights[previous]) if right != rights[link]
        }
        return not (
            changed
            and changed <= self._crossings_m.keys()
            and self._is_steady(previous)
            and _within(rights, self.rights[previous])
        )

    def _is_steady(self, index: int) -> bool:
        going = any(self.rights[index][link] for link in self._changing)
        return going and not self._shows(index, "yYu")

    def _steady_neighbour(
        self, indices: Iterator[int], rights: tuple[int, ...]
    ) -> tuple[int, ...] | None:
        others = (self.rights[index] for index in indices if self._is_steady(index))
        return next((other for other in others if other != rights), None)

    def _shows(self, index: int, signals: str) -> bool:
        return any(self.phases[index].state[link] in signals for link in self._changing)

    def next(self, index: int) -> int:
        """Return the index of the phase that follows this one."""
        target = self.phases[index].next
        return (index + 1) % len(self.phases) if target is None else target

    def indices_from(self, index: int) -> Iterator[int]:
        """Yield phase indices in running order from `index` on, as many as there are phases."""
        for _ in self.phases:
            yield index
            index = self.next(index)

    def _indices_back_from(self, index: int) -> Iterator[int]:
        for _ in self.phases:
            yield index
            sources = (i for i in range(len(self.phases)) if self.next(i) == index)
            index = next(sources, (index - 1) % len(self.phases))

    def until_green(self, index: int) -> Iterator[int]:
        """Return the phase indices from `index` up to, but not including, the next green."""
        return itertools.takewhile(lambda later: later not in self.greens, self.indices_from(index))

    def total_s(self, indices: Iterator[int]) -> float:
        """Return the total duration of these phases."""
        return sum(self.phases[index].duration_s for index in indices)


def _within(rights: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return all(own <= theirs for own, theirs in zip(rights, other, strict=True))


def _green_links(state: str) -> set[int]:
    return {link for link, signal in enumerate(state) if right_of_way(signal)}
