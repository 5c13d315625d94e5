"""The scenario untouched."""

from traffic_env.signals.network import Network
from traffic_env.signals.settings import SignalSettings
from traffic_env.simulator import Simulator
from traffic_env.trips import Measures


def existing(
    network: Network, settings: SignalSettings, seed: int, *, co2: bool = False
) -> Measures:
    # A process of its own gives exactly plain `sumo`'s result. Inside a long-lived process, SUMO
    # breaks a few ties by memory address, which moves an episode about as much as a new seed would.
    with Simulator(network.scenario, "traci") as simulator:
        simulator.start(seed, measure=True, co2=co2)
        simulator.advance(network.scenario.end_s)
        return simulator.finish()
