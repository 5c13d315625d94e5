"""This module wraps the signal environment for Gymnasium, as `TrafficLights-v0`."""

import os
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space

from traffic_env.arrays import Array
from traffic_env.scenario import load_scenario
from traffic_env.signals.arterial import arterial_scenario
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.network import load_network
from traffic_env.signals.settings import SignalSettings
from traffic_env.simulator import MAX_SEED, Backend

__all__ = ["TrafficLightsEnv", "make_signals_env"]


def make_signals_env(
    sumocfg: str | os.PathLike[str] | None = None,
    begin: str | float | None = None,
    end: str | float | None = None,
    *,
    scale: float = 1.0,
    backend: Backend = "auto",
    measure: bool = True,
    co2: bool = False,
    **settings: Any,
) -> SignalsEnv:
    """Load a scenario, and make the array environment for its lights.

    Args:
        sumocfg: The scenario's `.sumocfg`. None runs the built-in arterial.
        begin: Replaces the scenario's begin. It is in seconds, or a clock time like `7:30:00`.
        end: Replaces the scenario's end, in the same form.
        scale: The factor on the demand.
        backend: How SUMO runs: `auto`, `libsumo`, `traci` or `gui`.
        measure: Whether to compute the measures at the end of each episode.
        co2: Whether the measures include emissions and fuel.
        **settings: The fields of `SignalSettings`.

    Returns:
        The environment.

    Raises:
        ScenarioError: The scenario or a setting cannot be used.
    """
    scenario = load_scenario(sumocfg, begin, end) if sumocfg else arterial_scenario(begin, end)
    network = load_network(scenario.scaled(scale))
    return SignalsEnv(
        network, SignalSettings(**settings), backend=backend, measure=measure, co2=co2
    )


class TrafficLightsEnv(gymnasium.Env[Array, Array]):
    """A TrafficLightsEnv has one agent that chooses a green for every light.

    Its reward is the mean of the lights' rewards.

    Args:
        sumocfg: The scenario's `.sumocfg`. None runs the built-in arterial.
        begin: Replaces the scenario's begin. It is in seconds, or a clock time like `7:30:00`.
        end: Replaces the scenario's end, in the same form.
        render_mode: Must be None, since the environment does not render.
        **keywords: The further keywords of `make_signals_env`.

    Raises:
        ScenarioError: The scenario or a setting cannot be used.
    """

    def __init__(
        self,
        sumocfg: str | os.PathLike[str] | None = None,
        begin: str | float | None = None,
        end: str | float | None = None,
        *,
        render_mode: None = None,
        **keywords: Any,
    ) -> None:
        self.core = make_signals_env(sumocfg, begin, end, **keywords)
        self.render_mode = render_mode
        self.light_ids = [light.id for light in self.core.lights]
        self.observation_space = batch_space(self.core.observation_space, len(self.light_ids))
        self.action_space = gymnasium.spaces.MultiDiscrete(
            [light.num_phases for light in self.core.signal_state.lights]
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Begin an episode.

        Args:
            seed: SUMO's seed. If it is None or too large for SUMO, one is drawn from `np_random`.
            options: Ignored.

        Returns:
            The observation, by light, phase and feature, and an info with the `action_mask`.
        """
        super().reset(seed=seed)
        if seed is None or seed > MAX_SEED:
            seed = int(self.np_random.integers(MAX_SEED))
        return self.core.reset(seed).observations, self._info()

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply the lights' actions, and simulate up to the next decision.

        Args:
            action: The index of a green for each light.

        Returns:
            The observation, the reward, `terminated` (always False), `truncated` and the info. The
            info holds the `action_mask`, and after the last step also the measures.

        Raises:
            gymnasium.error.ResetNeeded: No episode is running.
        """
        step = self.core.step(np.asarray(action, np.int64).reshape(len(self.light_ids)))
        return step.observations, float(step.rewards.mean()), False, step.truncated, self._info()

    def close(self) -> None:
        """Stop SUMO and remove its temporary files."""
        self.core.close()

    def _info(self) -> dict[str, Any]:
        measures = self.core.measures.as_dict() if self.core.measures else {}
        return {"action_mask": self.core.signal_state.allowed, **measures}
