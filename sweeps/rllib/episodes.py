"""This module plays single episodes with an RLlib runner, to score a policy or a baseline.

RLlib's own runner plays them, so that the user's connectors, policy mapping and callbacks work as
they do in training. It runs in this process and needs no Ray.
"""

import contextlib
import copy
import functools
import logging
import warnings
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from ray.rllib.utils.debug import update_global_seed_if_necessary

from sweeps.problems.user_code.env_adapters import ANY_AGENT, tap_raw_reward
from sweeps.problems.user_code.spaces import MASK
from sweeps.problems.user_code.working_dir import UserFiles
from sweeps.rllib import internals, metrics, script, state
from sweeps.rllib.placement import for_one_process
from sweeps.rllib.scenario_env import ScenarioEnv
from traffic_env.arrays import Array


class Transition(NamedTuple):
    """A Transition holds one step of an environment, as RLlib's runner took it."""

    action: Any
    outcome: tuple[Any, Any]
    """This is the observation and the reward, as the environment returned them."""
    reward: float
    """This is the sum over all agents, before any `NormalizeReward` wrapper."""
    infos: Mapping[Any, Any]


class EpisodePlayer:
    """An EpisodePlayer builds a runner for an RLlib config, and plays one episode with it.

    The policies take their most likely actions. With `is_random`, they take random ones instead.
    """

    def __init__(self, config: AlgorithmConfig, is_random: bool = False) -> None:
        torch.set_num_threads(1)
        self._is_random, config = is_random, _for_one_episode(config, is_random)
        self._is_new_stack = config.enable_rl_module_and_learner
        if self._is_new_stack:
            usual = MultiAgentEnvRunner if config.is_multi_agent else SingleAgentEnvRunner
            self.runner = (config.env_runner_cls or usual)(config=config, worker_index=0)
            self.env = self.runner.env.unwrapped.envs[0]
        else:
            self.runner = (config.env_runner_cls or RolloutWorker)(
                env_creator=internals.env_creator(config),
                default_policy_class=config.algo_class.get_default_policy_class(config),
                config=config,
            )
            self.env = self.runner.env

    def play(self, seed: int, on_step: Callable[[Transition], bool]) -> dict[str, float]:
        """Play an episode from `reset(seed=seed)`, and return the numbers that callbacks logged.

        `on_step` gets each step, and returns whether the episode may go on.
        """
        update_global_seed_if_necessary("torch", seed)
        if self._is_random:
            self._seed_action_spaces(seed)
        episode = _ObservedEpisode(self.env, seed, on_step, self._is_random)
        with episode.installed():
            while not episode.is_over:  # The old API stack ignores these arguments.
                self.runner.sample(num_episodes=1, explore=False, random_actions=self._is_random)
        if self._is_new_stack:
            return metrics.logged_by_runners(self.runner.get_metrics())
        return metrics.as_numbers(self.runner.get_metrics()[0].custom_metrics)

    def _seed_action_spaces(self, seed: int) -> None:
        """Seed the spaces from which the runner draws random actions."""
        if not self._is_new_stack:
            policies = self.runner.policy_map
            spaces = [policies[name].exploration.action_space for name in sorted(policies.keys())]
        elif isinstance(env := self.env.unwrapped, MultiAgentEnv):
            # The runner visits the agents in the order of a set, which differs between processes.
            # So agents that share a space each get a copy of it.
            spaces, own_space = [], env.get_action_space
            env.get_action_space = functools.cache(
                lambda agent: _seeded_copy(own_space(agent), seed, agent)
            )
        else:
            spaces = [self.runner.env.action_space]
        for index, space in enumerate(spaces):
            space.seed(seed + 2**31 * index)


@contextlib.contextmanager
def player(
    config: AlgorithmConfig, files: UserFiles, acting: Array | None = None, is_random: bool = False
) -> Iterator[EpisodePlayer]:
    """Provide an `EpisodePlayer` for a block that runs in the folder of the user's `files`.

    `acting` is the trained state to play with. Without it, the policies are untrained.
    """
    with script.refusing_to_start(files), files.working_dir.entered():
        with _without_warnings():
            built = EpisodePlayer(config, is_random)
        try:
            if acting is not None:
                state.load_acting_state(built.runner, acting)
            yield built
        finally:
            built.runner.stop()


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Hide warnings during a block. RLlib gives several about itself for every runner it builds."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _for_one_episode(config: AlgorithmConfig, is_random: bool) -> AlgorithmConfig:
    """Return a copy of `config` whose runner samples exactly one episode in one environment."""
    config = for_one_process(config)
    config.in_evaluation, config.evaluation_config, config.output = True, None, None
    config.seed, config.explore, config.disable_env_checking = None, is_random, True
    config.num_envs_per_env_runner, config.gym_env_vectorize_mode = 1, "sync"
    config.batch_mode, config.rollout_fragment_length = "complete_episodes", 1
    config.create_local_env_runner, config.remote_worker_envs = True, False
    config.restart_failed_sub_environments = False  # It would score another episode instead.
    if is_random and not config.enable_rl_module_and_learner:
        config.exploration_config, config.normalize_actions = {"type": "Random"}, False
    return config


class _ObservedEpisode:
    """An _ObservedEpisode makes an environment play one episode from `seed`, and reports its steps.

    With `is_random`, an action that an `action_mask` forbids is drawn again. A runner of the old
    API stack resets and steps once more after the episode. Neither call reaches the environment.
    """

    def __init__(
        self, env: Any, seed: int, on_step: Callable[[Transition], bool], is_random: bool
    ) -> None:
        self._env, self._seed, self._on_step = env, seed, on_step
        self._reset_env, self._step_env, self._raw_reward = env.reset, env.step, tap_raw_reward(env)
        self._is_multi_agent = isinstance(env.unwrapped, MultiAgentEnv)
        self._random = np.random.default_rng(seed) if is_random else None
        self._first: Any = None
        self._latest: Any = None
        self.is_over = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Replace the environment's `reset` and `step` during a block.

        It stays the same object, and gets no wrapper, since callbacks may look into it.
        """
        with mock.patch.multiple(self._env, reset=self._reset, step=self._step):
            yield

    @property
    def _is_paused(self) -> bool:
        return isinstance(self._env.unwrapped, ScenarioEnv) and self._env.unwrapped.is_paused

    def _reset(self, **_: Any) -> Any:
        if self._is_paused:
            return self._reset_env()
        if self._first is None:
            self._first = self._latest = self._reset_env(seed=self._seed)
            if self._raw_reward:
                self._raw_reward.take()
        return self._first

    def _step(self, action: Any) -> Any:
        if self.is_over:
            return self._latest
        seen = self._latest[0]
        if self._is_multi_agent:  # RLlib's order of the agents differs between processes.
            action = {agent: action[agent] for agent in seen if agent in action} | action
        if (random := self._random) and self._is_multi_agent:
            action = {agent: _allowed(a, seen.get(agent), random) for agent, a in action.items()}
        elif random:
            action = _allowed(action, seen, random)
        observation, reward, terminated, truncated, info = self._step_env(action)
        if self._is_multi_agent:
            total, infos = sum(map(_as_float, reward.values())), info
            ends = terminated.get("__all__") or truncated.get("__all__")
            self.is_over = bool(ends) and not self._is_paused
        else:
            total, infos = _as_float(reward), {ANY_AGENT: info}
            self.is_over = bool(terminated or truncated)
        total = self._raw_reward.take() if self._raw_reward else total
        if not self._on_step(Transition(action, (observation, reward), total, infos)):
            truncated = self.is_over = True
            if self._is_multi_agent:
                truncated = dict.fromkeys([*observation, "__all__"], True)
        self._latest = observation, reward, terminated, truncated, info
        return self._latest


def _seeded_copy(space: Any, seed: int, agent: Hashable) -> Any:
    """Return a copy of an action space, whose random actions follow from `seed` and the agent."""
    space = copy.deepcopy(space)
    space.seed(seed + 2**31 * zlib.crc32(str(agent).encode()))
    return space


def _as_float(reward: Any) -> float:
    return float(np.sum(reward))


def _allowed(action: Any, observation: Any, random: np.random.Generator) -> Any:
    """Return a random action, or another one if the observation's `action_mask` forbids it."""
    mask = observation.get(MASK) if isinstance(observation, Mapping) else None
    if mask is None or np.ndim(action) or mask[action] or not np.any(mask):
        return action
    return random.choice(np.flatnonzero(mask))
