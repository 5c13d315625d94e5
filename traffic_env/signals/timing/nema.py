"""This module converts a NEMA dual-ring controller into an ordinary list of phases."""

import itertools
from collections.abc import Iterator
from xml.etree import ElementTree

from traffic_env.signals.timing.cycle import Phase, right_of_way

NEMA = "NEMA"
_DEFAULTS_S = {"minDur": 5.0, "yellow": 3.0, "red": 0.0}
_Movement = ElementTree.Element


def as_phases(logic: ElementTree.Element) -> tuple[Phase, ...]:
    """Return a program whose greens are the compatible pairs of the two rings' movements.

    The cycle runs through the pairs in which both rings move on together. The pairs in which one
    ring is ahead are listed between them, with a duration of 0.
    """
    pairs = [each for side in _sides(logic) for each in _pairs(*side)]
    in_step = [index for index, (_, is_in_step) in enumerate(pairs) if is_in_step]
    following = dict(zip(in_step, in_step[1:] + in_step[:1], strict=True))
    phases: list[Phase] = []
    for index, (pair, is_in_step) in enumerate(pairs):
        state = _state(pair)
        min_s = max(_seconds(movement, "minDur") for movement in pair)
        green_s = min(float(each.get("maxDur", each.attrib["duration"])) for each in pair)
        target = following[max(earlier for earlier in in_step if earlier <= index)]
        ending = "".join(
            "y" if right_of_way(old) and right_of_way(new) < right_of_way(old) else old
            for old, new in zip(state, _state(pairs[target][0]), strict=True)
        )
        yellow_s, red_s = (max(_seconds(each, key) for each in pair) for key in ("yellow", "red"))
        phases += [
            Phase(state, max(min_s, green_s) if is_in_step else 0.0, min_s),
            Phase(ending, yellow_s),
            Phase(ending.replace("y", "r"), red_s, next=3 * target),
        ]
    return tuple(phases)


def _sides(logic: ElementTree.Element) -> Iterator[tuple[list[_Movement], list[_Movement]]]:
    """Yield a NEMA program's `phase` elements as (ring 1, ring 2), for each side of its barrier.

    The barrier is the point in the cycle that both rings must cross together.
    """
    values = {each.get("key"): each.get("value", "") for each in logic.iter("param")}
    movements = {each.get("name"): each for each in logic.iter("phase")}

    def names(key: str) -> list[str]:
        return [name for name in values.get(key, "").replace(",", " ").split() if name in movements]

    side_of = dict.fromkeys(names("coordinatePhases") + names("barrier2Phases"), 0)
    side_of |= dict.fromkeys(names("barrierPhases"), 1)
    sides: list[tuple[list[_Movement], list[_Movement]]] = [([], []), ([], [])]
    for number, ring in enumerate((names("ring1"), names("ring2"))):
        # A ring's list may start in the middle of one side of the barrier.
        start = max((index + 1 for index, name in enumerate(ring) if name in side_of), default=0)
        pending = []
        for name in ring[start:] + ring[:start]:
            pending.append(movements[name])
            if name in side_of:
                sides[side_of[name]][number].extend(pending)
                pending = []
    for first, second in sides:
        if first or second:
            yield first or second, second or first


def _pairs(first: list[_Movement], second: list[_Movement]) -> list[tuple[list[_Movement], bool]]:
    """Pair each movement of one NEMA ring with each of the other's, and flag the pairs in step.

    A pair is in step if it shows when both rings move on together.

    A ring that has run out of movements waits in its last one.
    """
    steps = range(max(len(first), len(second)))
    in_step = {(min(step, len(first) - 1), min(step, len(second) - 1)) for step in steps}
    return [
        ([one, other], (i, j) in in_step)
        for (i, one), (j, other) in itertools.product(enumerate(first), enumerate(second))
    ]


def _state(pair: list[_Movement]) -> str:
    columns = zip(*(movement.attrib["state"] for movement in pair), strict=True)
    return "".join(max(column, key=lambda s: (right_of_way(s), s == "s")) for column in columns)


def _seconds(movement: _Movement, key: str) -> float:
    return float(movement.get(key, _DEFAULTS_S[key]))
