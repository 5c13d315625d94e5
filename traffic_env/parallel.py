"""This module wraps the signal and highway environments in PettingZoo's parallel API."""

import os
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from pettingzoo import ParallelEnv

from traffic_env.arrays import Array, Step
from traffic_env.highway import HighwayEnv, HighwaySettings
from traffic_env.highway.road import automated_ids
from traffic_env.signals import SignalsEnv
from traffic_env.signals.gym_env import make_signals_env
from traffic_env.simulator import MAX_SEED, Backend

__all__ = ["HighwayParallelEnv", "SignalsParallelEnv"]

Infos = dict[str, dict[str, Any]]


class _ParallelWrapper(ParallelEnv):
    """A _ParallelWrapper presents an array environment as a PettingZoo `ParallelEnv`.

    All agents have the same spaces. The last step's infos hold the episode's measures.
    """

    render_mode = None

    def __init__(self, core: SignalsEnv | HighwayEnv, names: Sequence[str]) -> None:
        self.core = core
        self.possible_agents = list(names)
        self.agents: list[str] = []
        self.observation_spaces = dict.fromkeys(names, core.spaces.observation)
        self.action_spaces = dict.fromkeys(names, core.spaces.action)
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> gymnasium.spaces.Box:
        """Return the observation space of the agent with this name."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.spaces.Space[Any]:
        """Return the action space of the agent with this name."""
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], Infos]:
        """Begin an episode.

        Args:
            seed: SUMO's seed. If it is None or too large for SUMO, one is drawn from a generator
                that the last given seed has set.
            options: Ignored.

        Returns:
            The observations and the infos, each by agent.
        """
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        if seed is None or seed > MAX_SEED:
            seed = int(self._rng.integers(MAX_SEED))
        self.agents = []
        observations, *_, infos = self._unpack(self.core.reset(seed))
        return observations, infos

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        """Apply the agents' actions, and simulate up to the next decision.

        Args:
            actions: An action for each name in `agents`.

        Returns:
            The observations, rewards, terminations, truncations and infos, each by agent.

        Raises:
            gymnasium.error.ResetNeeded: No episode is running.
        """
        return self._unpack(self.core.step(np.array([actions[agent] for agent in self.agents])))

    def close(self) -> None:
        """Stop SUMO and remove its temporary files."""
        self.core.close()

    def _unpack(self, step: Step) -> tuple[dict[str, Any], ...]:
        steps = [step]
        # PettingZoo takes an empty list of agents for the end, so simulate until a car enters.
        while not step.truncated and not step.acting.any():
            steps.append(step := self.core.step(np.empty(0)))
        rows = {
            self.possible_agents[agent]: row
            for part in steps
            for agent, *row in zip(
                part.agents,
                part.observations,
                part.rewards,
                part.terminated,
                part.acting,
                strict=False,
            )
        }
        if step.truncated:
            rows = {agent: rows[agent] for agent in self.agents}
        terminations = {agent: bool(row[2]) for agent, row in rows.items()}
        self.agents = [] if step.truncated else [agent for agent, row in rows.items() if row[3]]
        return (
            {agent: row[0] for agent, row in rows.items()},
            {agent: float(row[1]) for agent, row in rows.items()},
            terminations,
            {agent: not (terminations[agent] or agent in self.agents) for agent in rows},
            {agent: self._info(row[0]) for agent, row in rows.items()},
        )

    def _info(self, observation: Array) -> dict[str, Any]:
        info: dict[str, Any] = self.core.measures.as_dict() if self.core.measures else {}
        if mask := self.core.spaces.mask:
            info["action_mask"] = observation.take(mask).astype(np.int8)
        return info


class SignalsParallelEnv(_ParallelWrapper):
    """A SignalsParallelEnv has one agent for each traffic light, named by the light's id.

    Args:
        sumocfg: The scenario's `.sumocfg`. None runs the built-in arterial.
        **keywords: The keywords of `TrafficLights-v0`, which `make_signals_env` lists.

    Raises:
        ScenarioError: The scenario or a setting cannot be used.
    """

    metadata = {"name": "traffic_lights_v0", "render_modes": []}  # noqa: RUF012

    def __init__(self, sumocfg: str | os.PathLike[str] | None = None, **keywords: Any) -> None:
        core = make_signals_env(sumocfg, **keywords)
        super().__init__(core, [light.id for light in core.lights])


class HighwayParallelEnv(_ParallelWrapper):
    """A HighwayParallelEnv has one agent for each automated car, while that car is on the road.

    Args:
        backend: How SUMO runs: `auto`, `libsumo`, `traci` or `gui`.
        measure: Whether the last step's infos hold the episode's measures.
        **keywords: The fields of `HighwaySettings`.

    Raises:
        ScenarioError: A setting cannot be used.
    """

    metadata = {"name": "highway_v0", "render_modes": []}  # noqa: RUF012

    def __init__(self, *, backend: Backend = "auto", measure: bool = True, **keywords: Any) -> None:
        settings = HighwaySettings(**keywords)
        core = HighwayEnv(settings, backend=backend, measure=measure)
        super().__init__(core, automated_ids(settings))
