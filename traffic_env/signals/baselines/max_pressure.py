"""Max-pressure control (Varaiya, 2013), with the policy's sensors and safety rules."""

import math

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.board import Board, members
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.network import Network
from traffic_env.signals.observations import served
from traffic_env.signals.sensors import Readings
from traffic_env.signals.settings import SignalSettings
from traffic_env.trips import Measures

# The best on average over the benchmark scenarios; docs/baselines.md has the method.
FADE_M = 45.0
"""A vehicle's weight falls by a factor of e over this distance from the light."""
DOUBLE_AT_MPS = 10.0
"""A moving vehicle weighs more, since stopping it costs more than holding one that stands."""
YIELDING = 0.5
HELD = 0.3
SWITCH_S = 6.0
"""A switch that takes this long halves what a phase is worth."""


def max_pressure(
    network: Network, settings: SignalSettings, seed: int, *, co2: bool = False
) -> Measures:
    with SignalsEnv(network, settings, co2=co2) as env:
        return env.run(lambda _: choose(env.readings, env.board), seed)


def choose(readings: Readings, board: Board) -> Array:
    """The allowed phase that relieves the most pressure, less what switching to it would lose."""
    pressures = [[0.0] * light.phases for light in board.lights]
    for (number, link), count in readings.walkers.items():
        for phase in members(board.lights[number].green_in[link]):
            pressures[number][phase] += count
    chosen = []
    for number, (light, pressure) in enumerate(zip(board.lights, pressures, strict=True)):
        for (distance_m, link, _, speed, held, _), going in served(readings.seen[number], light):
            weight = math.exp(-distance_m / FADE_M) * (HELD if held else 1.0)
            weight *= (1 + speed / DOUBLE_AT_MPS) * (1 - readings.exit_full.get((number, link), 0))
            for phase in members(going):
                pressure[phase] += weight * (YIELDING if light.yields_in[link] >> phase & 1 else 1)
        for phase, switch_ms in enumerate(light.switch_ms[light.current]):
            pressure[phase] *= SWITCH_S / (SWITCH_S + switch_ms / 1000)
        pressure[light.current] += 1e-3
        chosen.append(max(members(light.allowed), key=pressure.__getitem__))
    return np.array(chosen)
