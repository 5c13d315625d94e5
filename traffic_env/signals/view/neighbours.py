"""This module finds the lights that traffic reaches from a light without passing another."""

import heapq
from collections.abc import Sequence
from typing import Any

from traffic_env.signals.network import Light

_FARTHEST_M = 1000.0


def find_neighbours(sumo: Any, lights: Sequence[Light]) -> list[list[int]]:
    """Return the indices of each light's neighbours.

    Two lights are neighbours if a road of at most `_FARTHEST_M` leads from either to the other,
    with no U-turn and no other signal on the way.
    """
    signals = sumo.trafficlight
    lanes = (lane for id_ in signals.getIDList() for lane in signals.getControlledLanes(id_))
    signalled = set(map(sumo.lane.getEdgeID, lanes))
    ends_at = {each.edge: n for n, light in enumerate(lights) for each in light.approaches}
    neighbours = [set[int]() for _ in lights]
    for number, light in enumerate(lights):
        exits = {edge for link in light.links for _, edge in link.turns}
        for edge in _edges_reached(sumo, exits, signalled).intersection(ends_at):
            neighbours[number].add(ends_at[edge])
            neighbours[ends_at[edge]].add(number)
    return [sorted(found - {number}) for number, found in enumerate(neighbours)]


def _edges_reached(sumo: Any, starts: set[str], signalled: set[str]) -> set[str]:
    """Return the edges whose ends are near enough to `starts`, stopping at any in `signalled`."""
    frontier, reached = [(0.0, edge) for edge in sorted(starts)], set()
    while frontier:
        distance_m, edge = heapq.heappop(frontier)
        distance_m += sumo.lane.getLength(f"{edge}_0")
        if edge in reached or distance_m > _FARTHEST_M:
            continue
        reached.add(edge)
        for index in range(0 if edge in signalled else sumo.edge.getLaneNumber(edge)):
            for target, *_, direction, _ in sumo.lane.getLinks(f"{edge}_{index}"):
                if direction != "t" and not target.startswith(":"):
                    heapq.heappush(frontier, (distance_m, sumo.lane.getEdgeID(target)))
    return reached
