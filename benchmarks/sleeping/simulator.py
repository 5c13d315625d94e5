"""This module has the environment of `BENCH=cluster`, which sleeps in place of simulating."""

import gymnasium
import numpy as np
from clock import Clock


class Simulator(gymnasium.Env):
    """This environment sleeps at each reset and step.

    With `uneven`, a step's time is log-normal, with that sigma and the same mean.
    """

    observation_space = gymnasium.spaces.Box(-1.0, 1.0, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, config):
        self.config, self.clock = config, Clock(config["clock"], config["cpus"])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock.work("simulation", self.config["reset_s"])
        self.left = self.config["episode_steps"]
        return self._show(), {}

    def step(self, action):
        sigma = self.config["uneven"]
        factor = self.np_random.lognormal(-(sigma**2) / 2, sigma)
        self.clock.work("simulation", factor * self.config["step_s"])
        reward = float(action == (self.shown[0] > 0))
        self.left -= 1
        return self._show(), reward, False, not self.left, {}

    def _show(self):
        self.shown = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.shown
