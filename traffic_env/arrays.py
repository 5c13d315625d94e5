"""The array interface: all agents at once, one row each."""

from typing import Any, NamedTuple, Protocol

import gymnasium
from numpy.typing import NDArray

Array = NDArray[Any]
Spaces = tuple[gymnasium.spaces.Box, gymnasium.spaces.Space[Any]]
"""One agent's observations and actions."""


class Step(NamedTuple):
    """What the agents see after a reset or a step."""

    agents: Array
    """Ascending integer ids. An agent keeps its id, and an episode never reuses one."""
    observations: Array
    rewards: Array
    """Earned by each agent's last action; 0 for an agent that has just appeared."""
    terminated: Array
    """True for an agent that has left. It takes no further action."""
    truncated: bool
    """The episode's time is up for every agent."""

    @property
    def over(self) -> bool:
        return self.truncated or (len(self.agents) > 0 and bool(self.terminated.all()))


class ArrayEnv(Protocol):
    """An environment whose spaces describe one agent."""

    observation_space: gymnasium.spaces.Box
    action_space: gymnasium.spaces.Space[Any]

    @property
    def simulation_s(self) -> float:
        """Wall time spent inside the simulator so far."""

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        """Begin an episode, skipping the fraction `start` of it."""

    def step(self, actions: Array) -> Step:
        """Take one action for each agent that has not terminated."""

    def close(self) -> None: ...
