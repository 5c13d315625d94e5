"""This module maps the spaces of the user's agents to the arrays of one shared policy."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from traffic_env.arrays import Array, Spaces

MASK = "action_mask"
"""The key in a Dict observation whose value has a 0 for each discrete action that is forbidden."""


class UnsupportedSpace(ValueError):
    """This error means that no policy can use an environment's observation or action space.

    Its message continues a sentence that begins with the environment's name.
    """


class SpaceMapper:
    """A SpaceMapper converts each agent's observations and actions for one shared policy.

    A Box observation keeps its shape, and any other is flattened as Gymnasium does it. If the
    agents' spaces differ, a row holds the flat observation padded with zeros, then a one-hot code
    of the agent, then the mask of the actions that the agent has.
    """

    def __init__(self, by_agent: Mapping[Hashable, tuple[Any, Any]]) -> None:
        for observation, action in by_agent.values():
            _check_spaces(observation, action)
        self._by_agent = by_agent
        self._first = observation, action = next(iter(by_agent.values()))
        self._alike = all(pair == self._first for pair in by_agent.values())
        self._agent_indices = {} if self._alike else {agent: i for i, agent in enumerate(by_agent)}
        actions = [pair[1] for pair in by_agent.values()]
        uneven = any(other != action for other in actions)
        if uneven and not all(isinstance(other, spaces.Discrete) for other in actions):
            raise UnsupportedSpace(
                "has agents with different action spaces that are not all Discrete. They share "
                "one policy, so give them one action space."
            )
        shared = (
            spaces.Discrete(max(other.n for other in actions))
            if uneven
            else _flat_action_space(action)
        )
        masked = uneven or any(_has_mask(*pair) for pair in by_agent.values())
        self._mask_width = int(shared.n) if isinstance(shared, spaces.Discrete) and masked else 0
        self._width = max(spaces.flatdim(pair[0]) for pair in by_agent.values())
        is_box = isinstance(observation, spaces.Box)
        self._keeps_shape = self._alike and is_box and observation.shape
        width = self._width + len(self._agent_indices) + self._mask_width
        box = spaces.Box(-np.inf, np.inf, (width,))
        if self._keeps_shape:
            low, high = observation.low.astype(np.float32), observation.high.astype(np.float32)
            box = spaces.Box(low, high)
        self.spaces = Spaces(box, shared, tuple(range(width - self._mask_width, width)))

    def agent_spaces(self, agent: Hashable) -> tuple[Any, Any]:
        """Return the observation space and action space that the environment gives an agent."""
        return self._first if self._alike else self._by_agent[agent]

    def row(self, agent: Hashable, observation: Any) -> Array:
        """Convert an agent's observation to the float32 array that the policy takes."""
        if self._keeps_shape:
            return np.array(observation, np.float32).reshape(self.spaces.observation.shape)
        space, action = self.agent_spaces(agent)
        row = np.zeros(self.spaces.observation.shape, np.float32)
        flat = np.asarray(spaces.flatten(space, observation))
        row[: len(flat)] = flat
        if self._agent_indices:
            row[self._width + self._agent_indices[agent]] = 1
        if self._mask_width:
            allowed = observation[MASK] if _has_mask(space, action) else 1
            row[-self._mask_width :][: action.n] = allowed
        return row

    def action(self, agent: Hashable, chosen: Array) -> Any:
        """Convert the policy's action to a member of the agent's action space."""
        space = self.agent_spaces(agent)[1]
        if isinstance(space, spaces.Discrete):
            return int(chosen + space.start)
        if isinstance(space, spaces.Box):  # Its bounds may lie between two float32 values.
            return np.clip(chosen.reshape(space.shape).astype(space.dtype), space.low, space.high)
        return (chosen.reshape(space.shape) + getattr(space, "start", 0)).astype(space.dtype)


def why_outside(space: Any, value: Any, name: str = "the observation") -> str | None:
    """Return a phrase that says why a value lies outside a space, or None if it lies inside.

    The phrase calls the value `name`. Unlike `Space.contains`, this accepts float64 for float32, as
    training does.
    """
    if isinstance(space, spaces.Dict) and isinstance(value, Mapping) and set(value) == set(space):
        faults = (why_outside(space[key], value[key], f"{name}[{key!r}]") for key in space)
        return next(filter(None, faults), None)
    if isinstance(space, spaces.Tuple) and isinstance(value, tuple) and len(value) == len(space):
        faults = (why_outside(s, value[i], f"{name}[{i}]") for i, s in enumerate(space))
        return next(filter(None, faults), None)
    if not isinstance(space, spaces.Box):
        return (
            None if space.contains(value) else f"{name} is {value!r:.80}, which is not in {space}"
        )
    try:
        array = np.asarray(value, space.dtype if space.low.dtype.kind == "f" else float)
    except (TypeError, ValueError):
        return f"{name} is {value!r:.80}, but its space is {space}"
    if array.shape != space.shape:
        return f"{name} has the shape {array.shape}, but its space has {space.shape}"
    for index in map(tuple, np.argwhere(~((array >= space.low) & (array <= space.high)))):
        return (
            f"{name}{list(map(int, index))} is {array[index]:g}, but its space allows "
            f"{space.low[index]:g} to {space.high[index]:g}"
        )
    return None


def _check_spaces(observation: Any, action: Any) -> None:
    """Raise `UnsupportedSpace` unless a policy can use this observation and action space."""
    for kind, space in (("observation", observation), ("action", action)):
        if type(space).__module__.startswith("gym."):
            raise UnsupportedSpace(f"has an {kind}_space from the old Gym. Use gymnasium.spaces.")
        if not isinstance(space, spaces.Space):
            raise UnsupportedSpace(f"sets no {kind}_space. Give it one from gymnasium.spaces.")
    if not observation.is_np_flattenable:
        raise UnsupportedSpace(f"has the observation_space {observation}. Use one of a fixed size.")
    continuous = isinstance(action, spaces.Box) and np.issubdtype(action.dtype, np.floating)
    discrete = isinstance(action, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    if not (continuous or discrete):
        raise UnsupportedSpace(
            f"has the action_space {action}. Use Discrete, MultiDiscrete, MultiBinary or a Box "
            "of floats."
        )


def _has_mask(observation: Any, action: Any) -> bool:
    """Return whether an agent with these spaces has an action mask in its observation."""
    keyed = isinstance(observation, spaces.Dict) and MASK in observation.spaces
    return keyed and isinstance(action, spaces.Discrete)


def _flat_action_space(action: Any) -> spaces.Space[Any]:
    """Return an action space as the policy sees it: with one axis, and counted from 0."""
    if isinstance(action, spaces.Discrete):
        return spaces.Discrete(int(action.n))
    if isinstance(action, spaces.Box):
        low, high = action.low.astype(np.float32), action.high.astype(np.float32)
        return spaces.Box(low.ravel(), high.ravel())
    return spaces.MultiDiscrete(np.ravel(getattr(action, "nvec", np.full(action.shape, 2))))
