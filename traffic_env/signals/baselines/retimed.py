"""This module runs a fixed-time plan that is timed for the scenario's own demand."""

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
    """Retime the lights, and run one episode under the new plan.

    Args:
        network: The scenario and its lights.
        settings: The lights to retime, and their safety rules.
        seed: SUMO's `--seed`.
        co2: Whether the measures include emissions and fuel.
        tuning: The parameters of the retiming. None takes the defaults.

    Returns:
        The episode's measures.
    """
    return retimed_programs(network, settings, tuning).run(network.scenario, seed, co2)


def retimed_programs(
    network: Network, settings: SignalSettings, tuning: RetimedTuning | None = None
) -> Programs:
    """Return the retimed plan as an additional file for SUMO."""
    return Programs.from_elements(as_programs(retime(network, settings, tuning)))
