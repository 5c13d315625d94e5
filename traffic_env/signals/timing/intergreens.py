"""This module reads a program's intergreens: the times that it keeps between conflicting links."""

import itertools
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from traffic_env.signals.timing.cycle import WALKING_MPS, Cycle, Phase, right_of_way

LinkRight = tuple[int, int]
"""A link's index, with a level of `right_of_way`.

The level matters because a turn may go with the oncoming traffic while it yields, but conflicts
with that traffic while it has priority.
"""
Conflicts = Mapping[LinkRight, Mapping[LinkRight, float]]
"""For a right that ends, the red time from the end of its yellow until each foe may start."""
Transition = tuple[Phase, ...]
TravelTimes = Mapping[tuple[int, int], float]
"""Seconds, keyed by a link and the link of the same light that it leads to."""


def rights_gained(before: str, after: str) -> list[LinkRight]:
    """Return the rights of way that the signal state `after` gives and `before` does not.

    Each is a link's index with a level: 1 to go while yielding, 2 to go with priority. Swap the
    states for the rights lost.
    """
    return [
        (link, level)
        for link, (old, new) in enumerate(zip(before, after, strict=True))
        for level in range(right_of_way(old) + 1, right_of_way(new) + 1)
    ]


def phases_before(right: LinkRight, phases: Iterable[Phase]) -> Iterator[Phase]:
    """Return the leading phases in which a link does not yet have a given right of way.

    `right` holds the link's index and the level: 1 to go while yielding, 2 to go with priority.
    """
    link, level = right
    return itertools.takewhile(lambda phase: right_of_way(phase.state[link]) < level, phases)


def read_conflicts(cycle: Cycle, crossings_m: Mapping[int, float]) -> Conflicts:
    """Return the red time that must separate each pair of conflicting rights.

    A pair that the program separates within one transition keeps that time. If a green lies between
    the two, the program's time is only an upper bound. Such a pair gets the longest red that any
    transition has after the first right or before the second, and pedestrians get the time to
    cross.

    A right is a link's index with a level: 1 to go while yielding, 2 to go with priority. The
    result is keyed by the right that ends, then by the one that starts. `crossings_m` holds the
    length of each link that is a pedestrian crossing.
    """
    all_red = "r" * len(cycle.phases[0].state)
    shown_in: dict[LinkRight, set[int]] = {}
    for index, phase in enumerate(cycle.phases):
        for right in rights_gained(all_red, phase.state):
            shown_in.setdefault(right, set()).add(index)
    yellow_s = [cycle.longest_run_s(link, "yY") for link in range(len(all_red))]
    shortest_s: dict[tuple[LinkRight, LinkRight], float] = {}
    direct: set[tuple[LinkRight, LinkRight]] = set()
    for ended, started, gap_s, is_direct in itertools.chain(*map(_gaps, cycle.branch_variants())):
        if not shown_in[ended] & shown_in[started]:
            pair, red_s = (ended, started), max(0.0, gap_s - yellow_s[ended[0]])
            shortest_s[pair] = min(red_s, shortest_s.get(pair, math.inf))
            if is_direct:
                direct.add(pair)
    after_s: dict[int, float] = {}
    before_s: dict[int, float] = {}
    for ended, started in direct:
        after_s[ended[0]] = max(shortest_s[ended, started], after_s.get(ended[0], 0.0))
        if ended[0] not in crossings_m:
            before_s[started[0]] = max(shortest_s[ended, started], before_s.get(started[0], 0.0))
    conflicts: dict[LinkRight, dict[LinkRight, float]] = {right: {} for right in shown_in}
    for ended, started in itertools.permutations(shown_in, 2):
        if not shown_in[ended] & shown_in[started]:
            red_s = shortest_s.get((ended, started), math.inf)
            if (ended, started) not in direct:
                usual_s = max(after_s.get(ended[0], 0.0), before_s.get(started[0], 0.0))
                red_s = min(red_s, max(usual_s, crossings_m.get(ended[0], 0.0) / WALKING_MPS))
            conflicts[ended][started] = red_s
    return conflicts


def read_transitions(
    cycle: Cycle, greens: Sequence[str], crossings: Container[int]
) -> dict[tuple[int, int], Transition]:
    """Return the phases that the program shows between two greens, by (source, target).

    Both are indices into `greens`, the greens' state strings. A transition is left out if a vehicle
    link turns red in it without a yellow. The pedestrian links in `crossings` are exempt.
    """
    transitions: dict[tuple[int, int], Transition] = {}
    for variant, index in itertools.product(cycle.branch_variants(), cycle.greens):
        between = list(variant.until_green(variant.next(index)))
        indices = [index, *between, variant.next([index, *between][-1])]
        states = [cycle.phases[each].state for each in indices]
        is_abrupt = any(
            right_of_way(old) and new in "rus" and link not in crossings
            for before, after in itertools.pairwise(states)
            for link, (old, new) in enumerate(zip(before, after, strict=True))
        )
        if indices[-1] in cycle.greens and states[0] != states[-1] and not is_abrupt:
            ends = greens.index(states[0]), greens.index(states[-1])
            transitions.setdefault(ends, tuple(cycle.phases[each] for each in between))
    return transitions


def read_start_delays(
    greens: Sequence[str], transitions: Mapping[tuple[int, int], Transition], conflicts: Conflicts
) -> list[dict[LinkRight, float]]:
    """Return, for each green, the seconds after its start that conflicting links must stay red.

    A program may start a green while links that do not conflict with it are still clearing the
    junction. Links that do conflict with those must wait, even if the light switches again. Each
    dictionary is keyed by the waiting link's index and level of right of way.
    """
    waits_s: list[dict[LinkRight, float]] = [{} for _ in greens]
    for (source, green), transition in transitions.items():
        going = set(rights_gained("r" * len(greens[green]), greens[green]))
        for link, level in rights_gained(greens[green], greens[source]):
            over = phases_before((link, level), reversed(transition))
            cleared_s = sum(phase.duration_s for phase in over if phase.state[link] not in "yY")
            for foe, red_s in conflicts[link, level].items():
                if foe not in going and red_s - cleared_s > waits_s[green].get(foe, 0.0):
                    waits_s[green][foe] = red_s - cleared_s
    return waits_s


def read_green_lags(cycle: Cycle, travel_s: TravelTimes) -> dict[tuple[int, int], float]:
    """Return how long an inner link of a joined light stays green after the link that feeds it.

    The lag is the travel time between the two links, or the program's own lag if that is shorter.
    Without it, vehicles would be stopped between the junctions, and a tram's tail would stand
    across the first.

    A joined light controls several junctions. `travel_s` holds the travel times, and the result the
    lags other than 0, both by (feeding link, inner link).
    """
    green_lags_s = dict(travel_s)
    for index, rights in enumerate(cycle.rights):
        after = cycle.next(index)
        for outer, inner in travel_s:
            if rights[outer] and rights[inner] and not cycle.rights[after][outer]:
                later = list(cycle.indices_from(after))
                going = [cycle.rights[each][inner] > 0 for each in later] + [False]
                own_s = cycle.total_s(iter(later[: going.index(False)]))
                green_lags_s[outer, inner] = min(green_lags_s[outer, inner], own_s)
    return {pair: seconds for pair, seconds in green_lags_s.items() if seconds}


def _gaps(cycle: Cycle) -> Iterator[tuple[LinkRight, LinkRight, float, bool]]:
    """Yield the gap between a link losing its right of way and each link that gains one after it.

    The gaps reach at most one cycle ahead, and so may wrap round to the first phase.
    An item is (ended right, started right, gap in seconds, whether no green lies between them).
    """
    states = [
        (phase.state, cycle.phases[cycle.next(i)].state) for i, phase in enumerate(cycle.phases)
    ]
    starts = [rights_gained(before, after) for before, after in states]
    for first, (before, after) in enumerate(states):
        gap_s, is_direct, ends = 0.0, True, rights_gained(after, before)
        for index in cycle.indices_from(first) if ends else ():
            for ended, started in itertools.product(ends, starts[index]):
                yield ended, started, gap_s, is_direct
            gap_s += cycle.phases[cycle.next(index)].duration_s
            is_direct = is_direct and cycle.next(index) not in cycle.greens
