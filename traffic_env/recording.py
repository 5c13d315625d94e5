"""This module records an episode second by second, for maps of lost time and for animations."""

import sys
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Point = tuple[float, float]
_STANDING_MPS = 0.5


class Frame(NamedTuple):
    """A Frame holds the vehicles' positions and the signals at one moment."""

    time_s: float
    lost_s: float
    """The time that all vehicles have lost on the road so far."""
    moving: list[Point]
    standing: list[Point]
    signals: str
    """One signal character for each of the recorder's `stop_lines`."""


@dataclass
class TimeSpace:
    """A TimeSpace holds the speeds along one lane over time, for a time-space diagram."""

    cell_m: float
    merge_m: float
    limit_mps: float
    times_s: list[int] = field(default_factory=list)
    speeds_mps: list[list[int | None]] = field(default_factory=list)
    """For each of `times_s`, the speed in each cell from the road's start, or None if empty."""
    paths: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """Each automated car's trajectory, as pairs of a time and a position in metres."""


class EpisodeRecorder:
    """An EpisodeRecorder records the time lost on each edge and at each light, and the signals.

    Pass it to `watched` as `on_second`. It also keeps a `Frame` for each second within
    `frames_s`.
    """

    def __init__(self, frames_s: tuple[float, float] = (0, 0)) -> None:
        self.roads: dict[str, list[Point]] = {}
        self.stop_lines: list[Point] = []
        self.lost_s: dict[str, float] = defaultdict(float)
        self.light_lost_s: dict[str, float] = defaultdict(float)
        """The time that vehicles lost while each light was the next on their route."""
        self.light_positions: dict[str, Point] = {}
        self.frames: list[Frame] = []
        self.states: dict[str, list[str]] = {}
        """Each light's state, at each second."""
        self.phase_use: list[dict[str, Any]] = []
        """Filled in afterwards by a caller that knows the lights' green phases."""
        self.time_space: TimeSpace | None = None
        """Filled in by a subclass that knows which lane to follow."""
        self._frames_s = frames_s
        self._vehicles: dict[str, tuple[str, str, float]] = {}
        """This holds each vehicle's last known state by its id, to find what it loses in a second.

        A state is its edge, the id of the next light on its route or "", and its time loss so far.
        """
        self._stop_line_links: list[tuple[str, int]] = []

    def __call__(self, sumo: Any) -> None:
        if not self.roads:
            self._read_geometry(sumo)
        vehicle, before, self._vehicles = sumo.vehicle, self._vehicles, {}
        for id_ in vehicle.getIDList():
            road, total_s = vehicle.getRoadID(id_), vehicle.getTimeLoss(id_)
            last_road, light, earlier_s = before.get(id_, (road, "", 0.0))
            # Time lost inside a junction is charged to the edge before the junction.
            road = road if road in self.roads else last_road
            if self.states and (road != last_road or id_ not in before):
                light = next((ahead[0] for ahead in vehicle.getNextTLS(id_)), "")
            self._vehicles[id_] = (road, light, total_s)
            self.lost_s[road] += total_s - earlier_s
            self.light_lost_s[light] += total_s - earlier_s
        for light, states in self.states.items():
            states.append(sys.intern(sumo.trafficlight.getRedYellowGreenState(light)))
        if self._frames_s[0] <= (now_s := sumo.simulation.getTime()) < self._frames_s[1]:
            self.frames.append(self._frame(sumo, now_s))

    def _read_geometry(self, sumo: Any) -> None:
        for edge in sumo.edge.getIDList():
            # The source and the sink of a traffic zone are edges with no lanes.
            if not edge.startswith(":") and (lanes := sumo.edge.getLaneNumber(edge)):
                shape = sumo.lane.getShape(f"{edge}_{lanes // 2}")
                self.roads[edge] = [(round(x, 1), round(y, 1)) for x, y in shape]
        for light in sumo.trafficlight.getIDList():
            self.states[light], first = [], len(self.stop_lines)
            # Several links may share a signal, so a lane's index is not its signal's index.
            signals = enumerate(sumo.trafficlight.getControlledLinks(light))
            for lane, index in {each[0]: i for i, links in signals for each in links}.items():
                if lane and not lane.startswith(":"):
                    self._stop_line_links.append((light, index))
                    self.stop_lines.append(sumo.lane.getShape(lane)[-1])
            if own := self.stop_lines[first:]:
                x, y = (round(sum(values) / len(own), 1) for values in zip(*own, strict=True))
                self.light_positions[light] = x, y

    def _frame(self, sumo: Any, now_s: float) -> Frame:
        points: tuple[list[Point], list[Point]] = ([], [])
        for id_ in self._vehicles:
            points[sumo.vehicle.getSpeed(id_) < _STANDING_MPS].append(sumo.vehicle.getPosition(id_))
        signals = "".join(self.states[light][-1][index] for light, index in self._stop_line_links)
        return Frame(now_s, sum(self.lost_s.values()), *points, signals)
