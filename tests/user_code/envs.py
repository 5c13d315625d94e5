"""Environments as users write them. Tests copy this folder, and name them as `envs:Class`."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from helper import STEPS
from pettingzoo import ParallelEnv


class Copy(gymnasium.Env):
    """Pays 1 a step for repeating what it shows. Its first runner may be slower than the others."""

    observation_space = spaces.Box(-1.0, 1.0, (2,))
    episodes = 0

    def __init__(self, config):
        self.config = config
        self.action_space = {
            "discrete": spaces.Discrete(2, start=5),
            "multi": spaces.MultiDiscrete([2, 3]),
            "binary": spaces.MultiBinary(2),
            "box": spaces.Box(9.0, 11.0, (2, 1)),
        }[config.get("actions", "discrete")]
        self.pause_s = config.get("pause_s", 0)
        if config.worker_index == 1:
            self.pause_s *= config.get("slowdown", 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        Copy.episodes += 1
        self.left = STEPS
        return self._show(), {}

    def step(self, action):
        assert action in self.action_space
        if self.config.get("fragile"):
            raise RuntimeError("it broke")
        if self.pause_s and not os.path.exists(self.config.get("hurry", "")):
            time.sleep(self.pause_s)
        if isinstance(self.action_space, spaces.Box):
            reward = 1 - np.abs(action.ravel() - 10 - self.shown / 2).mean()
        else:
            chosen = np.ravel(action - getattr(self.action_space, "start", 0))
            reward = np.mean(chosen == (self.shown > 0)[: len(chosen)])
        self.left -= 1
        info = {"miss rate": 1 - reward, "episodes": Copy.episodes}
        if self.config.get("nests"):
            info["rewards"] = {"hit": reward, "by lane": {"left": 2.0}}
        return self._show(), reward, False, not self.left, info

    def _show(self):
        self.shown = self.np_random.choice([-1.0, 1.0], 2)
        return self.shown


class Unlike(ParallelEnv):
    """Two agents with different spaces. Each earns 1 a step for the action that it is shown."""

    metadata = {"name": "unlike"}  # noqa: RUF012
    possible_agents = ("small", "large")

    def __init__(self, *, large):
        self.sizes = {"small": 2, "large": large}

    def observation_space(self, agent):
        return spaces.Discrete(self.sizes[agent])

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self._show(), {}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(action in self.action_space(agent) for agent, action in actions.items())
        self.time += 1
        rewards = {agent: actions[agent] == self.shown[agent] for agent in self.agents}
        cut = {
            agent: self.time == {"small": STEPS // 2, "large": STEPS}[agent] for agent in rewards
        }
        shown, self.agents = self._show(), [agent for agent in cut if not cut[agent]]
        return shown, rewards, dict.fromkeys(cut, False), cut, {}

    def _show(self):
        self.shown = {agent: np.random.randint(self.sizes[agent]) for agent in self.agents}
        return self.shown


class Masked(gymnasium.Env):
    """Pays the action's number, but the best one is always forbidden."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3), seen=spaces.Discrete(1))
    action_space = spaces.Discrete(3)
    shown = {"action_mask": np.array([1, 1, 0], np.int8), "seen": 0}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        return self.shown, {}

    def step(self, action):
        assert action != 2
        return self.shown, action, False, False, {}


class Clock(gymnasium.Env):
    """Shows how far its episode of `steps` has come."""

    observation_space = spaces.Box(0.0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, steps):
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.full(1, self.time, np.float32), 0.0, False, self.time == self.steps, {}
