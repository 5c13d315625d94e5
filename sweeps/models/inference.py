"""Acting with trained weights.

What a recurrent policy remembers of each agent's episode.
"""

from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from sweeps.config.schema import ModelConfig
from sweeps.errors import BadInput
from sweeps.models import numpy_models
from sweeps.models.distributions import Categorical, distribution_for, spaces_in
from sweeps.storage.checkpoints import Weights
from traffic_env.arrays import Array


class RecurrentState:
    """An agent's state is zeros until it first acts. Without recurrence, it has the size 0."""

    def __init__(self) -> None:
        self._states: dict[Hashable, Array] = {}

    def get(self, agents: Collection[Hashable], size: int) -> Array:
        states = np.zeros((len(agents), size), np.float32)
        for row, agent in enumerate(agents if size else ()):
            states[row] = self._states.get(agent, 0.0)
        return states

    def set(self, agents: Collection[Hashable], states: Array) -> None:
        if states.size:
            self._states.update(zip(agents, states, strict=True))

    def clear(self) -> None:
        self._states.clear()


class Policy:
    """`find` gives the user's model by its name. A phase scorer takes any number of phases."""

    def __init__(
        self,
        weights: Weights,
        config: ModelConfig,
        find: Callable[[str], Any] | None = None,
    ) -> None:
        self.spaces = None if weights.kind == "scorer" else spaces_in(weights)
        self.actions = distribution_for(self.spaces.action) if self.spaces else Categorical(0)
        self._memory = RecurrentState()
        self.forward_step: numpy_models.ForwardStep
        if weights.kind == "users":
            from sweeps.models.factory import torch_forward_step

            self.forward_step, self.state_size = torch_forward_step(weights, config, find)
        else:
            self.forward_step = numpy_models.BY_KIND[weights.kind](weights, config)
            self.state_size = config.memory

    def __call__(self, observations: Array, agents: Collection[Hashable] | None = None) -> Array:
        """The best action of each agent, or of the one agent whose observation this is.

        A recurrent policy remembers each of the `agents` until `reset`. By default, each row.
        """
        observations = np.asarray(observations, np.float32)
        if self.spaces and observations.shape[1:] != (shape := self.spaces.observation.shape):
            if observations.shape == shape:
                return self(observations[None], agents)[0]
            raise BadInput(
                f"This policy takes observations of shape {shape}, and was given "
                f"{observations.shape[1:]}. Run it in the environment that it was trained in: "
                "for your own, through policy.acting_in(env)."
            )
        agents = range(len(observations)) if agents is None else agents
        logits, states = self.forward_step(observations, self._memory.get(agents, self.state_size))
        self._memory.set(agents, states)
        return self.actions.for_env(self.actions.mode(logits))

    def reset(self) -> None:
        """At the start of each episode, so that a recurrent policy forgets the last one."""
        self._memory.clear()

    def logits(self, observations: Array) -> Array:
        """With nothing remembered."""
        states = np.zeros((len(observations), self.state_size), np.float32)
        return self.forward_step(observations, states)[0]


def warm_up(config: ModelConfig) -> None:
    """Import now what acting will need: for the user's model, that takes seconds."""
    if config.module:
        import sweeps.models.factory  # noqa: F401
