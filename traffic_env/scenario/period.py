"""The period to simulate, where the configuration leaves it open."""

import math
from dataclasses import dataclass

from traffic_env.errors import ScenarioError

DRAIN_S = 300
"""How long an episode with no stated end goes on after the last departure."""

_DAY_S = 86400
_SINGLES = {"vehicle", "trip", "person", "container"}
_FLOWS = {"flow", "personFlow", "containerFlow"}


def parse_time(value: str | float) -> float:
    """Seconds, from seconds or from SUMO's clock forms `H:M:S` and `D:H:M:S`."""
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
class Departures:
    """The span of the departures seen so far."""

    first_s: float = math.inf
    last_s: float = -math.inf
    _interval: tuple[str, str | None] = ("0", None)

    def visit(self, tag: str, attributes: dict[str, str]) -> None:
        try:
            if tag in _SINGLES:
                depart = attributes.get("depart", "")
                self._add(0.0 if depart == "begin" else parse_time(depart))
            elif tag == "interval":
                self._interval = (attributes.get("begin", "0"), attributes.get("end"))
            elif tag in _FLOWS:
                begin_s = parse_time(attributes.get("begin", self._interval[0]))
                self._add(begin_s)
                self._add(self._flow_end_s(begin_s, attributes))
        except (ValueError, ZeroDivisionError):
            pass  # A word such as "triggered", or a fault that SUMO itself will name.

    def period(self, begin_s: float | None, end_s: float | None) -> tuple[float, float]:
        """Fill in a missing begin or end."""
        known = self.first_s <= self.last_s
        if begin_s is None:
            # SUMO would start at midnight; hours of empty roads teach a policy nothing.
            late = known and (end_s is None or self.first_s < end_s)
            begin_s = max(0.0, self.first_s // 600 * 600) if late else 0.0
        if end_s is None:
            end_s = math.ceil((max(self.last_s, begin_s) + DRAIN_S) / 60) * 60.0
        return begin_s, end_s

    def _add(self, time_s: float) -> None:
        self.first_s, self.last_s = min(self.first_s, time_s), max(self.last_s, time_s)

    def _flow_end_s(self, begin_s: float, flow: dict[str, str]) -> float:
        if end := flow.get("end", self._interval[1]):
            return parse_time(end)
        if "number" in flow:
            for key, value in flow.items():
                if key == "period" and not value.startswith("exp("):
                    return begin_s + int(flow["number"]) * parse_time(value)
                if key in ("period", "probability"):
                    return begin_s + int(flow["number"]) / float(value.strip("exp()"))
                if key.lower().endswith("perhour"):
                    return begin_s + int(flow["number"]) * 3600 / float(value)
        return begin_s + _DAY_S  # SUMO's default.
