"""This module describes a scenario's lights and demand, and warns of problems before training."""

import re
from typing import Any

from traffic_env.scenario import Scenario
from traffic_env.scenario.corrections import correction_warnings
from traffic_env.signals.baselines.actuated import actuated_warnings
from traffic_env.signals.env import episode_steps, make_signal_state
from traffic_env.signals.network import Light, Network
from traffic_env.signals.settings import SignalSettings
from traffic_env.simulator import ProgressCallback, Simulator
from traffic_env.trips import Measures

INSPECTION_SEED = 0
_LONG_EPISODE_S = 4 * 3600
_JAMMED_SHARE = 0.25
_LONG_ALL_RED_S = 10
_LONG_YELLOW_S = 8
_LONGEST_CYCLE_S = 180
_UNSORTED = "should be sorted by departure time"


def inspect(
    network: Network, settings: SignalSettings, on_progress: ProgressCallback | None = None
) -> dict[str, Any]:
    """Run one episode under the existing plan, and report the lights, demand and any warnings.

    The episode is needed because SUMO finds some faults only when it reaches them. If `on_progress`
    stops it early, the demand and the measures cover only the part that ran.
    """
    scenario = network.scenario
    lights = network.controlled(settings)
    signal_state = make_signal_state(network, settings)
    with Simulator(scenario, "traci") as simulator:
        simulator.start(INSPECTION_SEED, measure=True, warn=True)
        reached_s = simulator.run_to_end(on_progress)
        with simulator.translate_errors():
            stuck = _count_stuck(simulator.sumo, network)
        measures = simulator.finish()
        lost = simulator.lost_demand_messages()
    if reached_s < scenario.end_s and not any(_UNSORTED in message for message in lost):
        lost += _unsorted_departures(scenario)  # The run may have stopped before SUMO saw them.
    described = [
        _describe(light, settings, state.max_red_ms / 1000)
        for light, state in zip(lights, signal_state.lights, strict=True)
    ]
    chosen = {light.id for light in lights}
    left_out = {light.id: "not selected" for light in network.lights if light.id not in chosen}
    steps = episode_steps(network, settings)
    return {
        "summary": (
            f"{len(lights)} light{'' if len(lights) == 1 else 's'}, {measures.vehicles:,} vehicles"
            + (f", {measures.walkers:,} pedestrians" if measures.walkers else "")
            + (f" by {reached_s:.10g} s" if reached_s < scenario.end_s else "")
            + f", {_period(scenario)}, {steps:,} steps an episode"
        ),
        "source": scenario.source,
        "begin": _int_if_whole(scenario.begin_s),
        "end": _int_if_whole(scenario.end_s),
        "step_s": scenario.step_s,
        "decision_s": signal_state.decision_ms / 1000,
        "episode_steps": steps,
        "demand": {"vehicles": measures.vehicles, "walkers": measures.walkers},
        "existing": measures.as_dict(),
        "lights": described,
        "skipped": [
            {"id": id_, "reason": reason} for id_, reason in {**network.skipped, **left_out}.items()
        ],
        "warnings": [
            *_lost_demand_warnings(lost),
            *_warnings(network, settings, measures, stuck, described),
            *actuated_warnings(network, settings),
        ],
    }


def _describe(light: Light, settings: SignalSettings, max_red_s: float) -> dict[str, Any]:
    timings = light.timings(settings)
    crossings = [index for index, link in enumerate(light.links) if link.crossings]
    roads = [index for index in range(len(light.links)) if index not in crossings]
    return {
        "id": light.id,
        "program": light.program,
        "actions": len(timings.greens),
        "greens": list(timings.greens),
        "min_green_s": list(timings.min_green_s),
        "yellow_s": max((timings.yellow_s[index] for index in roads), default=0.0),
        "all_red_s": max((timings.clearance_s[index] for index in roads), default=0.0),
        "red_amber_s": max(timings.red_amber_s),
        "crossings": len(crossings),
        "walker_clearance_s": max((timings.clearance_s[index] for index in crossings), default=0.0),
        "max_red_s": max_red_s,
    }


def _count_stuck(sumo: Any, network: Network) -> int:
    """Count the vehicles that have lost more than a cycle, and more than half their travel time."""
    cycle_s = max(sum(phase.duration_s for phase in light.phases) for light in network.lights)
    cycle_s = min(cycle_s, _LONGEST_CYCLE_S)
    vehicle, now_s = sumo.vehicle, sumo.simulation.getTime()
    return sum(
        vehicle.getTimeLoss(id_) > max(cycle_s, (now_s - vehicle.getDeparture(id_)) / 2)
        for id_ in vehicle.getIDList()
    )


def warnings_from_files(scenario: Scenario) -> list[str]:
    """Return the warnings about a scenario's demand that need no simulation."""
    lost = _lost_demand_warnings(_unsorted_departures(scenario))
    return [*lost, *scenario.warnings, *correction_warnings(scenario)]


def _unsorted_departures(scenario: Scenario) -> list[str]:
    if float(scenario.options.get("route-steps", 1)) <= 0:  # SUMO reads whole files at once.
        return []
    return [
        f"Route file {_UNSORTED}, ignoring '{id_}'!"
        for name, id_ in scenario.contents.unsorted.items()
        if name in scenario.inputs.get("route-files", ())
    ]


def _lost_demand_warnings(messages: list[str]) -> list[str]:
    """Turn SUMO's messages about trips that it left out into one warning for each kind.

    Messages that differ only in ids and numbers are one kind, and the warning quotes the first.
    """
    kinds: dict[str, list[str]] = {}
    for message in messages:
        kinds.setdefault(re.sub(r"'[^']*'|[\d.]+", "", message), []).append(message)
    return [
        f"SUMO does not run all the demand as written. It says: {first}"
        + (f" ({len(others):,} more like it)" if others else "")
        + (
            " Sort the file by departure, as SUMO's sort_routes.py does."
            if _UNSORTED in first
            else " Correct those trips in the route files."
        )
        for first, *others in kinds.values()
    ]


def _warnings(
    network: Network,
    settings: SignalSettings,
    measures: Measures,
    stuck: int,
    lights: list[dict[str, Any]],
) -> list[str]:
    scenario = network.scenario
    warnings = [*scenario.warnings, *correction_warnings(scenario)]
    travellers = measures.vehicles + measures.walkers
    left = stuck + measures.never_let_in
    duration_s = scenario.end_s - scenario.begin_s
    if left > _JAMMED_SHARE * travellers and measures.delay_s > max(60, duration_s / 10):
        warnings.append(
            f"The network gridlocks or overflows under its own plan: {left:,} of {travellers:,} "
            f"travellers are stuck at the end, of whom {measures.never_let_in:,} are never let "
            "in. A gain over that plan says little, so compare with the other baselines."
        )
    if measures.teleports:
        warnings.append(
            f"SUMO teleported {measures.teleports:,} times under the existing plan, "
            "which hides delay. To count it, set time-to-teleport to -1 in the .sumocfg."
        )
    if measures.collisions:
        warnings.append(
            f"There are {measures.collisions:,} collisions under the existing plan. To find where, "
            "run plain sumo with --collision-output."
        )
    if scenario.contents.waut_files:
        warnings.append(
            "The scenario switches programs by the clock (WAUT), which only the existing plan "
            "keeps. To run retimed.add.xml in plain sumo, remove its lights' wautJunction elements."
        )
    if duration_s > _LONG_EPISODE_S:
        warnings.append(
            f"An episode lasts {duration_s / 3600:.1f} hours. A later begin or an earlier end "
            "makes evaluation quicker."
        )
    worst = max(lights, key=lambda light: light["yellow_s"])
    if settings.yellow_s is None and worst["yellow_s"] > _LONG_YELLOW_S:
        warnings.append(
            f"The light {worst['id']} has a yellow of {worst['yellow_s']:g} s, which looks like a "
            "placeholder. Every switch uses it. To replace it, set scenario.yellow_s=3."
        )
    if long_all_red := [light["id"] for light in lights if light["all_red_s"] > _LONG_ALL_RED_S]:
        warnings.append(
            f"{len(long_all_red)} of the lights, such as {long_all_red[0]}, have an all-red of "
            f"over {_LONG_ALL_RED_S} s. Controllers must keep it between conflicting links, "
            "which may favour the existing plan. If it is not meant, shorten it in the network."
        )
    if raised := [light for light in lights if light["max_red_s"] > settings.max_red_s + 0.001]:
        worst = max(raised, key=lambda light: light["max_red_s"])
        warnings.append(
            f"{len(raised)} of the lights cannot serve every phase within max_red_s="
            f"{settings.max_red_s:g}, so their limit is raised, at most to "
            f"{worst['max_red_s']:g} s at {worst['id']}. To give all lights one limit, raise "
            "scenario.max_red_s to that."
        )
    return warnings


def _period(scenario: Scenario) -> str:
    """Return the simulated period in seconds and, if it begins after 01:00, as times of day too."""
    ends = scenario.begin_s, scenario.end_s
    clock = " to ".join(f"{s // 3600:02.0f}:{s % 3600 // 60:02.0f}" for s in ends)
    return f"{ends[0]:.10g} s to {ends[1]:.10g} s" + (f" ({clock})" if ends[0] >= 3600 else "")


def _int_if_whole(seconds: float) -> float:
    return int(seconds) if seconds == int(seconds) else seconds
