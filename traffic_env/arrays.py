"""This module defines the array interface of an environment, in which each agent is one row."""

from typing import Any, NamedTuple, Protocol

import gymnasium
from numpy.typing import NDArray

Array = NDArray[Any]


class Spaces(NamedTuple):
    """A Spaces holds the observation space and the action space of one agent."""

    observation: gymnasium.spaces.Box
    action: gymnasium.spaces.Space[Any]
    """A Discrete space, or a MultiDiscrete or Box with one axis."""
    mask: tuple[int, ...] = ()
    """For each discrete action, the index in the flattened observation where a 0 forbids it."""
    features: tuple[str, ...] = ()
    """The names of the columns, if an observation has one row for each action."""


class Step(NamedTuple):
    """A Step holds the agents' observations and rewards after a reset or a step.

    An agent may be absent from one step and return in a later one.
    """

    agents: Array
    """The agents' integer ids. An agent keeps its id, and an episode never reuses one."""
    observations: Array
    rewards: Array
    """The reward for each agent's last action. It is 0 for an agent that has just appeared."""
    terminated: Array
    """True for an agent that has reached a terminal state, and will get no more reward."""
    truncated: bool
    """True once the episode is over. That truncates all agents that have not terminated."""
    cut_short: Array | None = None
    """True for an agent that is truncated on its own, while the episode goes on."""

    @property
    def acting(self) -> Array:
        """Return a mask of the agents that take the next action, if the episode goes on."""
        return ~(self.terminated if self.cut_short is None else self.terminated | self.cut_short)


class ArrayEnv(Protocol):
    """An ArrayEnv is a multi-agent environment that takes and returns one row for each agent."""

    @property
    def spaces(self) -> Spaces:
        """Return the spaces that all agents share."""

    @property
    def simulation_s(self) -> float:
        """Return the wall time spent inside the simulator so far."""

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        """Begin an episode from the random `seed`, and return the agents' first observations.

        `start` is the fraction of the episode to skip before the agents take over.
        """

    def step(self, actions: Array) -> Step:
        """Apply the agents' actions, and return the observations and rewards that follow.

        `actions` has one entry for each agent that the previous `Step.acting` marks.
        """

    def close(self) -> None:
        """Stop the simulation and release its resources."""
