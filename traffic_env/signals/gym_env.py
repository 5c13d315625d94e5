"""The signal environment through Gymnasium."""

import os
from typing import Any

import gymnasium
import numpy as np

from traffic_env.arrays import Array
from traffic_env.scenario import load_scenario
from traffic_env.signals.arterial import arterial_scenario
from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.network import load_network
from traffic_env.signals.observations import MAX_FEATURE
from traffic_env.signals.settings import SignalSettings
from traffic_env.simulator import MAX_SEED, Backend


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
    scenario = load_scenario(sumocfg, begin, end) if sumocfg else arterial_scenario(begin, end)
    network = load_network(scenario.scaled(scale))
    return SignalsEnv(
        network, SignalSettings(**settings), backend=backend, measure=measure, co2=co2
    )


class TrafficLightsEnv(gymnasium.Env[Array, Array]):
    """One agent chooses a green phase for every light, and earns the mean of their rewards.

    Without `sumocfg` it runs the built-in arterial. Further keywords are those of `make_signals_env`.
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
        shape = (len(self.light_ids), *self.core.observation_space.shape)
        self.observation_space = gymnasium.spaces.Box(0.0, MAX_FEATURE, shape)
        self.action_space = gymnasium.spaces.MultiDiscrete(
            [light.num_phases for light in self.core.signal_state.lights]
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None or seed > MAX_SEED:
            seed = int(self.np_random.integers(MAX_SEED))
        return self.core.reset(seed).observations, self._info()

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        step = self.core.step(np.asarray(action, np.int64).reshape(len(self.light_ids)))
        return step.observations, float(step.rewards.mean()), False, step.truncated, self._info()

    def close(self) -> None:
        self.core.close()

    def _info(self) -> dict[str, Any]:
        measures = self.core.measures.as_dict() if self.core.measures else {}
        return {"action_mask": self.core.signal_state.allowed, **measures}
