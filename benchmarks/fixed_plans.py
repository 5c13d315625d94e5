"""This module has two references: a network's own plan replayed, and SUMO's retiming tools."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import sumo

from traffic_env.binaries import binary
from traffic_env.scratch import Scratch
from traffic_env.signals import SignalsEnv, SignalSettings
from traffic_env.signals.baselines.programs import Programs


def replayed(network, seed, switching="program"):
    """Run one episode of the existing plan through our controller, and return its measures.

    At every step, each light asks for the green that its fixed plan shows or is heading for.
    """
    scenario = network.scenario
    settings = SignalSettings(decision_s=scenario.step_s, switching=switching)
    with SignalsEnv(network, settings) as env:
        plans = [_plan(light, light.timings(settings).greens) for light in env.lights]
        times_s = itertools.count(scenario.begin_s, scenario.step_s)

        def choose(_):
            now_s = next(times_s)
            return np.array([plan(now_s) for plan in plans])

        return env.run(choose, seed)


def _plan(light, greens):
    """Return a function that gives the green which a light's plan shows or heads for at a time."""
    ends_s = np.cumsum([phase.duration_s for phase in light.phases])
    states = [phase.state for phase in light.phases]

    def green_at(time_s):
        index = np.searchsorted(ends_s, (time_s - light.offset_s + 1e-6) % ends_s[-1])
        return next(greens.index(state) for state in states[index:] + states if state in greens)

    return green_at


def by_sumos_tools(scenario, options):
    """Retime a scenario with SUMO's tools, and return the new scenario and its program ids.

    This runs tlsCycleAdaptation.py and then tlsCoordinator.py, on the routes of one episode.
    """
    with Scratch() as folder:
        config = scenario.write(folder)
        net = ["-n", scenario.inputs["net-file"][0], "-r", "routes.xml"]
        routes = "--vehroute-output routes.xml --vehroute-output.write-unfinished"
        routes += " --vehroute-output.last-route --vehroute-output.sorted"
        cycles = ["-b", f"{scenario.begin_s:.0f}", "-o", "cycles.xml", *options]
        for command in (
            [binary("sumo"), "-c", str(config), *routes.split()],
            [*_tool("tlsCycleAdaptation.py"), *net, *cycles],
            [*_tool("tlsCoordinator.py"), *net, "-a", "cycles.xml", "-o", "offsets.xml"],
        ):
            environment = {**os.environ, "SUMO_HOME": sumo.SUMO_HOME}
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        cycles, offsets = ((folder / f"{name}.xml").read_bytes() for name in ("cycles", "offsets"))
    programs = Programs(cycles).by_light
    timed = scenario.with_additional("cycles.xml", cycles).with_additional("offsets.xml", offsets)
    return timed, programs


def _tool(name):
    return [sys.executable, str(Path(sumo.SUMO_HOME, "tools", name))]
