"""Max-pressure control (Varaiya, 2013), with the policy's sensors and safety rules."""

import math
from dataclasses import dataclass

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.board import Board, members
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.network import Network
from traffic_env.signals.observations import served
from traffic_env.signals.sensors import Readings
from traffic_env.signals.settings import SignalSettings
from traffic_env.trips import Measures

DOUBLE_AT_MPS = 10.0
FADE_M = 45.0
YIELDING = 0.5
HELD = 0.3
SWITCH_S = 6.0


@dataclass(frozen=True)
class PressureTuning:
    fade_m: float = FADE_M
    """A vehicle's weight falls by a factor of e over this distance from the light."""
    double_at_mps: float = DOUBLE_AT_MPS
    """A moving vehicle weighs more, since stopping it costs more than holding one that stands."""
    yielding: float = YIELDING
    held: float = HELD
    """The weight of a vehicle that another light's red is holding."""
    switch_s: float = SWITCH_S
    """A switch that takes this long halves what a phase is worth."""


def max_pressure(
    network: Network,
    settings: SignalSettings,
    seed: int,
    *,
    co2: bool = False,
    tuning: PressureTuning | None = None,
) -> Measures:
    with SignalsEnv(network, settings, co2=co2) as env:
        return env.run(lambda _: choose(env.readings, env.board, tuning), seed)


def choose(readings: Readings, board: Board, tuning: PressureTuning | None = None) -> Array:
    """The allowed phase that relieves the most pressure, less what switching to it would lose."""
    fade_m, double_at_mps, yielding, held_weight, switch_s = vars(
        tuning or PressureTuning()
    ).values()
    pressures = [[0.0] * light.phases for light in board.lights]
    for (number, link), count in readings.walkers.items():
        for phase in members(board.lights[number].green_in[link]):
            pressures[number][phase] += count
    chosen = []
    for number, (light, pressure) in enumerate(zip(board.lights, pressures, strict=True)):
        for (distance_m, link, _, speed, held, _), going in served(readings.seen[number], light):
            weight = math.exp(-distance_m / fade_m) * (held_weight if held else 1.0)
            weight *= (1 + speed / double_at_mps) * (1 - readings.exit_full.get((number, link), 0))
            for phase in members(going):
                pressure[phase] += weight * (yielding if light.yields_in[link] >> phase & 1 else 1)
        for phase, switch_ms in enumerate(light.switch_ms[light.current]):
            pressure[phase] *= switch_s / (switch_s + switch_ms / 1000)
        pressure[light.current] += 1e-3
        chosen.append(max(members(light.allowed), key=pressure.__getitem__))
    return np.array(chosen)
