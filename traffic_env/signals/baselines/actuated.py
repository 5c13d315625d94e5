"""SUMO's own gap-based control, on the network's greens and with the policy's safety times."""

from xml.etree import ElementTree

from traffic_env.signals.baselines.existing import run_programs
from traffic_env.signals.network import Light, Network
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.switching import transition
from traffic_env.trips import Measures

# The best on average over the benchmark scenarios; docs/baselines.md has the method.
PARAMETERS = {"max-gap": "3", "detector-gap": "2", "detector-length": "8"}
MAX_GREEN_S = 60.0
PROGRAM = "traffic-sweeps-actuated"


def actuated(
    network: Network, settings: SignalSettings, seed: int, *, co2: bool = False
) -> Measures:
    lights = network.select(settings.lights)
    root = ElementTree.Element("additional")
    root.extend(program(light, settings, round(network.scenario.step_s * 1000)) for light in lights)
    scenario = network.scenario.without_schedules({light.id for light in lights})
    scenario = scenario.with_additional("actuated.xml", ElementTree.tostring(root))
    return run_programs(scenario, seed, co2, {light.id: PROGRAM for light in lights})


def program(light: Light, settings: SignalSettings, step_ms: int) -> ElementTree.Element:
    """The greens first, then the way from each to each other, so that SUMO can skip idle ones."""
    timings = light.timings(settings)
    count = len(timings.greens)
    phases = [
        {"state": state, "duration": min_s, "minDur": min_s, "maxDur": max(MAX_GREEN_S, 2 * min_s)}
        for state, min_s in zip(timings.greens, timings.min_green_s, strict=True)
    ]
    for source in range(count):
        ways = []
        for target in [(source + ahead) % count for ahead in range(1, count)]:
            intervals = transition(timings, source, target, step_ms)
            ways.append(len(phases) if intervals else target)
            for state, duration_ms in intervals:
                phases.append({"state": state, "duration": duration_ms / 1000})
            if intervals:
                phases[-1]["next"] = target
        phases[source]["next"] = " ".join(map(str, ways))
    logic = ElementTree.Element("tlLogic", id=light.id, type="actuated", programID=PROGRAM)
    for key, value in PARAMETERS.items():
        ElementTree.SubElement(logic, "param", key=key, value=value)
    for phase in phases:
        ElementTree.SubElement(logic, "phase", {key: str(value) for key, value in phase.items()})
    return logic
