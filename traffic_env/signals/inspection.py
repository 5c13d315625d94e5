"""What was understood of a scenario, and what a user should know before training on it."""

from typing import Any

from traffic_env.signals.baselines import existing
from traffic_env.signals.env import make_board
from traffic_env.signals.network import Light, Network
from traffic_env.signals.settings import SignalSettings
from traffic_env.trips import Measures

REHEARSAL_SEED = 0
_LONG_EPISODE_S = 4 * 3600
_JAMMED_SHARE = 0.25
_LONG_ALL_RED_S = 10


def inspect(network: Network, settings: SignalSettings) -> dict[str, Any]:
    """Runs one episode under the existing plan: SUMO finds some faults only as it reaches them."""
    scenario = network.scenario
    lights = network.select(settings.lights)
    board = make_board(network, settings)
    measures = existing(network, settings, REHEARSAL_SEED)
    described = [
        _describe(light, settings, controller.max_red_ms / 1000)
        for light, controller in zip(lights, board.lights, strict=True)
    ]
    chosen = {light.id for light in lights}
    left_out = {light.id: "not selected" for light in network.lights if light.id not in chosen}
    steps = -(-round((scenario.end_s - scenario.begin_s) * 1000) // board.decision_ms)
    return {
        "summary": (
            f"{len(lights)} light{'s' * (len(lights) != 1)}, {measures.vehicles:,} vehicles"
            + (f", {measures.walkers:,} walkers" if measures.walkers else "")
            + f", {scenario.begin_s:.10g} s to {scenario.end_s:.10g} s, {steps:,} steps an episode"
        ),
        "source": scenario.source,
        "begin": _plain(scenario.begin_s),
        "end": _plain(scenario.end_s),
        "step_s": scenario.step_s,
        "decision_s": board.decision_ms / 1000,
        "episode_steps": steps,
        "demand": {"vehicles": measures.vehicles, "walkers": measures.walkers},
        "existing": measures.as_dict(),
        "lights": described,
        "skipped": [
            {"id": id_, "reason": reason} for id_, reason in {**network.skipped, **left_out}.items()
        ],
        "warnings": _warnings(network, settings, measures, described),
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


def _warnings(
    network: Network, settings: SignalSettings, measures: Measures, lights: list[dict[str, Any]]
) -> list[str]:
    scenario = network.scenario
    warnings = list(scenario.warnings)
    travellers = measures.vehicles + measures.walkers
    left = measures.unfinished + measures.never_let_in
    # In a short episode many are simply still on their way, so the jam must show in the
    # waiting too.
    duration_s = scenario.end_s - scenario.begin_s
    if left > _JAMMED_SHARE * travellers and measures.delay_s > max(60, duration_s / 10):
        warnings.append(
            f"The network gridlocks or overflows under its own plan: {left:,} of {travellers:,} "
            f"travellers do not arrive, and {measures.never_let_in:,} are never let in. "
            "Gains over that plan say little; compare with the other baselines."
        )
    if measures.teleports:
        warnings.append(
            f"SUMO teleported {measures.teleports:,} times under the existing plan, "
            "which hides delay."
        )
    if measures.collisions:
        warnings.append(f"There are {measures.collisions:,} collisions under the existing plan.")
    if duration_s > _LONG_EPISODE_S:
        warnings.append(
            f"An episode lasts {duration_s / 3600:.1f} hours. A later begin or an earlier end "
            "makes evaluation quicker."
        )
    if paused := [light["id"] for light in lights if light["all_red_s"] > _LONG_ALL_RED_S]:
        warnings.append(
            f"{len(paused)} of the lights, such as {paused[0]}, have an all-red of over "
            f"{_LONG_ALL_RED_S} s. It is kept at every switch, which may favour the existing plan."
        )
    if slow := [light for light in lights if light["max_red_s"] > settings.max_red_s + 0.001]:
        worst = max(slow, key=lambda light: light["max_red_s"])
        warnings.append(
            f"{len(slow)} of the lights cannot serve every phase within max_red_s="
            f"{settings.max_red_s:g}, so their limit is higher: {worst['max_red_s']:g} "
            f"s at {worst['id']}."
        )
    return warnings


def _plain(seconds: float) -> float:
    return int(seconds) if seconds == int(seconds) else seconds
