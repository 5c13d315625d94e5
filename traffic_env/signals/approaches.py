"""This module reads the lanes on which vehicles queue for a light, and the lanes that feed them."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

_UPSTREAM_M = 80.0


class LaneSegment(NamedTuple):
    """A LaneSegment is one lane on the way to a stop line."""

    lane: str
    ends_at_m: float
    """The distance from the end of this lane to the stop line."""
    length_m: float


@dataclass(frozen=True)
class Approach:
    """An Approach describes one lane that ends at a light: its speed, users, exits and feeders.

    The users are the allowed vehicle classes, and the exits the edges that its links lead to. The
    feeders are the lanes before it, which are included if the lane is short.
    """

    edge: str
    speed_mps: float
    classes: frozenset[str]
    """The vehicle classes that may use the lane. An empty set allows all."""
    exits: tuple[tuple[int, str], ...]
    """Each of the lane's links, with the edge that the link leads to."""
    segments: tuple[LaneSegment, ...]
    """The lane itself and, if it is short, the lanes that feed it, up to the previous signal."""

    @property
    def links(self) -> list[int]:
        """Return the indices of the lane's links, in ascending order."""
        return sorted({link for link, _ in self.exits})


def read_approaches(
    sumo: Any, links: Sequence[Sequence[tuple[str, str, str]]], signalled: Container[str]
) -> tuple[Approach, ...]:
    """Read from SUMO the lanes that end at one light, and return an `Approach` for each.

    `links` are SUMO's controlled links for the light. `signalled` holds the lanes that end at any
    signal.
    """
    exits: dict[str, list[tuple[int, str]]] = {}
    for index, connections in enumerate(links):
        for source, target, _ in connections:
            if not (source.startswith(":") and target.startswith(":")):
                exits.setdefault(source, []).append((index, sumo.lane.getEdgeID(target)))
    return tuple(
        Approach(
            sumo.lane.getEdgeID(lane),
            sumo.lane.getMaxSpeed(lane),
            frozenset(sumo.lane.getAllowed(lane)),
            tuple(connections),
            tuple({each.lane: each for each in _segments(sumo, lane, 0.0, signalled)}.values()),
        )
        for lane, connections in exits.items()
    )


def _segments(
    sumo: Any, lane: str, ends_at_m: float, signalled: Container[str]
) -> Iterator[LaneSegment]:
    length_m = sumo.lane.getLength(lane)
    yield LaneSegment(lane, ends_at_m, length_m)
    if (starts_at_m := ends_at_m + length_m) >= _UPSTREAM_M or lane.startswith(":"):
        return
    junction = sumo.edge.getFromJunction(sumo.lane.getEdgeID(lane))
    for edge in sumo.junction.getIncomingEdges(junction):
        for index in range(0 if edge.startswith(":") else sumo.edge.getLaneNumber(edge)):
            feeder = f"{edge}_{index}"
            for target, *_, via, _, direction, _ in sumo.lane.getLinks(feeder):
                if target == lane and direction != "t" and feeder not in signalled:
                    via_m = sumo.lane.getLength(via) if via else 0.0
                    if via:
                        yield LaneSegment(via, starts_at_m, via_m)
                    yield from _segments(sumo, feeder, starts_at_m + via_m, signalled)
