"""An RLlib environment whose two agents take turns, and are paid a step late."""

import numpy as np
from gymnasium import spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv


class Turns(MultiAgentEnv):
    def __init__(self, config=None):
        super().__init__()
        self.agents = self.possible_agents = ["a", "b"]
        self.observation_spaces = dict.fromkeys(self.agents, spaces.Discrete(2))
        self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self._show(), {}

    def step(self, actions):
        ((agent, action),) = actions.items()
        assert agent == self.agents[self.time % 2]
        rewards = {agent: float(action == self.shown)}
        self.time += 1
        over = self.time == 10
        return {} if over else self._show(), rewards, {"__all__": over}, {}, {}

    def _show(self):
        self.shown = np.random.randint(2)
        return {self.agents[self.time % 2]: self.shown}
