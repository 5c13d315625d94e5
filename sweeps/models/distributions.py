"""This module turns a model's logits into actions, with RLlib's conventions and in plain NumPy.

It also stores the spaces among a model's weights, so that the weights alone are enough to act.
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from sweeps.storage.checkpoints import SPACES
from traffic_env.arrays import Array, Spaces

MASKED = -1e9
"""The logit of a forbidden action. It is finite, so that entropy and KL divergence are too."""
TIE = 1e-5
"""Each action gets this lead over the next, so that rounding never decides between equal ones."""


class Categorical:
    """A Categorical chooses one of several discrete actions, from one logit for each.

    It is also the base class of the other action distributions.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        """The number of logits that the model must output."""

    def mode(self, logits: Array) -> Array:
        """Return the most likely action for each row of logits. The first action wins a tie."""
        return (logits - TIE * np.arange(logits.shape[-1], dtype=np.float32)).argmax(-1)

    def sample(self, logits: Array, random: np.random.Generator) -> Array:
        """Draw a random action for each row of logits."""
        return (logits + random.gumbel(size=logits.shape)).argmax(-1)

    def for_env(self, actions: Array) -> Array:
        """Return the actions in the form that the environment takes."""
        return actions

    def spread(self, logits: Array) -> float:
        """Return the mean probability of drawing an action other than the most likely one.

        This measures exploration, and is 0 for a policy that is certain.
        """
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return float(np.mean(1 - 1 / odds.sum(-1)))


class MultiCategorical(Categorical):
    """A MultiCategorical makes several discrete choices, whose logits lie one after another."""

    def __init__(self, counts: Array) -> None:
        super().__init__(int(counts.sum()))
        self.counts, self._starts = counts, np.cumsum(counts)[:-1]

    def mode(self, logits: Array) -> Array:
        """Return the most likely option of each choice."""
        return np.stack([part.argmax(-1) for part in np.split(logits, self._starts, -1)], -1)

    def sample(self, logits: Array, random: np.random.Generator) -> Array:
        """Draw a random option for each choice."""
        return self.mode(logits + random.gumbel(size=logits.shape))

    def spread(self, logits: Array) -> float:
        """Return how many of the choices are expected to differ from their most likely option.

        This measures exploration, and is a mean over the rows of logits.
        """
        return sum(Categorical.spread(self, part) for part in np.split(logits, self._starts, -1))


class DiagGaussian(Categorical):
    """A DiagGaussian draws continuous actions from independent normal distributions.

    The logits are the means, followed by the log standard deviations. The actions -1 and 1 stand
    for the ends of a bounded range.
    """

    def __init__(self, low: Array, high: Array) -> None:
        super().__init__(2 * len(low))
        bounded = np.isfinite(low) & np.isfinite(high)
        lower, upper = np.where(bounded, low, -1) / 2, np.where(bounded, high, 1) / 2
        self.scale = (upper + lower, upper - lower, low, high)

    def mode(self, logits: Array) -> Array:
        """Return the means, which are the most likely actions."""
        return logits[..., : self.width // 2]

    def sample(self, logits: Array, random: np.random.Generator) -> Array:
        """Draw a random action for each row of logits."""
        means, log_stds = self.mode(logits), logits[..., self.width // 2 :]
        return means + np.exp(log_stds) * random.standard_normal(means.shape, np.float32)

    def for_env(self, actions: Array) -> Array:
        """Scale the actions from [-1, 1] to the action space's bounds, and clip them to these."""
        middle, half_range, low, high = self.scale
        return np.minimum(np.maximum(middle + half_range * actions, low), high)

    def spread(self, logits: Array) -> float:
        """Return the mean standard deviation of the actions."""
        return float(np.exp(logits[..., self.width // 2 :]).mean())


def distribution_for(space: Space[Any]) -> Categorical:
    """Return the action distribution for a Box, MultiDiscrete or Discrete action space."""
    if isinstance(space, Box):
        return DiagGaussian(space.low, space.high)
    if isinstance(space, MultiDiscrete):
        return MultiCategorical(space.nvec)
    assert isinstance(space, Discrete)
    return Categorical(int(space.n))


def spaces_as_arrays(spaces: Spaces) -> dict[str, Array]:
    """Return the observation and action spaces as named arrays, to store among model weights."""
    observation, action = spaces.observation, spaces.action
    arrays = {"observation_low": observation.low, "observation_high": observation.high}
    arrays["mask"] = np.array(spaces.mask, np.int64)
    if isinstance(action, Box):
        arrays |= {"action_low": action.low, "action_high": action.high}
    elif isinstance(action, MultiDiscrete):
        arrays["action_counts"] = action.nvec
    else:
        arrays["action_count"] = np.array([distribution_for(action).width])
    return {SPACES + name: array for name, array in arrays.items()}
