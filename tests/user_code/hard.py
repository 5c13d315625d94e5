"""Environments that plain PPO with a plain model fails on."""

import time

import gymnasium
import numpy as np
from envs import Copy
from gymnasium import spaces


def raw(config):
    """`Copy`, with observations of 5,000 ± 300 and rewards in the thousands."""
    space = spaces.Box(0.0, 10_000.0, (2,))
    env = gymnasium.wrappers.TransformObservation(Copy(config), lambda x: 5000 + 300 * x, space)
    return gymnasium.wrappers.TransformReward(env, lambda reward: 3000 * reward - 5000)


def wrapped(config):
    """As CleanRL wraps its rewards."""
    return gymnasium.wrappers.ClipReward(gymnasium.wrappers.NormalizeReward(raw(config)), -1, 1)


def normalized(config):
    env = gymnasium.wrappers.NormalizeObservation(raw(config))
    env.update_running_mean = not config.get("frozen")
    return gymnasium.wrappers.ClipReward(env, -1, 1)


class Holder(gymnasium.Env):
    """Holds a normalised environment, without being a wrapper."""

    def __init__(self, config):
        self.parts = {"inner": normalized(config)}
        for name in ("observation_space", "action_space", "reset", "step"):
            setattr(self, name, getattr(self.parts["inner"], name))


class TwiceAStep(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


def skipping(config):
    """Pays 1 at each of 20 steps, of which an action takes two."""
    env = gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1", 20), lambda _: 1.0)
    return TwiceAStep(gymnasium.wrappers.NormalizeReward(env))


class Recall(gymnasium.Env):
    """Shows a sign once, and pays 1 for naming it at the fifth step."""

    observation_space = spaces.Box(-1.0, 1.0, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, pause_s=0):
        self.pause_s = pause_s

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.sign - 1, 0]), {}

    def step(self, action):
        if self.pause_s:
            time.sleep(self.pause_s)
        self.time += 1
        is_over = self.time == 5
        reward = float(is_over and action == self.sign)
        info = {"named": reward} if is_over else {}
        return np.float32([0, self.time == 4]), reward, is_over, False, info
