"""This module parses SUMO's times, and derives a missing begin or end from the departures."""

import math
from dataclasses import dataclass, field

from traffic_env.errors import ScenarioError

DRAIN_S = 300
"""How long an episode with no stated end goes on after the last departure."""

_DAY_S = 86400
TRAVELLER_TAGS = {"vehicle", "trip", "person", "container"}
FLOW_TAGS = {"flow", "personFlow", "containerFlow"}


def parse_time(value: str | float) -> float:
    """Convert one of SUMO's times to seconds.

    Args:
        value: Seconds, or a clock time in the form `H:M:S` or `D:H:M:S`.

    Returns:
        The time in seconds.

    Raises:
        ScenarioError: The value is not a time.
    """
    try:
        parts = [float(part) for part in str(value).split(":")]
    except ValueError:
        parts = []
    if len(parts) not in (1, 3, 4) or not all(map(math.isfinite, parts)):
        raise ScenarioError(
            f"'{value}' is not a time. Write seconds, or a clock time like 7:30:00."
        )
    return sum(part * unit for part, unit in zip(parts[::-1], (1, 60, 3600, _DAY_S), strict=False))


@dataclass
class DepartureSpan:
    """A DepartureSpan tracks the first and last departures while a scenario's files are scanned."""

    first_s: float = math.inf
    last_s: float = -math.inf
    saved_s: float | None = None
    """The time of a saved state, from which SUMO continues."""
    after_begin_s: float = -math.inf
    """The duration of the longest flow that has no begin, and so starts with the simulation."""
    _interval: dict[str, str] = field(default_factory=dict)

    def visit(self, tag: str, attributes: dict[str, str]) -> None:
        """Record the departures of an XML element that has just opened."""
        try:
            if tag == "snapshot":
                self.saved_s = parse_time(attributes.get("time", ""))
            elif tag in TRAVELLER_TAGS:
                self._add(parse_time(attributes.get("depart", "")))
            elif tag == "interval":
                self._interval = attributes
            elif tag in FLOW_TAGS:
                self._add_flow(self._interval | attributes)
        except (ValueError, ZeroDivisionError):
            pass  # The time is a word such as "triggered", or an error that SUMO will report.

    def leave(self, tag: str) -> None:
        """Stop applying an `<interval>`'s times to later flows once its `tag` closes."""
        if tag == "interval":
            self._interval = {}

    def period(self, begin_s: float | None, end_s: float | None) -> tuple[float, float]:
        """Return a scenario's begin and end in seconds, deriving any None from the departures."""
        if begin_s is None:
            # SUMO would start at midnight; hours of empty roads teach a policy nothing.
            late = self.after_begin_s < 0 and self.first_s < (math.inf if end_s is None else end_s)
            begin_s = max(0.0, self.first_s // 600 * 600) if late else 0.0
        if end_s is None:
            last_s = max(self.last_s, begin_s, begin_s + self.after_begin_s)
            end_s = math.ceil((last_s + DRAIN_S) / 60) * 60.0
        return begin_s, end_s

    def _add(self, time_s: float) -> None:
        self.first_s, self.last_s = min(self.first_s, time_s), max(self.last_s, time_s)

    def _add_flow(self, flow: dict[str, str]) -> None:
        lasts_s = 0.0 if "end" in flow else _duration_s(flow)
        if "end" in flow:
            self._add(parse_time(flow["end"]))
        if "begin" in flow:
            self._add(parse_time(flow["begin"]))
            self._add(parse_time(flow["begin"]) + lasts_s)
        else:
            self.after_begin_s = max(self.after_begin_s, lasts_s)


def _duration_s(flow: dict[str, str]) -> float:
    for key, value in flow.items() if "number" in flow else ():
        if key == "period" and not value.startswith("exp("):
            return int(flow["number"]) * parse_time(value)
        if key in ("period", "probability"):
            return int(flow["number"]) / float(value.strip("exp()"))
        if key.lower().endswith("perhour"):
            return int(flow["number"]) * 3600 / float(value)
    return _DAY_S  # SUMO's default.
