"""Max-pressure control (Varaiya, 2013), with the policy's sensors and safety rules."""

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.board import Board
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.network import Network
from traffic_env.signals.observations import service, sum_by_light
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
    rows = np.arange(len(board.current))
    light, served, yielding = service(readings, board)
    weight = np.exp(-readings.distance_m / FADE_M) * np.where(readings.held, HELD, 1.0)
    weight *= 1 + readings.speed_mps / DOUBLE_AT_MPS
    weight *= 1 - readings.exit_full.ravel()[readings.link]
    relieved = (served - (1 - YIELDING) * yielding) * weight[:, None]
    pressure = sum_by_light(light, relieved, len(rows))
    pressure += (board.serves * readings.walkers[:, None, :]).sum(axis=2)
    pressure *= SWITCH_S / (SWITCH_S + board.switch_ms[rows, board.current] / 1000)
    pressure[rows, board.current] += 1e-3
    return np.asarray(np.where(board.allowed, pressure, -np.inf).argmax(axis=1))
