"""This module reads which signal programs a time-of-day schedule (SUMO's WAUT) switches to."""

import itertools
from collections import defaultdict
from xml.etree.ElementTree import Element

from traffic_env.scenario.period import parse_time
from traffic_env.scenario.scenario import Scenario
from traffic_env.scenario.xmlfiles import parse


def scheduled_programs(scenario: Scenario, light: str) -> list[str]:
    """Return the ids of the programs that a light's schedules run, longest-running first.

    Only the time between the scenario's begin and end counts.
    """
    roots = [parse(scenario.files[name]) for name in scenario.contents.waut_files]
    junctions = (each for root in roots for each in root.iter("wautJunction"))
    ids = {each.get("wautID") for each in junctions if each.get("junctionID") == light}
    wauts = (each for root in roots for each in root.iter("WAUT") if each.get("id") in ids)
    switches = sorted(switch for waut in wauts for switch in _switches(waut, scenario.end_s))
    seconds = defaultdict[str, float](float)
    for (from_s, program), (to_s, _) in itertools.pairwise([*switches, (scenario.end_s, "")]):
        if to_s > scenario.begin_s:
            seconds[program] += to_s - max(from_s, scenario.begin_s)
    return sorted(seconds, key=seconds.__getitem__, reverse=True)


def _switches(waut: Element, end_s: float) -> list[tuple[float, str]]:
    reference_s, period_s = (parse_time(waut.get(key, 0)) for key in ("refTime", "period"))
    switches = []
    for switch in waut.iter("wautSwitch"):
        time_s = reference_s + parse_time(switch.attrib["time"])
        times_s = [time_s]
        if period_s > 0:
            times_s = [time_s % period_s + n * period_s for n in range(int(end_s / period_s) + 1)]
        switches += [(each, switch.attrib["to"]) for each in times_s if each < end_s]
    return switches
