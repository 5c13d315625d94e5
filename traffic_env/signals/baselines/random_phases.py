"""Any allowed phase, at random: what a policy that has learned nothing does."""

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.network import Network
from traffic_env.signals.settings import SignalSettings
from traffic_env.trips import Measures


def random_phases(
    network: Network, settings: SignalSettings, seed: int, *, co2: bool = False
) -> Measures:
    rng = np.random.default_rng(seed)
    with SignalsEnv(network, settings, co2=co2) as env:

        def choose(_: Array) -> Array:
            allowed = env.signal_state.allowed
            return (rng.random(allowed.shape) + allowed).argmax(1)

        return env.run(choose, seed)
