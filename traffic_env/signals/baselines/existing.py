"""The scenario untouched."""

from traffic_env.signals.baselines.programs import run_programs
from traffic_env.signals.network import Network
from traffic_env.signals.settings import SignalSettings
from traffic_env.trips import Measures


def existing(
    network: Network, settings: SignalSettings, seed: int, *, co2: bool = False
) -> Measures:
    return run_programs(network.scenario, seed, co2, {})
