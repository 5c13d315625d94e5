"""The array interface: all agents at once, one row each."""

from typing import Any, NamedTuple, Protocol

import gymnasium
from numpy.typing import NDArray

Array = NDArray[Any]


class Spaces(NamedTuple):
    """What one agent sees and does."""

    observation: gymnasium.spaces.Box
    action: gymnasium.spaces.Space[Any]
    """Discrete, or a MultiDiscrete or Box with one axis."""
    mask: tuple[int, ...] = ()
    """For each discrete action, the place in the flattened observation that is 0 to forbid it."""
    features: tuple[str, ...] = ()
    """Where an observation has a row for each action, the names of its columns."""


class Step(NamedTuple):
    """What the agents see after a reset or a step. An agent may sit out a step, and return."""

    agents: Array
    """Integer ids. An agent keeps its id, and an episode never reuses one."""
    observations: Array
    rewards: Array
    """Earned by each agent's last action; 0 for an agent that has just appeared."""
    terminated: Array
    """True for an agent whose life has ended, so that it has nothing more to earn."""
    truncated: bool
    """The episode is over. Agents that have not terminated are cut short."""
    cut_short: Array | None = None
    """True for an agent whose own time is up, while the episode goes on."""

    @property
    def acting(self) -> Array:
        """Those who take an action, if the episode goes on."""
        return ~(self.terminated if self.cut_short is None else self.terminated | self.cut_short)


class ArrayEnv(Protocol):
    @property
    def spaces(self) -> Spaces: ...

    @property
    def simulation_s(self) -> float:
        """Wall time spent inside the simulator so far."""

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        """Begin an episode, with the fraction `start` of it already behind."""

    def step(self, actions: Array) -> Step:
        """Take one action for each agent that is `acting`."""

    def close(self) -> None: ...
