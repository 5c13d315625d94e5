"""What a recurrent policy remembers of each agent's episode."""

from collections.abc import Collection, Hashable

import numpy as np

from traffic_env.arrays import Array


class Memory:
    """An agent's state is zeros until it first acts. Without recurrence, it has the size 0."""

    def __init__(self) -> None:
        self._states: dict[Hashable, Array] = {}

    def recall(self, agents: Collection[Hashable], size: int) -> Array:
        states = np.zeros((len(agents), size), np.float32)
        for row, agent in enumerate(agents if size else ()):
            states[row] = self._states.get(agent, 0.0)
        return states

    def keep(self, agents: Collection[Hashable], states: Array) -> None:
        if states.size:
            self._states.update(zip(agents, states, strict=True))

    def forget(self) -> None:
        self._states.clear()
