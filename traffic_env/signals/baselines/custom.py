"""This module runs a user's own controller, under the same safety rules as a policy."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.network import Network
from traffic_env.signals.plugins import Plugin, Target, describe
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.view import LightViews
from traffic_env.trips import Measures


def custom(
    network: Network,
    settings: SignalSettings,
    seed: int,
    controller: Target,
    *,
    co2: bool = False,
    args: Mapping[str, Any] | None = None,
) -> Measures:
    """Run one episode in which a plug-in chooses each light's phase.

    Args:
        network: The scenario and its lights.
        settings: The lights to control, and their safety rules.
        seed: SUMO's `--seed`.
        controller: A function from a `LightView` to the index of a phase, or a class of such
            functions, or the `module:name` of either.
        co2: Whether the measures include emissions and fuel.
        args: The keywords that the controller gets.

    Returns:
        The episode's measures.

    Raises:
        PluginError: The controller failed, or returned something other than a phase.
    """
    choose = CustomController(controller, args or {})
    with SignalsEnv(network, settings, co2=co2) as env:
        return env.run(lambda _: choose(env.views), seed, observe=False, with_delay=True)


class CustomController(Plugin):
    """A CustomController asks a plug-in for each light's phase during one episode."""

    def __init__(self, target: Target, args: Mapping[str, Any]) -> None:
        super().__init__("controller", target, args)

    def __call__(self, lights: LightViews) -> Array:
        """Return the phase that each light asks for. The safety rules may still overrule it."""
        chosen = self.call(lights.each)
        for light, state, phase in zip(lights, lights.signal_state.lights, chosen, strict=True):
            if not (isinstance(phase, numbers.Integral) and 0 <= int(phase) < state.num_phases):
                raise self.bad_result(
                    f"{describe(phase)} for {light}",
                    f"the index of a phase, an integer from 0 to {state.num_phases - 1}",
                )
        return np.array(chosen, int)
