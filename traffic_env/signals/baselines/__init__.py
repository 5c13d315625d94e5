"""Conventional controllers. Each runs one episode and returns its measures."""

from typing import Protocol

from traffic_env.signals.baselines.actuated import actuated
from traffic_env.signals.baselines.existing import existing
from traffic_env.signals.baselines.max_pressure import max_pressure
from traffic_env.signals.baselines.random_phases import random_phases
from traffic_env.signals.baselines.retimed import retimed
from traffic_env.signals.network import Network
from traffic_env.signals.settings import SignalSettings
from traffic_env.trips import Measures


class Controller(Protocol):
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
