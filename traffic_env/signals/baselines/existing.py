"""The scenario untouched."""

from traffic_env.scenario import Scenario
from traffic_env.signals.network import Network
from traffic_env.signals.settings import SignalSettings
from traffic_env.simulator import Simulator
from traffic_env.trips import Measures


def existing(
    network: Network, settings: SignalSettings, seed: int, *, co2: bool = False
) -> Measures:
    return run_programs(network.scenario, seed, co2, {})


def run_programs(scenario: Scenario, seed: int, co2: bool, programs: dict[str, str]) -> Measures:
    """An episode that SUMO controls by itself, with these programs for these lights."""
    # A process of its own gives exactly plain `sumo`'s result. On libsumo, an episode can depend
    # on what the process did before, about as much as on its seed.
    with Simulator(scenario, "traci") as simulator:
        simulator.start(seed, measure=True, co2=co2)
        for light, program in programs.items():
            if simulator.sumo.trafficlight.getProgram(light) != program:  # After a saved state.
                simulator.sumo.trafficlight.setProgram(light, program)
        simulator.advance(scenario.end_s)
        return simulator.finish()
