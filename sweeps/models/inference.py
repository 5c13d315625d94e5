"""This module chooses actions with trained weights. It imports torch only for a user's model."""

from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from sweeps.config.schema import ModelConfig
from sweeps.errors import BadInput
from sweeps.models import numpy_models
from sweeps.models.distributions import Categorical, distribution_for
from sweeps.storage.checkpoints import Weights, spaces_in
from traffic_env.arrays import Array


class Policy:
    """A Policy is a controller that takes the most likely action under trained weights.

    Built-in models run in NumPy. The user's model runs in torch, and `find` returns its class by
    name. A phase scorer takes any number of phases, so its `spaces` is None.
    """

    def __init__(
        self, weights: Weights, config: ModelConfig, find: Callable[[str], Any] | None = None
    ) -> None:
        self.spaces = None if weights.kind == "scorer" else spaces_in(weights)
        self.actions = distribution_for(self.spaces.action) if self.spaces else Categorical(0)
        self._features = len(weights["direct"]) if weights.kind == "scorer" else None
        self._recurrent_state = RecurrentState()
        self.forward_step: numpy_models.ForwardStep
        if weights.kind == "users":
            from sweeps.models.factory import torch_forward_step

            self.forward_step, self.state_size = torch_forward_step(weights, config, find)
        else:
            self.forward_step = numpy_models.BY_KIND[weights.kind](weights, config)
            self.state_size = config.memory

    def __call__(self, observations: Array, agents: Collection[Hashable] | None = None) -> Array:
        """Return the most likely action of each agent.

        Args:
            observations: One observation for each agent, stacked along the first axis. Unless the
                model is a phase scorer, a single observation without that axis also works.
            agents: An id for each observation. A recurrent policy remembers each agent by its id
                until `reset` is called. By default, the ids are the row numbers.

        Returns:
            One action for each agent, or a single action for a single observation. Continuous
            actions are scaled and clipped to the bounds of the action space.

        Raises:
            BadInput: If the observations do not have the shape that the policy was trained on.
        """
        observations = np.asarray(observations, np.float32)
        if self.spaces is None:  # A phase scorer has no memory, and takes any number of phases.
            if observations.shape[-1] != self._features:
                raise BadInput(
                    f"This policy takes {self._features} features for each phase, and was given "
                    f"{observations.shape[-1]}. Use the observation that it was trained with, and "
                    "if that is your own, the same version of its code."
                )
            return self.actions.mode(self.forward_step(observations, observations)[0])
        if observations.shape[1:] != (shape := self.spaces.observation.shape):
            if observations.shape == shape:
                return self(observations[None], agents)[0]
            raise BadInput(
                f"This policy takes observations of shape {shape}, and was given "
                f"{observations.shape[1:]}. Run it in the environment that it was trained in: "
                "for your own, through policy.acting_in(env)."
            )
        agents = range(len(observations)) if agents is None else agents
        states = self._recurrent_state.get(agents, self.state_size)
        logits, next_states = self.forward_step(observations, states)
        self._recurrent_state.set(agents, next_states)
        return self.actions.for_env(self.actions.mode(logits))

    def reset(self) -> None:
        """Make a recurrent policy forget what it remembers of all agents.

        Call this at the start of each episode. It has no effect on a policy without memory.
        """
        self._recurrent_state.clear()

    def logits(self, observations: Array) -> Array:
        """Return the logits for these observations, as at the first step of an episode."""
        states = np.zeros((len(observations), self.state_size), np.float32)
        return self.forward_step(observations, states)[0]


class RecurrentState:
    """A RecurrentState holds what a recurrent policy remembers of each agent's episode.

    An agent's state is zeros until it first acts. For a policy without memory, states have size 0.
    """

    def __init__(self) -> None:
        self._states: dict[Hashable, Array] = {}

    def get(self, agents: Collection[Hashable], size: int) -> Array:
        """Return the agents' states, as one row of `size` numbers for each agent."""
        states = np.zeros((len(agents), size), np.float32)
        for row, agent in enumerate(agents if size else ()):
            states[row] = self._states.get(agent, 0.0)
        return states

    def set(self, agents: Collection[Hashable], states: Array) -> None:
        """Store one row of `states` for each agent."""
        if states.size:
            self._states.update(zip(agents, states, strict=True))

    def clear(self) -> None:
        """Forget the states of all agents."""
        self._states.clear()


def warm_up(config: ModelConfig) -> None:
    """Import torch ahead of acting if the model is the user's, since that takes seconds."""
    if config.module:
        import sweeps.models.factory  # noqa: F401
