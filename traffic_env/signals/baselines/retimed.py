"""A fixed plan, timed for the scenario's own demand."""

from traffic_env.signals.baselines.programs import Programs
from traffic_env.signals.network import Network
from traffic_env.signals.retiming import RetimedTuning, as_programs, retime
from traffic_env.signals.settings import SignalSettings
from traffic_env.trips import Measures


def retimed(
    network: Network,
    settings: SignalSettings,
    seed: int,
    *,
    co2: bool = False,
    tuning: RetimedTuning | None = None,
) -> Measures:
    return retimed_programs(network, settings, tuning).run(network.scenario, seed, co2)


def retimed_programs(
    network: Network, settings: SignalSettings, tuning: RetimedTuning | None = None
) -> Programs:
    return Programs.from_elements(as_programs(retime(network, settings, tuning)))
