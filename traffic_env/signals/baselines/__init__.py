"""This package holds the conventional signal controllers that a policy is compared with.

Each is a function that runs one episode and returns its measures. `CONTROLLERS` lists them by name,
and `custom` runs a user's own.
"""

from typing import Protocol

from traffic_env.signals.baselines.actuated import actuated
from traffic_env.signals.baselines.custom import custom
from traffic_env.signals.baselines.existing import existing
from traffic_env.signals.baselines.max_pressure import max_pressure
from traffic_env.signals.baselines.random_phases import random_phases
from traffic_env.signals.baselines.retimed import retimed
from traffic_env.signals.network import Network
from traffic_env.signals.settings import SignalSettings
from traffic_env.trips import Measures

__all__ = [
    "CONTROLLERS",
    "actuated",
    "custom",
    "existing",
    "max_pressure",
    "random_phases",
    "retimed",
]


class Controller(Protocol):
    """A Controller runs one episode of a network's lights, and returns the measures."""

    def __call__(
        self, network: Network, settings: SignalSettings, seed: int, *, co2: bool = False
    ) -> Measures: ...


CONTROLLERS: dict[str, Controller] = {
    "existing": existing,
    "actuated": actuated,
    "max_pressure": max_pressure,
    "retimed": retimed,
    "random": random_phases,
}
