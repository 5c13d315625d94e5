"""Watching an episode second by second: where time is lost, and who is where."""

import sys
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Point = tuple[float, float]
_STANDING_MPS = 0.5


class Frame(NamedTuple):
    time_s: float
    lost_s: float
    """By all vehicles on the road so far."""
    moving: list[Point]
    standing: list[Point]
    signals: str
    """One signal for each of the watcher's `stop_lines`."""


@dataclass
class TimeSpace:
    """The speeds along one lane, as time goes by."""

    cell_m: float
    merge_m: float
    limit_mps: float
    times_s: list[int] = field(default_factory=list)
    speeds_mps: list[list[int | None]] = field(default_factory=list)
    """For each of those times, in each cell from the road's start. None where it is empty."""
    paths: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """The times and places of each automated car."""


class EpisodeRecorder:
    """Pass it to a simulator. Keeps a frame for each second within `frame_period_s`."""

    def __init__(self, frame_period_s: tuple[float, float] = (0, 0)) -> None:
        self.roads: dict[str, list[Point]] = {}
        self.stop_lines: list[Point] = []
        self.lost_s: dict[str, float] = defaultdict(float)
        self.frames: list[Frame] = []
        self.states: dict[str, list[str]] = {}
        """Each light's, by the second."""
        self.phase_use: list[dict[str, Any]] = []
        """Left for whoever knows the lights' greens."""
        self.time_space: TimeSpace | None = None
        """Left for whoever knows which lane to follow."""
        self._frame_period_s = frame_period_s
        self._vehicles: dict[str, tuple[str, float]] = {}
        self._stop_line_links: list[tuple[str, int]] = []

    def __call__(self, sumo: Any) -> None:
        if not self.roads:
            self._read_geometry(sumo)
        vehicle, before, self._vehicles = sumo.vehicle, self._vehicles, {}
        for id_ in vehicle.getIDList():
            road, total_s = vehicle.getRoadID(id_), vehicle.getTimeLoss(id_)
            last_road, earlier_s = before.get(id_, (road, 0.0))
            road = road if road in self.roads else last_road  # A junction counts to its approach.
            self._vehicles[id_] = (road, total_s)
            self.lost_s[road] += total_s - earlier_s
        for light, states in self.states.items():
            states.append(sys.intern(sumo.trafficlight.getRedYellowGreenState(light)))
        if (
            self._frame_period_s[0]
            <= (now_s := sumo.simulation.getTime())
            < self._frame_period_s[1]
        ):
            self.frames.append(self._frame(sumo, now_s))

    def _read_geometry(self, sumo: Any) -> None:
        for edge in sumo.edge.getIDList():
            # The source and the sink of a traffic zone are edges with no lanes.
            if not edge.startswith(":") and (lanes := sumo.edge.getLaneNumber(edge)):
                shape = sumo.lane.getShape(f"{edge}_{lanes // 2}")
                self.roads[edge] = [(round(x, 1), round(y, 1)) for x, y in shape]
        for light in sumo.trafficlight.getIDList():
            self.states[light] = []
            # Several links may share a signal, so a lane's place in the list is not its signal's.
            signals = enumerate(sumo.trafficlight.getControlledLinks(light))
            for lane, index in {
                link[0]: index for index, links in signals for link in links
            }.items():
                if lane and not lane.startswith(":"):
                    self._stop_line_links.append((light, index))
                    self.stop_lines.append(sumo.lane.getShape(lane)[-1])

    def _frame(self, sumo: Any, now_s: float) -> Frame:
        points: tuple[list[Point], list[Point]] = ([], [])
        for id_ in self._vehicles:
            points[sumo.vehicle.getSpeed(id_) < _STANDING_MPS].append(sumo.vehicle.getPosition(id_))
        signals = "".join(self.states[light][-1][index] for light, index in self._stop_line_links)
        return Frame(now_s, sum(self.lost_s.values()), *points, signals)
