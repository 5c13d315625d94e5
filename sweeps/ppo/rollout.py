"""Experience as flat rows, and its advantages."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from traffic_env.arrays import Array, Step


class Rollout(NamedTuple):
    """One row for each agent at each step, and one for what it saw last, where it did not act."""

    observations: Array
    agents: Array
    next_row: Array
    """The same agent's next row, or -1 where it did not act: such a row only bootstraps."""
    logits: Array
    actions: Array
    states: Array
    """What a recurrent policy remembered before it chose the action."""
    rewards: Array
    terminated: Array
    """The action ended the agent's life, so nothing follows it."""
    truncated: Array
    """The episode's time ran out after the action. The next row's value still counts."""

    @property
    def acted(self) -> Array:
        return self.next_row >= 0


class RolloutBuffer:
    """Collects steps, and joins them into a rollout only at the end."""

    def __init__(self, first: Step) -> None:
        self._steps = [first]
        self._episodes = [0]
        self._logits: list[Array] = []
        self._actions: list[Array] = []
        self._states: list[Array] = []

    def begin_episode(self, first: Step) -> None:
        self._steps.append(first)
        self._episodes.append(self._episodes[-1] + 1)

    def add(self, logits: Array, actions: Array, states: Array, outcome: Step) -> None:
        """What the agents did at the last step, and what came of it."""
        self._logits.append(logits)
        self._actions.append(actions)
        self._states.append(states)
        self._steps.append(outcome)
        self._episodes.append(self._episodes[-1])

    def close(self) -> tuple[Rollout, "RolloutBuffer"]:
        """The rollout, and the recording that goes on from it.

        An action whose agent has not been seen since moves on to that one, to meet its reward.
        """
        steps = self._steps
        agents, observations, rewards, terminated = (
            np.concatenate(column) for column in list(zip(*steps, strict=True))[:4]
        )
        step = np.repeat(np.arange(len(steps)), [len(each.agents) for each in steps])
        acting = np.concatenate([each.acting for each in steps])
        over = np.array([each.truncated for each in steps])[step]
        chose = acting & ~over & (step < len(steps) - 1)
        # Sorted by life, each row is followed by the same agent's next one, if there is any.
        episode = np.array(self._episodes)[step]
        life = episode * (agents.max(initial=0) + 1) + agents
        order = np.argsort(life, kind="stable")
        next_row = np.full(len(agents), -1)
        next_row[order[:-1]] = np.where(np.diff(life[order]) == 0, order[1:], -1)
        acted = chose & (next_row >= 0)

        def spread(parts: list[Array]) -> Array:
            values = np.concatenate(parts)
            full = np.zeros((len(acted), *values.shape[1:]), values.dtype)
            full[chose] = values
            return full

        rollout = Rollout(
            observations=observations,
            agents=agents,
            next_row=np.where(acted, next_row, -1),
            logits=spread(self._logits),
            actions=spread(self._actions),
            states=spread(self._states),
            rewards=rewards[next_row] * acted,
            terminated=terminated[next_row] & acted,
            truncated=((over | ~acting) & ~terminated)[next_row] & acted,
        )
        waiting = chose & ~acted & (episode == self._episodes[-1])
        if steps[-1].truncated or not waiting.any():
            return rollout, RolloutBuffer(steps[-1])
        columns = (agents, observations, np.zeros_like(rewards), terminated)
        ids, seen, earned, ended = (column[waiting] for column in columns)
        following = RolloutBuffer(Step(ids, seen, earned, ended, truncated=False))
        logits, actions, states = rollout.logits, rollout.actions, rollout.states
        following.add(logits[waiting], actions[waiting], states[waiting], steps[-1])
        return rollout, following


def concatenate(rollouts: Sequence[Rollout]) -> Rollout:
    if len(rollouts) == 1:
        return rollouts[0]
    offsets = np.cumsum([0, *(len(rollout.agents) for rollout in rollouts)])
    shifted = [
        rollout._replace(next_row=np.where(rollout.acted, rollout.next_row + offset, -1))
        for rollout, offset in zip(rollouts, offsets, strict=False)
    ]
    return Rollout(*map(np.concatenate, zip(*shifted, strict=True)))


def discounted_returns(rollout: Rollout, gamma: float) -> Array:
    """From each action to the end of its life or its fragment."""
    return advantages(rollout, np.zeros(len(rollout.agents)), gamma, 1.0)[rollout.acted]


def advantages(rollout: Rollout, values: Array, gamma: float, lambda_: float) -> Array:
    """Generalised advantage estimates, 0 in the rows without an action."""
    ahead = rollout.next_row
    goes_on = rollout.acted & ~rollout.terminated
    total: Array = np.where(
        rollout.acted, rollout.rewards + gamma * goes_on * values[ahead] - values, 0.0
    )
    # Each pass doubles the number of steps that every row has summed, so there are log2(steps).
    discount = gamma * lambda_ * goes_on
    while discount.any():
        total = total + discount * total[ahead]
        discount = discount * discount[ahead]
        ahead = ahead[ahead]
    return total.astype(np.float32)
