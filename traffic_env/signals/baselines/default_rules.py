"""A light's program for SUMO's default gap-based rules, as the first release offered it.

No baseline uses it, since those rules fail on shared lanes and with walkers.
"""

from xml.etree import ElementTree

from traffic_env.signals.network import Light
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.timing.transitions import transition

PARAMETERS = {"max-gap": "3", "detector-gap": "2", "detector-length": "8"}
MAX_GREEN_S = 60.0
PROGRAM = "traffic-sweeps-actuated"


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
