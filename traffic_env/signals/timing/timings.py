"""This module derives a light's greens, and the times that keep a switch safe, from its program."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from traffic_env.signals.timing.cycle import Cycle, Phase
from traffic_env.signals.timing.intergreens import (
    Conflicts,
    LinkRight,
    Transition,
    TravelTimes,
    phases_before,
    read_conflicts,
    read_green_lags,
    read_start_delays,
    read_transitions,
)

DEFAULT_YELLOW_S = 3.0
DEFAULT_MIN_GREEN_S = 5.0


@dataclass(frozen=True)
class SignalTimings:
    """SignalTimings holds a light's greens, and each link's yellow, clearance and red-amber."""

    greens: tuple[str, ...]
    min_green_s: tuple[float, ...]
    yellow_s: tuple[float, ...]
    clearance_s: tuple[float, ...]
    """For each link, the longest red from the end of its green or yellow until another starts."""
    red_amber_s: tuple[float, ...]
    yields_at_once: tuple[bool, ...]
    """For each link, whether the program takes its priority away without a yellow."""
    order: tuple[int, ...] = ()
    """The greens' indices in the program's order. A green may occur more than once."""
    planned_s: tuple[float, ...] = ()
    """The program's duration for each entry of `order`. An entry of 0 s is only an alternative."""
    transitions: Mapping[tuple[int, int], Transition] = field(default_factory=dict)
    """The program's own transitions, by source green and target green."""
    conflicts: Conflicts | None = None
    """The intergreens. If None, every link keeps its longest clearance at every switch."""
    start_delays_s: tuple[Mapping[LinkRight, float], ...] = ()
    """For each green, the rights that must wait after its start, and for how long."""
    green_lags_s: TravelTimes = field(default_factory=dict)

    def shortfall_s(self, source: int, target: int, transition: Sequence[Phase]) -> float:
        """Return how long past its minimum the green `source` must last before `transition`.

        Links may still be clearing from before `source` began. The extra time keeps `transition`
        and the green `target` from starting a conflicting link too early.
        """
        states = [*transition, Phase(self.greens[target], self.min_green_s[target])]
        shortfall_s = 0.0
        for right, delay_s in self.start_delays_s[source].items() if self.start_delays_s else ():
            before_s = sum(phase.duration_s for phase in phases_before(right, states))
            shortfall_s = max(shortfall_s, delay_s - (self.min_green_s[source] + before_s))
        return shortfall_s


def uniform_timings(
    phases: Sequence[Phase],
    crossings_m: Mapping[int, float],
    yellow_s: float | None = None,
    min_green_s: float | None = None,
) -> SignalTimings:
    """Return the timings for `switching=uniform`: every link gets the light's longest all-red.

    `crossings_m` holds the length of each link that is a pedestrian crossing. `yellow_s` and
    `min_green_s` replace the program's own times.
    """
    return _timings(Cycle(phases, crossings_m), crossings_m, yellow_s, min_green_s)


def program_timings(
    phases: Sequence[Phase],
    crossings_m: Mapping[int, float],
    yellow_s: float | None = None,
    min_green_s: float | None = None,
    travel_s: TravelTimes | None = None,
) -> SignalTimings:
    """Return the timings for `switching=program`, with the program's transitions and intergreens.

    Intergreens are the times between conflicting links. `crossings_m` holds the length of each link
    that is a pedestrian crossing. `yellow_s` and `min_green_s` replace the program's own times.
    `travel_s` holds the travel times between the links of a light that spans several junctions.
    """
    cycle = Cycle(phases, crossings_m)
    cycle.drop_brief_greens()
    timings = _timings(cycle, crossings_m, yellow_s, min_green_s)
    conflicts = read_conflicts(cycle, crossings_m)
    transitions = read_transitions(cycle, timings.greens, crossings_m)
    if timings.yellow_s != _timings(cycle, crossings_m, None, None).yellow_s:
        transitions = {}
    clearance_s = [0.0] * len(timings.yellow_s)
    for (link, _), foes in conflicts.items():
        clearance_s[link] = max([clearance_s[link], *foes.values()])
    timings = dataclasses.replace(
        timings,
        clearance_s=tuple(clearance_s),
        transitions=transitions,
        conflicts=conflicts,
        green_lags_s=read_green_lags(cycle, travel_s or {}),
        start_delays_s=tuple(read_start_delays(timings.greens, transitions, conflicts)),
    )
    minimums = list(timings.min_green_s)
    for (source, target), transition in transitions.items():
        needed_s = timings.min_green_s[source] + timings.shortfall_s(source, target, transition)
        minimums[source] = max(minimums[source], needed_s)
    return dataclasses.replace(timings, min_green_s=tuple(minimums))


def _timings(
    cycle: Cycle,
    crossings_m: Mapping[int, float],
    yellow_s: float | None,
    min_green_s: float | None,
) -> SignalTimings:
    links = range(len(cycle.phases[0].state))
    # A state that the program shows twice is one green, with the stricter minimum.
    minimums: dict[str, float] = {}
    for phase in (cycle.phases[index] for index in cycle.greens):
        own_s = phase.min_s or DEFAULT_MIN_GREEN_S
        minimums[phase.state] = min_green_s or max(own_s, minimums.get(phase.state, 0.0))
    greens, sequence = tuple(minimums), cycle.green_sequence()
    yellows = [cycle.longest_run_s(link, "yY") for link in links]
    usual_yellow_s = max(yellows) or DEFAULT_YELLOW_S
    all_red_s = cycle.all_red_s()
    return SignalTimings(
        greens=greens,
        min_green_s=tuple(minimums.values()),
        yellow_s=tuple(
            yellows[link] if link in crossings_m else yellow_s or yellows[link] or usual_yellow_s
            for link in links
        ),
        clearance_s=tuple(max(all_red_s, cycle.clearance_s(link)) for link in links),
        red_amber_s=tuple(cycle.longest_run_s(link, "u") for link in links),
        yields_at_once=tuple(cycle.yields_at_once(link) for link in links),
        order=tuple(greens.index(state) for state, _ in sequence),
        planned_s=tuple(green_s for _, green_s in sequence),
    )
