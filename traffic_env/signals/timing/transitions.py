"""This module builds the safe transition from one green to another."""

import itertools
from typing import NamedTuple

from traffic_env.signals.timing.cycle import Phase, right_of_way
from traffic_env.signals.timing.intergreens import rights_gained
from traffic_env.signals.timing.timings import SignalTimings


class SignalInterval(NamedTuple):
    """A SignalInterval is a state that a light shows for a fixed time."""

    state: str
    duration_ms: int


def whole_steps_ms(duration_s: float, step_ms: int) -> int:
    """Round a duration up to whole simulation steps, so that no safety time is cut short."""
    return -(-round(duration_s * 1000) // step_ms) * step_ms


def build_transition(
    timings: SignalTimings, source: int, target: int, step_ms: int
) -> list[SignalInterval]:
    """Return the intervals to show between the greens `source` and `target`.

    If the program has this transition, it is used. Otherwise each link that loses its right of way
    stays green for as long as it can, then shows its yellow and its clearance. No link starts until
    all have cleared.

    Durations are rounded up to whole simulation steps of `step_ms`.
    """
    if (own := timings.transitions.get((source, target))) is not None:
        return [SignalInterval(p.state, whole_steps_ms(p.duration_s, step_ms)) for p in own]
    before, after = timings.greens[source], timings.greens[target]
    rights = [(right_of_way(a), right_of_way(b)) for a, b in zip(before, after, strict=True)]
    gaining = any(old < new for old, new in rights)
    # For each link that changes: its signals in order, with the time left when each one begins.
    changes: dict[int, list[tuple[int, str]]] = {}
    for link, (old, new) in enumerate(rights):
        must_yield = old > new > 0 and gaining and not timings.yields_at_once[link]
        if old > new == 0 or must_yield:
            red_ms = whole_steps_ms(_clearance_s(timings, link, source, target), step_ms)
            yellow_ms = whole_steps_ms(timings.yellow_s[link], step_ms)
            changes[link] = [(red_ms + yellow_ms, "y"), (red_ms, "r")]
        elif new > old == 0:
            changes[link] = [(whole_steps_ms(timings.red_amber_s[link], step_ms), "u")]
    stopping = {link for link, (old, new) in enumerate(rights) if old > new == 0}
    own_ms = {link: changes[link][0][0] for link in stopping}
    for (outer, inner), lag_s in timings.green_lags_s.items():
        if {outer, inner} <= stopping:
            ends_ms = own_ms[inner] + whole_steps_ms(lag_s, step_ms)
            earlier_ms = max(0, ends_ms - changes[outer][0][0])
            changes[outer] = [(ms + earlier_ms, signal) for ms, signal in changes[outer]]
    moments = sorted({0, *(ms for signals in changes.values() for ms, _ in signals)}, reverse=True)
    intervals = []
    for left_ms, next_ms in itertools.pairwise(moments):
        state = list(before)
        for link, signals in changes.items():
            for from_ms, signal in signals:
                if left_ms <= from_ms:
                    state[link] = signal
        intervals.append(SignalInterval("".join(state), left_ms - next_ms))
    phases = [Phase(state, duration_ms / 1000) for state, duration_ms in intervals]
    if source != target and (shortfall_s := timings.shortfall_s(source, target, phases)):
        intervals.insert(0, SignalInterval(before, whole_steps_ms(shortfall_s, step_ms)))
    return intervals


def _clearance_s(timings: SignalTimings, link: int, source: int, target: int) -> float:
    if timings.conflicts is None:
        return timings.clearance_s[link]
    before, after = timings.greens[source], timings.greens[target]
    starting = set(rights_gained(before, after))
    levels = range(right_of_way(after[link]) + 1, right_of_way(before[link]) + 1)
    # A foe that does not start now may start once the target's minimum is over.
    reds_s = (
        red_s if foe in starting else red_s - timings.min_green_s[target]
        for level in levels
        for foe, red_s in timings.conflicts[link, level].items()
    )
    return max([0.0, *reds_s])


def build_takeover(timings: SignalTimings, shown: str, step_ms: int) -> list[SignalInterval]:
    """Return a yellow and an all-red that stop all links safely, from the signal state `shown`.

    That may be any state that a program left. Durations are rounded up to steps of `step_ms`.
    """
    ending = "".join(
        "y" if yellow_s and (right_of_way(signal) or signal in "yY") else "r"
        for signal, yellow_s in zip(shown, timings.yellow_s, strict=True)
    )
    return [
        SignalInterval(ending, whole_steps_ms(max(timings.yellow_s), step_ms)),
        SignalInterval("r" * len(shown), whole_steps_ms(max(timings.clearance_s), step_ms)),
    ]
