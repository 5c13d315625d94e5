"""This module runs the scenario's own signal programs, unchanged."""

from traffic_env.signals.baselines.programs import run_programs
from traffic_env.signals.network import Network
from traffic_env.signals.settings import SignalSettings
from traffic_env.trips import Measures


def existing(
    network: Network, settings: SignalSettings, seed: int, *, co2: bool = False
) -> Measures:
    """Run one episode under the scenario's own programs.

    Args:
        network: The scenario and its lights.
        settings: Ignored, since the programs stay as they are.
        seed: SUMO's `--seed`.
        co2: Whether the measures include emissions and fuel.

    Returns:
        The episode's measures.
    """
    return run_programs(network.scenario, seed, co2, {})
