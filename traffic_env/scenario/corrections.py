"""This module corrects a scenario before it is simulated, so that the measures cover all demand.

The corrections are made for each simulation, and not when the files are read. So a scenario's
digest, by which stored sweeps identify it, stays that of the user's files.
"""

import dataclasses
import functools
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from traffic_env.scenario.contents import MEASURING_PARAMETERS
from traffic_env.scenario.flow_corrections import FlowFault, extract_remainders
from traffic_env.scenario.period import parse_time
from traffic_env.scenario.scenario import Scenario
from traffic_env.scenario.sumocfg import is_on
from traffic_env.scenario.xmlfiles import rewrite

_REMAINDERS_FILE = "flows-under-way.xml"
_REMOVAL = "SUMO would remove vehicles, so their delay would not be counted."
_WITHOUT_EFFECT_ON_TRAFFIC = ("emissions.volumetric-fuel", "keep-after-arrival")


def apply_corrections(scenario: Scenario, start_s: float) -> Scenario:
    """Return a copy of the scenario, changed so that an episode's measures cover all its demand.

    Options that would spoil the measures are dropped, teleports are off by default, and flows that
    SUMO would get wrong are rewritten. The copy begins at `start_s`, which is the scenario's begin
    or later.
    """
    left_out = {*ignored_options(scenario), *_WITHOUT_EFFECT_ON_TRAFFIC}
    if "time-to-teleport.remove" in left_out:  # The user asked for no teleports, only removals.
        left_out |= {key for key in scenario.options if key.startswith("time-to-teleport")}
    options = {"time-to-teleport": "-1"}
    if is_on(scenario.options.get("ignore-route-errors")) and not scenario.contents.has_closures:
        # SUMO lets in a vehicle that has no route. With no teleports, it would block its road.
        # With closures this stays off, as it would teleport vehicles that wait for a road to open.
        options["time-to-teleport.disconnected"] = "1"
    options |= {key: value for key, value in scenario.options.items() if key not in left_out}
    edited = {
        name: rewrite(scenario.files[name], functools.partial(_correct_elements, scenario, name))
        for name in scenario.contents.corrected_files
    }
    scenario = dataclasses.replace(scenario, options=options, files={**scenario.files, **edited})
    return dataclasses.replace(_with_flow_remainders(scenario, start_s), begin_s=start_s)


def ignored_options(scenario: Scenario) -> dict[str, str]:
    """Return the scenario's options that would spoil the measures, each with the reason."""
    options, ignored = scenario.options, {}
    way_out = "Remove that option for plain sumo to agree."
    if is_on(options.get("time-to-teleport.remove")):
        ignored["time-to-teleport.remove"] = (
            f"{_REMOVAL} Teleporting is off too. To teleport stuck vehicles, delete that option."
        )
    for key in ("collision.action", "intermodal-collision.action"):
        if options.get(key) == "remove":
            ignored[key] = f"{_REMOVAL} {way_out}"
    for key, reason in (
        ("max-num-teleports", "SUMO would end some episodes early."),
        ("max-num-persons", "SUMO would hold persons back, and not count their wait."),
    ):
        if not options.get(key, "-1").startswith("-"):
            ignored[key] = f"{reason} {way_out}"
    return ignored


def correction_warnings(scenario: Scenario) -> list[str]:
    """Return a warning for each correction that makes the traffic differ from plain SUMO's."""
    warnings = [f"{key} is ignored: {why}" for key, why in ignored_options(scenario).items()]
    if scenario.contents.calibrators:
        warnings.append(
            f"Calibrators run with jamThreshold=0, so they clear no queues: {_REMOVAL} A vehicle "
            "that a calibrator cannot insert is not counted as waiting, so write demand as a "
            "<flow> in a route file."
        )
    return warnings


def _correct_elements(scenario: Scenario, name: str, root: Element) -> None:
    for parent in list(root.iter()):
        for parameter in parent.findall("param"):
            if parameter.get("key") in MEASURING_PARAMETERS:
                parent.remove(parameter)
    for calibrator in root.iter("calibrator"):
        calibrator.set("jamThreshold", "0")
    parents = [root] if name in scenario.contents.calibrator_files else root.iter("calibrator")
    for flow in (flow for each in parents for flow in each.iter("flow")):
        _correct_calibrator_flow(flow, scenario)


def _correct_calibrator_flow(flow: Element, scenario: Scenario) -> None:
    """Fit a calibrator's target flow, in place, to the scenario's begin and demand factor.

    Otherwise the calibrator would insert vehicles to make up for the time before the begin, and
    would undo any scaling of the demand.
    """
    begin_s, end_s = parse_time(flow.get("begin", 0)), parse_time(flow.get("end", -1))
    if begin_s < scenario.begin_s and not 0 <= end_s <= scenario.begin_s:
        flow.set("begin", str(scenario.begin_s))
    for key in flow.attrib.keys() & {"vehsPerHour", "perHour"}:
        flow.set(key, str(float(flow.attrib[key]) * scenario.demand_factor))
    if "period" in flow.attrib:
        flow.set("period", str(parse_time(flow.attrib["period"]) / scenario.demand_factor))


def _with_flow_remainders(scenario: Scenario, start_s: float) -> Scenario:
    """Return the scenario with the flows that SUMO would get wrong starting at `start_s`.

    This concerns flows that began before the simulation's start, `start_s`, and have a `FlowFault`.
    Their earlier departures are dropped. The part of each from `start_s` on moves to a new route
    file, so that all files stay sorted.
    """
    faults = _faults_at(scenario, start_s)
    begins = scenario.contents.flows.items()
    names = [name for (name, fault), begin_s in begins if fault in faults and begin_s < start_s]
    remainders: list[Element] = []

    def take(root: Element) -> None:
        period_s = scenario.begin_s, scenario.end_s
        remainders.extend(extract_remainders(root, faults, period_s, start_s, scenario.scale))

    files = {name: rewrite(scenario.files[name], take) for name in dict.fromkeys(names)}
    inputs = dict(scenario.inputs)
    if remainders:
        routes = Element("routes")
        routes.extend(sorted(remainders, key=lambda flow: float(flow.attrib["begin"])))
        files[_REMAINDERS_FILE] = ElementTree.tostring(routes, encoding="utf-8")
        inputs["route-files"] = (*inputs.get("route-files", ()), _REMAINDERS_FILE)
    return dataclasses.replace(scenario, inputs=inputs, files={**scenario.files, **files})


def _faults_at(scenario: Scenario, start_s: float) -> set[FlowFault]:
    contents = scenario.contents
    if "load-state" in scenario.inputs:  # The state holds the flows of vehicles.
        return set() if contents.has_saved_travellers else {FlowFault.DROPPED}
    faults = {FlowFault.DROPPED, FlowFault.RECOUNTED}
    if start_s > scenario.begin_s:
        faults.add(FlowFault.RESTARTED)
    if scenario.scale != 1 or contents.has_scaled_types:
        faults.add(FlowFault.MISCOUNTED_IF_SCALED)
    return faults
