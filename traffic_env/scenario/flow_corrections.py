"""This module rewrites flows that begin before the simulation does, where SUMO gets them wrong."""

import contextlib
import copy
import math
from collections.abc import Collection, Iterator
from enum import Enum, auto
from xml.etree.ElementTree import Element

from traffic_env.scenario.period import FLOW_TAGS, parse_time

_PER_HOUR = ("vehsPerHour", "perHour", "personsPerHour", "containersPerHour")
_ROUNDING = 1e-6
_MARGIN_S = 0.25
"""This margin keeps a rounded-down period from fitting one more departure before the end."""


class FlowFault(Enum):
    """A FlowFault names SUMO's mistake with a flow that begins before the simulation does."""

    DROPPED = auto()
    """A flow of persons or containers is left out entirely."""
    RESTARTED = auto()
    """A flow with no begin of its own starts over, and causes an error if it has already ended."""
    RECOUNTED = auto()
    """A random flow with a `number` sends that whole number again."""
    MISCOUNTED_IF_SCALED = auto()
    """An evenly spaced flow counts the skipped vehicles unscaled. At half scale, none is left."""


def late_start_fault(tag: str, flow: dict[str, str]) -> FlowFault | None:
    """Return SUMO's mistake with this flow after a late start, or None if it makes none."""
    if "begin" not in flow:
        return FlowFault.RESTARTED
    if tag != "flow":
        return FlowFault.DROPPED
    if _is_random(flow):
        return FlowFault.RECOUNTED if "number" in flow else None
    return FlowFault.MISCOUNTED_IF_SCALED


def extract_remainders(
    root: Element,
    faults: Collection[FlowFault],
    period_s: tuple[float, float],
    start_s: float,
    scale: float,
) -> list[Element]:
    """Remove the flows with these faults that begin before `start_s`, and return their remainders.

    A remainder is the part of a flow from `start_s` on. `period_s` holds the scenario's begin and
    end, which SUMO uses for a flow that states none.

    The flows are removed from the XML tree `root` in place. `scale` is the factor on the demand,
    which changes the spacing of a flow's vehicles.
    """
    remainders = []
    defaults = {"begin": str(period_s[0])}
    for parent, element, flow in list(_flows(root)):
        # A flow that cannot be read stays where it is, so that SUMO reports the error.
        with contextlib.suppress(ValueError, KeyError, ZeroDivisionError):
            fault, flow = late_start_fault(element.tag, flow), defaults | flow
            if fault in faults and parse_time(flow["begin"]) < start_s:
                remainders += _remainder(element, flow, period_s[1], start_s, scale)
                parent.remove(element)
    return remainders


def _flows(root: Element) -> Iterator[tuple[Element, Element, dict[str, str]]]:
    """Yield (parent, element, attributes) for each flow in a file's XML tree.

    A flow inside an `<interval>` inherits that interval's `begin` and `end` unless it has its own.
    """
    for parent in (root, *root.findall("interval")):
        times = {} if parent is root else parent.attrib
        times = {key: value for key, value in times.items() if key in ("begin", "end")}
        yield from ((parent, each, times | each.attrib) for each in parent if each.tag in FLOW_TAGS)


def _remainder(
    element: Element, flow: dict[str, str], scenario_end_s: float, start_s: float, scale: float
) -> list[Element]:
    """Return a list with a copy of the flow `element` that departs only from `start_s` on.

    The list is empty if the flow is over. `flow` holds the element's attributes, with inherited
    ones. A flow without an end lasts until `scenario_end_s`. `scale` is the factor on the demand,
    which changes the spacing of a flow's vehicles.
    """
    begin_s, end_s = parse_time(flow["begin"]), parse_time(flow.get("end", scenario_end_s))
    gap_s = _mean_gap_s(flow, end_s - begin_s)
    rest, first_s = copy.deepcopy(element), start_s
    rest.attrib = dict(flow)
    if not _is_random(flow):
        # SUMO scales a vehicle flow by changing its spacing, but it clones or drops persons.
        spacing_s = gap_s / scale if element.tag == "flow" else gap_s
        departed = math.ceil((start_s - begin_s) / spacing_s - _ROUNDING)
        first_s = max(start_s, begin_s + departed * spacing_s)
        if "number" in flow:
            end_s = begin_s + int(flow["number"]) * gap_s
            rest.attrib = {k: v for k, v in flow.items() if k not in ("number", *_PER_HOUR)}
            rest.attrib |= {"period": f"{gap_s:.3f}", "end": f"{end_s - _MARGIN_S:.3f}"}
        _delay_timetable(rest, first_s - begin_s)
    elif "number" in flow and (element.tag == "flow" or "probability" not in flow):
        # SUMO ignores the `number` of a flow of persons that has a probability.
        rest.set("number", str(int(flow["number"]) - round((start_s - begin_s) / gap_s)))
    rest.set("begin", f"{first_s:.3f}")
    return [rest] if first_s < end_s - _MARGIN_S and int(rest.get("number", 1)) > 0 else []


def _is_random(flow: dict[str, str]) -> bool:
    return "probability" in flow or flow.get("period", "").startswith("exp(")


def _mean_gap_s(flow: dict[str, str], duration_s: float) -> float:
    if _is_random(flow):
        return 1 / float(flow.get("probability") or flow["period"].strip("exp()"))
    if "period" in flow:
        return parse_time(flow["period"])
    per_hour = next((flow[key] for key in _PER_HOUR if key in flow), None)
    return 3600 / float(per_hour) if per_hour else duration_s / int(flow["number"])


def _delay_timetable(flow: Element, delay_s: float) -> None:
    """Add `delay_s` to the `until` and `arrival` times of the flow's stops, in place.

    SUMO reads these times as those of the flow's first departure.
    """
    for stop in flow.iter("stop"):
        for key in stop.attrib.keys() & {"until", "arrival"}:
            stop.set(key, f"{parse_time(stop.attrib[key]) + delay_s:.3f}")
