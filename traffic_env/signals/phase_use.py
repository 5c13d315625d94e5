"""This module summarises how a light used its greens during an episode."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from traffic_env.signals.timing.timings import SignalTimings


@dataclass(frozen=True)
class PhaseUse:
    """A PhaseUse says how long, how often and how regularly one light showed its greens.

    For each green, `shares` holds its fraction of the episode and `turns` how often it was shown.
    """

    id: str
    shares: tuple[float, ...]
    """Each green's fraction of the episode. The rest went to transitions."""
    turns: tuple[int, ...]
    """For each of the light's green phases, the number of times it was shown in the episode."""
    switches: int
    out_of_order: int
    """The number of switches that did not go to the program's next green."""
    cycle_s: tuple[float, float, float] | None
    """The shortest, median and longest time between two starts of the most used green."""


def phase_use(id_: str, timings: SignalTimings, shown: Sequence[str]) -> PhaseUse:
    """Summarise how long and how often a light showed each green, and how it switched.

    `shown` holds the light's SUMO state string at each second.
    """
    seconds = [
        (at_s, timings.greens.index(s)) for at_s, s in enumerate(shown) if s in timings.greens
    ]
    starts = [next(run) for _, run in itertools.groupby(seconds, key=lambda second: second[1])]
    greens = [green for _, green in starts]
    shares = tuple(shown.count(state) / max(1, len(shown)) for state in timings.greens)
    planned = [green for green, s in zip(timings.order, timings.planned_s, strict=True) if s]
    in_order = set(itertools.pairwise([*planned, planned[0]]))
    switches = list(itertools.pairwise(greens))
    # The first start is left out, since the episode may have begun in the middle of that green.
    returns_s = [at_s for at_s, green in starts[1:] if green == shares.index(max(shares))]
    cycles_s = [later - earlier for earlier, later in itertools.pairwise(returns_s)]
    return PhaseUse(
        id_,
        shares,
        tuple(greens.count(green) for green in range(len(shares))),
        len(switches),
        sum(switch not in in_order for switch in switches),
        (min(cycles_s), statistics.median(cycles_s), max(cycles_s)) if cycles_s else None,
    )
