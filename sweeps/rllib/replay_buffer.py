"""This module lets DQN and SAC keep their usual replay buffer on a scenario with several agents.

RLlib's default buffers take the episodes of one agent only, and its multi-agent buffers fail on
agents that enter and leave during an episode, as cars do.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.from_config import from_config
from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer, ReplayBuffer

SINGLE_AGENT_BUFFERS = ("EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer")
"""These are the values of `replay_buffer_config["type"]` that need a `BufferPerPolicy`."""


class BufferPerPolicy(PrioritizedEpisodeReplayBuffer):
    """A BufferPerPolicy keeps one of RLlib's single-agent replay buffers for each policy.

    Each is built from `settings`, a `replay_buffer_config`. RLlib updates priorities only in
    subclasses of its prioritised buffer, so this is one.
    """

    def __init__(self, settings: dict[str, Any], seed: int | None) -> None:
        super().__init__(capacity=1)
        self._settings, self._random = settings, np.random.default_rng(seed)
        self._buffers: dict[str, Any] = {}

    def add(self, episodes: Sequence[MultiAgentEpisode], weight: float | None = None) -> None:
        """Add each agent's steps to the buffer of its policy."""
        for episode in episodes:
            for steps in filter(len, episode.agent_episodes.values()):
                if steps.module_id not in self._buffers:
                    self._buffers[steps.module_id] = from_config(ReplayBuffer, self._settings)
                    self._buffers[steps.module_id].rng = self._random
                self._buffers[steps.module_id].add(steps)

    def sample(self, *args: Any, **kwargs: Any) -> list[SingleAgentEpisode]:
        """Return a batch from each policy's buffer, with each step marked with its policy."""
        sampled = []
        for policy, buffer in self._buffers.items():
            for step in buffer.sample(*args, **kwargs):
                # As one agent's, the steps keep their order, by which their priorities are set.
                step.multi_agent_episode_id = step.agent_id = step.module_id = policy
                sampled.append(step)
        return sampled

    def update_priorities(self, priorities: Any, module_id: str | None = None) -> None:
        """Set the priorities of the steps that a policy's buffer returned last."""
        if isinstance(buffer := self._buffers[str(module_id)], PrioritizedEpisodeReplayBuffer):
            buffer.update_priorities(priorities)


def use_buffer_per_policy(*, algorithm: Algorithm, **_: Any) -> None:
    """Give a new algorithm a `BufferPerPolicy`. This is an `on_algorithm_init` callback."""
    config = algorithm.config
    algorithm.local_replay_buffer = BufferPerPolicy(config.replay_buffer_config, config.seed)
