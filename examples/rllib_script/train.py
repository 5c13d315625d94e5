"""This is an RLlib script with its own environment, model, callback and policy for each junction.

Run it alone with `python train.py`. docs/rllib.md shows how to sweep it.
"""

import gymnasium
import numpy as np
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.tune.registry import register_env
from torch import nn

ARRIVALS = {"market": (0.9, 0.3), "station": (0.2, 1.0)}
"""These are the mean arrivals in a step on each junction's two roads."""


class Junctions(MultiAgentEnv):
    """Each junction gives green to one of its two roads, from which up to two cars then leave."""

    def __init__(self, config):
        super().__init__()
        self.episode_steps = config["episode_steps"]
        self.agents = self.possible_agents = list(ARRIVALS)
        self.observation_spaces = dict.fromkeys(ARRIVALS, gymnasium.spaces.Box(0, np.inf, (2,)))
        self.action_spaces = dict.fromkeys(ARRIVALS, gymnasium.spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.queues = {junction: np.zeros(2) for junction in ARRIVALS}
        self.steps = self.longest_queue = 0
        return self.observations(), {}

    def step(self, actions):
        rewards = {}
        for junction, queues in self.queues.items():
            queues[actions[junction]] = max(0, queues[actions[junction]] - 2)
            rewards[junction] = -queues.sum() / 10
            queues += self.np_random.poisson(ARRIVALS[junction])
            self.longest_queue = max(self.longest_queue, queues.max())
        self.steps += 1
        truncated = {"__all__": self.steps == self.episode_steps}
        return self.observations(), rewards, {"__all__": False}, truncated, {}

    def observations(self):
        return {name: np.log1p(queues, dtype=np.float32) for name, queues in self.queues.items()}


class Network(TorchRLModule, ValueFunctionAPI):
    """This actor and critic share one hidden layer."""

    def setup(self):
        width = self.model_config["width"]
        self.hidden = nn.Sequential(nn.Linear(2, width), nn.Tanh())
        self.logits, self.value = nn.Linear(width, 2), nn.Linear(width, 1)

    def _forward(self, batch, **kwargs):
        return {Columns.ACTION_DIST_INPUTS: self.logits(self.hidden(batch[Columns.OBS]))}

    def compute_values(self, batch, embeddings=None):
        return self.value(self.hidden(batch[Columns.OBS])).squeeze(-1)


class LogLongestQueue(RLlibCallback):
    def on_episode_end(self, *, env, env_index, metrics_logger, **kwargs):
        metrics_logger.log_value("longest_queue", env.envs[env_index].unwrapped.longest_queue)


def training_config():
    """Return the config of this script, which trains on `Junctions`."""
    register_env("junctions", Junctions)
    return (
        PPOConfig()
        .environment("junctions", env_config={"episode_steps": 40})
        .env_runners(num_env_runners=2)
        .rl_module(rl_module_spec=RLModuleSpec(Network, model_config={"width": 16}))
        .multi_agent(policies=set(ARRIVALS), policy_mapping_fn=lambda junction, *_, **__: junction)
        .callbacks(LogLongestQueue)
        .training(
            lr=1e-2,
            gamma=0.8,
            train_batch_size_per_learner=400,
            num_epochs=4,
            entropy_coeff=[[0, 0.02], [4000, 0.0]],
        )
    )


def per_light():
    """Return a config without an environment, in which each traffic light has its own policy."""
    return PPOConfig().multi_agent(policy_mapping_fn=lambda light, *_, **__: light)


if __name__ == "__main__":
    algorithm = training_config().build_algo()
    for _ in range(10):
        print(algorithm.train()["env_runners"]["episode_return_mean"])
