"""This module chooses allowed greens at random, like a policy that has learned nothing."""

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.network import Network
from traffic_env.signals.settings import SignalSettings
from traffic_env.trips import Measures


def random_phases(
    network: Network, settings: SignalSettings, seed: int, *, co2: bool = False
) -> Measures:
    """Run one episode in which each light takes a random allowed green at every decision.

    Args:
        network: The scenario and its lights.
        settings: The lights to control, and their safety rules.
        seed: The seed of SUMO and of the choices.
        co2: Whether the measures include emissions and fuel.

    Returns:
        The episode's measures.
    """
    rng = np.random.default_rng(seed)
    with SignalsEnv(network, settings, co2=co2) as env:

        def choose(_: Array) -> Array:
            allowed = env.signal_state.allowed
            return (rng.random(allowed.shape) + allowed).argmax(1)

        return env.run(choose, seed, observe=False)
