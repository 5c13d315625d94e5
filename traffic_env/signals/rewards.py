"""This module defines the built-in rewards, and computes any reward for all lights.

A built-in reward is written like a user's: as a function of a `LightView`, or as a class if it
must remember something. All are negated costs, so 0 is the best.
"""

import math
import numbers

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.plugins import Plugin, Target, describe, is_plugin
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.view import LightView, LightViews

_LARGEST = float(np.finfo(np.float32).max)


def delay(light: LightView) -> float:
    """Return a reward nearly linear in the delay, but damped so that no jam swamps the gradient."""
    return -2.0 * math.log1p(light.delay_rate / 10.0)


def log_delay(light: LightView) -> float:
    """Return a reward on a log scale of delay, so quiet lights count nearly like busy ones."""
    return -0.5 * math.log1p(light.delay_rate)


def queue(light: LightView) -> float:
    """Return a reward that falls logarithmically with the number of travellers who stand still."""
    return -2.0 * math.log1p(light.standing / 10.0)


class DelayChange:
    """A DelayChange rewards a light with the fall in its delay since the previous decision.

    It is linear in the delay, so a jammed light's seconds count like any others. The discounted
    changes add up to the discounted cost itself, apart from a factor and a term that no action
    affects. Unlike the cost, the changes stay small in a jam, so a critic can learn them.
    """

    def __init__(self) -> None:
        self._cost = 0.0

    def __call__(self, light: LightView) -> float:
        earlier, self._cost = self._cost, light.delay_rate / 5.0
        return earlier - self._cost


_BUILT_IN: dict[Target, Target] = {
    "delay": delay,
    "log_delay": log_delay,
    "queue": queue,
    "delay_change": DelayChange,
}


class Rewards(Plugin):
    """Rewards computes the reward that the settings name for all lights, and checks the values."""

    def __init__(self, settings: SignalSettings) -> None:
        if is_plugin(settings.reward):
            super().__init__("reward", settings.reward, settings.reward_args)
        else:
            super().__init__("reward", _BUILT_IN[settings.reward], {})

    def __call__(self, lights: LightViews) -> Array:
        """Return each light's reward for the time since the previous decision."""
        values = self.call(lights.each)
        for light, value in zip(lights.each, values, strict=True):
            is_number = type(value) is float or isinstance(value, numbers.Real)
            if not (is_number and abs(value) <= _LARGEST):
                raise self.bad_result(f"{describe(value)} for {light}", "one finite number")
        return np.array(values, np.float32)
