"""This module gives a sweep's scenario to an RLlib config that has no environment of its own.

The scenario becomes a `MultiAgentEnv`, which enforces the same safety rules as for every other
controller. The config's modules are made to choose only among the allowed actions.
"""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils import force_list

from sweeps.config.schema import ScenarioConfig
from sweeps.errors import BadInput
from sweeps.problems import Problem, load_problem
from sweeps.problems.base import HasKnownAgents
from sweeps.rllib import internals
from sweeps.rllib.replay_buffer import SINGLE_AGENT_BUFFERS, use_buffer_per_policy
from sweeps.training.seeds import training_seeds
from traffic_env.arrays import Array, ArrayEnv, Spaces, Step

SHARED_POLICY = "shared"
"""This is the id of the one policy that all agents use, unless the config says otherwise."""
SOURCE = "scenario"
"""This is the key in `env_config` under which a `ScenarioEnv` gets its `ScenarioSource`."""
_FORBIDDEN = {
    Columns.ACTION_DIST_INPUTS: -1e9,
    TARGET_NETWORK_ACTION_DIST_INPUTS: -1e9,
    QF_PREDS: -torch.inf,  # DQN's exploration and loss recognise this value.
}
"""This maps each output of a module that scores actions to the score of a forbidden action."""


@dataclass(frozen=True)
class ScenarioSource:
    """A ScenarioSource tells a `ScenarioEnv` its agents and spaces, and where to get episodes."""

    config: ScenarioConfig
    spaces: Spaces
    agents: tuple[Hashable, ...]
    problem: Problem | None
    """The loaded scenario. A checkpoint leaves it out, and its files are read only on a reset."""
    episode: tuple[ArrayEnv, int] | None = None
    """The environment and traffic seed of the one episode to play, if it is an evaluation."""

    @classmethod
    def of(cls, problem: Problem, config: ScenarioConfig) -> "ScenarioSource":
        """Return the source for training on the scenario `problem` under a trial's `config`."""
        problem = problem.configured(config)
        with contextlib.closing(problem.make_env()) as env:
            if isinstance(problem, HasKnownAgents):
                agents = problem.agent_ids
            else:
                agents = tuple(env.reset(0).agents.tolist())
            return cls(config, env.spaces, agents, problem)

    def __deepcopy__(self, _: object) -> "ScenarioSource":
        return self  # RLlib copies its config many times, and a running simulation has no copy.


class ScenarioEnv(MultiAgentEnv):
    """A ScenarioEnv presents one of our scenarios to RLlib, with a flat observation for each agent.

    The agents are the lights under their SUMO ids, or else the scenario's agents by number. RLlib
    ends an episode once all its agents have ended, as when the last automated car leaves the road.
    The next episode then continues the same simulation.
    """

    def __init__(self, context: Any) -> None:
        super().__init__()
        self._source: ScenarioSource = context[SOURCE]
        self._index = max(0, getattr(context, "worker_index", 0) - 1)
        self._env: ArrayEnv | None = None
        self._paused_at: Step | None = None
        self._seeds: Iterator[int] = training_seeds(np.random.default_rng())
        observation, self._action_space = self._source.spaces[:2]
        self._observation_space = Box(-np.inf, np.inf, (observation.low.size,))
        self.agents = self.possible_agents = list(self._source.agents)
        self.observation_spaces = dict.fromkeys(self.agents, self._observation_space)
        self.action_spaces = dict.fromkeys(self.agents, self._action_space)

    def get_observation_space(self, agent_id: Hashable) -> Any:
        """Return the observation space, which all agents share."""
        return self._observation_space

    def get_action_space(self, agent_id: Hashable) -> Any:
        """Return the action space, which all agents share."""
        return self._action_space

    @property
    def is_paused(self) -> bool:
        """Return whether RLlib's episode has ended, but the next one continues its simulation."""
        return self._paused_at is not None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        """Begin an episode. `seed` determines the traffic seeds of this one and of all later."""
        if seed is not None:
            self._seeds = training_seeds(np.random.default_rng(seed))
        step = self._paused_at or self._until_an_agent_acts(self._start_simulation())
        self._paused_at = None
        self._is_over, self.agents = step.truncated, self._ids(step.agents[step.acting])
        observations = map(self._flat, step.observations[step.acting])
        return dict(zip(self.agents, observations, strict=True)), {}

    def step(self, actions: dict[Hashable, Any]) -> tuple[Any, ...]:
        """Apply the agents' actions, and return RLlib's five dicts."""
        assert self._env is not None
        if self._is_over:  # No agent appeared in the whole episode.
            return {}, {}, {"__all__": False}, {"__all__": True}, {}
        acted = set(self.agents)
        step = self._env.step(np.array([actions[agent] for agent in self.agents]))
        ids, self.agents = self._ids(step.agents), self._ids(step.agents[step.acting])
        is_last = step.truncated or acted.isdisjoint(self.agents)
        if is_last and not (later := self._until_an_agent_acts(step)).truncated:
            self._paused_at = later
        rows = {agent: row for row, agent in enumerate(ids) if agent in acted or not is_last}
        is_cut = ~(step.acting | step.terminated)
        return (
            {agent: self._flat(step.observations[row]) for agent, row in rows.items()},
            {agent: float(step.rewards[row]) for agent, row in rows.items()},
            {agent: bool(step.terminated[row]) for agent, row in rows.items()} | {"__all__": False},
            {agent: bool(is_cut[row]) for agent, row in rows.items()} | {"__all__": is_last},
            {},
        )

    def close(self) -> None:
        """Stop the simulation, unless it belongs to an evaluation."""
        if self._env and not self._source.episode:
            self._env.close()

    def _start_simulation(self) -> Step:
        """Reset the scenario's environment on the next traffic seed, building it if needed."""
        source = self._source
        if source.episode:
            self._env, seed = source.episode
            return self._env.reset(seed)
        if self._env is None:
            self._env = (source.problem or load_problem(source.config)).make_env(self._index)
        return self._env.reset(next(self._seeds))

    def _until_an_agent_acts(self, step: Step) -> Step:
        """Simulate on from `step`, and return the first step with an acting agent, or the last."""
        assert self._env is not None
        while not (step.truncated or step.acting.any()):
            step = self._env.step(np.empty(0))
        return step

    def _ids(self, agents: Array) -> list[Any]:
        """Return RLlib's ids for these agents of the scenario's environment."""
        lights = getattr(self._env, "lights", None)
        return [lights[agent].id if lights else agent for agent in agents.tolist()]

    def _flat(self, observation: Array) -> Array:
        """Flatten an observation, and add rows of zeros for any phases that this network lacks."""
        flat = np.zeros(self._observation_space.shape, np.float32)
        flat[: observation.size] = observation.ravel()
        return flat


def on_scenario(config: AlgorithmConfig, source: ScenarioSource) -> AlgorithmConfig:
    """Change a config without an environment in place so that it trains on `source`, and return it.

    All agents share one policy, unless the config has a `policy_mapping_fn`. It then gets each
    policy that the function names, unless it lists its policies itself.
    """
    is_dqn = isinstance(config, DQNConfig) and not isinstance(config, SACConfig)
    if is_dqn and not isinstance(source.spaces.action, Discrete):
        raise BadInput("DQN needs discrete actions, and this scenario has none. Use SAC or PPO.")
    # RLlib's check would start a simulation only to take one step, which ignores the mask.
    config.environment(ScenarioEnv, env_config={SOURCE: source}, disable_env_checking=True)
    if not config.is_multi_agent:
        if config.policy_mapping_fn is AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN:
            config.multi_agent(policy_mapping_fn=_shared_policy)
        context = {} if config.enable_rl_module_and_learner else {"worker": None}
        policies = {config.policy_mapping_fn(agent, None, **context) for agent in source.agents}
        config.multi_agent(policies=policies)
    if getattr(config, "replay_buffer_config", {}).get("type") in SINGLE_AGENT_BUFFERS:
        own = force_list(config.callbacks_on_algorithm_init)
        config.callbacks(on_algorithm_init=[use_buffer_per_policy, *own])
    if source.spaces.mask and can_mask(config):
        if not internals.module_specs(config):
            config.rl_module(rl_module_spec=RLModuleSpec())
        default = config.get_default_rl_module_spec().module_class
        for spec in internals.module_specs(config):
            bases = (_ActionMasking, spec.module_class or default)
            spec.module_class = type(bases[1].__name__, bases, {"mask": list(source.spaces.mask)})
    return config


def can_mask(config: AlgorithmConfig) -> bool:
    """Return whether the config's modules get the observations, and so the mask, unchanged."""
    return config.enable_rl_module_and_learner and not internals.transforms_observations(config)


def with_source(config: AlgorithmConfig, **changes: Any) -> AlgorithmConfig:
    """Return a copy of a config with these fields of its `ScenarioSource`, if any, changed."""
    config = config.copy(copy_frozen=False)
    if config.env is ScenarioEnv:
        config.env_config[SOURCE] = dataclasses.replace(config.env_config[SOURCE], **changes)
    return config


class _ActionMasking:
    """This base class makes an `RLModule` give forbidden actions the lowest score."""

    mask: list[int]
    """For each action, the index in an observation where a 0 forbids it."""

    def _masked(self, method: str, batch: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the outputs of the module's own `method`, with the mask applied to its scores."""
        outputs = getattr(super(), method)(batch, **kwargs)
        allowed = batch[Columns.OBS][..., self.mask] != 0
        forbidden = ~allowed & allowed.any(-1, keepdim=True)  # A row of padding allows nothing.
        scores = _FORBIDDEN.keys() & outputs.keys()
        scores = {key for key in scores if outputs[key].shape == forbidden.shape}
        return outputs | {k: outputs[k].masked_fill(forbidden, _FORBIDDEN[k]) for k in scores}

    def forward_inference(self, batch: Any, **kwargs: Any) -> dict[str, Any]:
        return self._masked("forward_inference", batch, **kwargs)

    def forward_exploration(self, batch: Any, **kwargs: Any) -> dict[str, Any]:
        return self._masked("forward_exploration", batch, **kwargs)

    def forward_train(self, batch: Any, **kwargs: Any) -> dict[str, Any]:
        return self._masked("forward_train", batch, **kwargs)

    def forward_target(self, batch: Any) -> dict[str, Any]:
        return self._masked("forward_target", batch)

    def compute_q_values(self, batch: Any, **kwargs: Any) -> Any:
        return self._masked("compute_q_values", batch, **kwargs)


def _shared_policy(*_: Any, **__: Any) -> str:
    return SHARED_POLICY
