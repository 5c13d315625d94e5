"""This module runs max-pressure control (Varaiya, 2013) with a policy's sensors and limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.features.blocked_lanes import BlockedLanes
from traffic_env.signals.network import Network
from traffic_env.signals.sensors import Readings, serving_phases
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.signal_state import SignalState, bit_indices
from traffic_env.trips import Measures

DOUBLE_AT_MPS = 10.0
FADE_M = 45.0
YIELDING = 0.5
HELD = 0.3
SWITCH_S = 6.0


@dataclass(frozen=True)
class PressureTuning:
    """A PressureTuning sets how the `max_pressure` baseline weighs vehicles and switch times."""

    fade_m: float = FADE_M
    """A vehicle's weight falls by a factor of e over this distance from the light."""
    double_at_mps: float = DOUBLE_AT_MPS
    """The speed at which a vehicle's weight doubles.

    Stopping a moving vehicle costs more than holding one that already stands.
    """
    yielding: float = YIELDING
    """The weight of a vehicle in a phase in which it must yield."""
    held: float = HELD
    """The weight of a vehicle that another light's red is holding."""
    switch_s: float = SWITCH_S
    """A transition that takes this long halves a phase's pressure."""
    priority_power: float = 1.0
    """The power to which a vehicle's weight under `priority` is raised. At 0, all count alike."""


def max_pressure(
    network: Network,
    settings: SignalSettings,
    seed: int,
    *,
    co2: bool = False,
    tuning: PressureTuning | None = None,
) -> Measures:
    """Run one episode under max-pressure control.

    Args:
        network: The scenario and its lights.
        settings: The lights to control, and their safety rules.
        seed: SUMO's `--seed`.
        co2: Whether the measures include emissions and fuel.
        tuning: The controller's parameters. None takes the defaults.

    Returns:
        The episode's measures.
    """
    with SignalsEnv(network, settings, co2=co2) as env:
        return env.run(MaxPressure(env, tuning), seed, observe=False)


class MaxPressure:
    """A MaxPressure is a callable that chooses each light's green by max-pressure control.

    It serves one episode of `env`. It prefers the green that lets the most traffic go, with weights
    from `tuning`, and remembers the lanes that a green did not move.
    """

    def __init__(self, env: SignalsEnv, tuning: PressureTuning | None = None) -> None:
        self._env, self._tuning = env, tuning
        self._blocked_lanes = [BlockedLanes() for _ in env.lights]

    def __call__(self, _observations: Array | None = None) -> Array:
        readings, signals, now_ms = self._env.readings, self._env.signal_state, self._env.now_ms
        by_light = zip(self._blocked_lanes, readings.detections, signals.lights, strict=True)
        blocked = [
            lanes.update(sorted(seen, reverse=True), light, now_ms, signals.decision_ms)
            for lanes, seen, light in by_light
        ]
        return choose_phases(readings, signals, self._tuning, blocked)


def choose_phases(
    readings: Readings,
    signals: SignalState,
    tuning: PressureTuning | None = None,
    blocked: Sequence[Mapping[int, int]] = (),
) -> Array:
    """Return each light's allowed phase with the most pressure, discounted for the switch time.

    A phase's pressure is a weighted count of the vehicles and pedestrians that it lets go.
    `blocked` holds, by light and lane, the bitmask of the phases for which that lane's vehicles do
    not count.
    """
    fade_m, double_at_mps, yielding, held_weight, switch_s, priority_power = vars(
        tuning or PressureTuning()
    ).values()
    pressures = [[0.0] * light.num_phases for light in signals.lights]
    for (number, link), count in readings.pedestrians.items():
        for phase in bit_indices(signals.lights[number].green_in[link]):
            pressures[number][phase] += count
    chosen = []
    for number, (light, pressure) in enumerate(zip(signals.lights, pressures, strict=True)):
        blocked_phases = blocked[number] if blocked else {}
        vehicles = serving_phases(readings.detections[number], light)
        for (distance_m, link, lane, speed, held, _, priority, _), serving in vehicles:
            weight = math.exp(-distance_m / fade_m) * (held_weight if held else 1.0)
            weight *= (1 + speed / double_at_mps) * (1 - readings.exit_full.get((number, link), 0))
            weight *= priority**priority_power
            for phase in bit_indices(serving & ~blocked_phases.get(lane, 0)):
                pressure[phase] += weight * (yielding if light.yields_in[link] >> phase & 1 else 1)
        for phase, switch_ms in enumerate(light.switch_ms[light.current]):
            pressure[phase] *= switch_s / (switch_s + switch_ms / 1000)
        pressure[light.current] += 1e-3
        chosen.append(max(bit_indices(light.allowed), key=pressure.__getitem__))
    return np.array(chosen)
