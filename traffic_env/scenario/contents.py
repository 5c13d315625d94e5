"""This module records what a scenario's files contain, so that they need not be read again."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

from traffic_env.scenario.flow_corrections import FlowFault, late_start_fault
from traffic_env.scenario.period import FLOW_TAGS, TRAVELLER_TAGS, parse_time

MEASURING_PARAMETERS = {
    "has.tripinfo.device",
    "device.tripinfo.probability",
    "has.emissions.device",
    "device.emissions.probability",
}
"""The `<param>` keys that could leave a vehicle or a vehicle type out of the measures."""
_LONG_STOP_S = 300
_KEEP_VEHICLES_DRIVING = {"destProbReroute", "routeProbReroute"}


@dataclass
class FileContents:
    """FileContents notes where a scenario's files hold signal programs, flows and calibrators.

    It also notes schedules, unsorted departures, closures, and whether a simulation can skip the
    early demand. It is filled one XML element at a time.
    """

    waut_files: list[str] = field(default_factory=list)
    """The files that switch lights between programs on a time-of-day schedule."""
    signal_files: list[str] = field(default_factory=list)
    """The files that hold signal programs."""
    corrected_files: list[str] = field(default_factory=list)
    """The files that are edited for each simulation: those with calibrators or device choices."""
    flows: dict[tuple[str, FlowFault], float] = field(default_factory=dict)
    """The earliest begin of any flow, by file and by the fault that a later start would cause."""
    calibrators: dict[str, bool] = field(default_factory=dict)
    """For each calibrator, whether it inserts and removes vehicles to reach a flow."""
    calibrator_files: list[str] = field(default_factory=list)
    """The files that a calibrator reads its flows from."""
    unsorted: dict[str, str] = field(default_factory=dict)
    """By file, the id of the first traveller or flow that departs before the one above it."""
    on_board: dict[str, int] = field(default_factory=dict)
    """The `personNumber` of each vehicle, trip or flow that has one, by id."""
    has_vaporizers: bool = False
    has_closures: bool = False
    has_scaled_types: bool = False
    has_saved_travellers: bool = False
    """Whether a saved state holds the persons or containers of the flows that had begun."""
    depends_on_the_past: bool = False
    """Whether later traffic would differ if the simulation skipped the earlier departures."""
    _calibrator: str | None = None
    _is_in_calibrator_file: bool = False
    _interval: dict[str, str] = field(default_factory=dict)
    _last_departures_s: dict[str, float] = field(default_factory=dict)

    def visit(self, file: str, tag: str, attributes: dict[str, str]) -> None:
        """Note what an opening XML tag defines, such as a departure, a flow or a program.

        `file` is the name of the scenario's file that holds the tag.
        """
        if (people := attributes.get("personNumber", "").strip()).isdecimal():
            self.on_board[attributes.get("id", "")] = int(people)
        if tag in TRAVELLER_TAGS:
            self._add_departure(file, attributes, attributes.get("depart", ""))
        elif tag in FLOW_TAGS:
            self._add_flow(file, tag, self._interval | attributes)
        elif tag == "interval":
            self._interval = attributes
        elif tag == "calibrator":
            self._calibrator = attributes.get("id", "")
            self.calibrators[self._calibrator] = False
            _add(self.corrected_files, file)
        elif tag == "param" and attributes.get("key") in MEASURING_PARAMETERS:
            _add(self.corrected_files, file)
        elif tag in ("WAUT", "wautJunction"):
            _add(self.waut_files, file)
        elif tag == "tlLogic":
            _add(self.signal_files, file)
        elif tag == "vaporizer":
            self.has_vaporizers = True
        elif tag == "vType" and "scale" in attributes:
            self.has_scaled_types = self.depends_on_the_past = True
        elif tag in ("closingReroute", "closingLaneReroute"):
            self.has_closures = True
        elif tag == "transportables":
            self.has_saved_travellers = True
        elif _allows_long_stay(tag, attributes):
            self.depends_on_the_past = True

    def leave(self, tag: str) -> None:
        """Stop attributing flows to an `<interval>` or a `<calibrator>` once its `tag` closes."""
        if tag == "interval":
            self._interval = {}
        elif tag == "calibrator":
            self._calibrator = None

    @contextlib.contextmanager
    def reading_file_of(self, element: Element) -> Iterator[None]:
        """Attribute the flows visited in this context to `element`, if that is a calibrator."""
        self._is_in_calibrator_file = element.tag == "calibrator"
        self._calibrator = element.get("id") if self._is_in_calibrator_file else None
        yield
        self._calibrator, self._is_in_calibrator_file = None, False

    def _add_flow(self, file: str, tag: str, flow: dict[str, str]) -> None:
        if self._calibrator is not None:
            if self._is_in_calibrator_file:
                _add(self.calibrator_files, file)
                _add(self.corrected_files, file)
            if flow.keys() & {"vehsPerHour", "perHour", "period"}:
                self.calibrators[self._calibrator] = self.depends_on_the_past = True
            return
        begin_s = self._add_departure(file, flow, flow["begin"]) if "begin" in flow else -math.inf
        if "begin" not in flow and self._last_departures_s.get(file, 0) > 0:
            self.depends_on_the_past = True  # SUMO may treat this flow as out of order.
        if fault := late_start_fault(tag, flow):
            self.flows[file, fault] = min(begin_s, self.flows.get((file, fault), math.inf))

    def _add_departure(self, file: str, attributes: dict[str, str], written: str) -> float:
        """Note whether a departure breaks the time order of `file`, and return its time in seconds.

        `written` is the time as the file gives it. A word like `triggered` gives infinity.
        """
        try:
            time_s = parse_time(written)
        except ValueError:
            self.depends_on_the_past = True
            return math.inf
        # SUMO ignores a departure that is out of order, unless it has skipped the one before.
        if time_s < self._last_departures_s.get(file, time_s):
            self.depends_on_the_past = True
            self.unsorted.setdefault(file, attributes.get("id", ""))
        elif "line" not in attributes:  # SUMO reads public transport ahead.
            self._last_departures_s[file] = time_s
        return time_s


def _allows_long_stay(tag: str, attributes: dict[str, str]) -> bool:
    """Return whether the element lets a traveller stay in the network long after departing."""
    if tag == "stop":
        is_transit = "busStop" in attributes or "trainStop" in attributes
        with contextlib.suppress(ValueError):  # SUMO itself reports an unreadable time.
            is_long = parse_time(attributes.get("duration", 0)) > _LONG_STOP_S
            return is_long or not is_transit or "triggered" in attributes
    if tag == "param":
        return "taxi" in attributes.get("key", "")
    return tag in _KEEP_VEHICLES_DRIVING or (tag == "route" and "repeat" in attributes)


def _add(files: list[str], file: str) -> None:
    if file not in files:
        files.append(file)
