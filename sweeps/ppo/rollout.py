"""This module stores sampled steps as flat rows, and computes their advantages."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from traffic_env.arrays import Array, Step


class Rollout(NamedTuple):
    """A Rollout holds sampled experience as arrays, with one row for each agent at each step.

    An agent's last row holds the last observation that it saw, and no action.
    """

    observations: Array
    agents: Array
    next_row: Array
    """The index of the same agent's next row, or -1 in a row without an action.

    A row without an action serves only to bootstrap the value of the row before it.
    """
    logits: Array
    actions: Array
    states: Array
    """The recurrent state of the policy before it chose the action."""
    rewards: Array
    terminated: Array
    """True if the action led the agent to a terminal state, so that no value follows it."""
    truncated: Array
    """True if the agent's episode was cut off after the action. The next row's value counts."""

    @property
    def acted(self) -> Array:
        """Return a mask of the rows in which an agent acted."""
        return self.next_row >= 0


class RolloutBuffer:
    """A RolloutBuffer collects a runner's steps, and joins them into a `Rollout` when closed."""

    def __init__(self, first: Step) -> None:
        self._steps = [first]
        self._episodes = [0]
        self._logits: list[Array] = []
        self._actions: list[Array] = []
        self._states: list[Array] = []

    def begin_episode(self, first: Step) -> None:
        """Begin a new episode in this rollout, with the step from the environment's reset."""
        self._steps.append(first)
        self._episodes.append(self._episodes[-1] + 1)

    def add(self, logits: Array, actions: Array, states: Array, next_step: Step) -> None:
        """Record the agents' actions at the latest step, and `next_step`, which resulted from them.

        `logits` and `states` are the policy's outputs and the recurrent states that go with the
        actions.
        """
        self._logits.append(logits)
        self._actions.append(actions)
        self._states.append(states)
        self._steps.append(next_step)
        self._episodes.append(self._episodes[-1])

    def close(self) -> tuple[Rollout, "RolloutBuffer"]:
        """Return the steps as a rollout, and a new buffer that continues from the latest step.

        If an agent has not been seen since its last action, that action's reward is still to come.
        The action is then carried over into the new buffer.
        """
        steps = self._steps
        agents, observations, rewards, terminated = (
            np.concatenate(column) for column in list(zip(*steps, strict=True))[:4]
        )
        step = np.repeat(np.arange(len(steps)), [len(each.agents) for each in steps])
        acting = np.concatenate([each.acting for each in steps])
        over = np.array([each.truncated for each in steps])[step]
        chose = acting & ~over & (step < len(steps) - 1)
        # A trajectory is one agent's rows in one episode. Sorted by trajectory, each row is
        # followed by the same agent's next row, if there is one.
        episode = np.array(self._episodes)[step]
        trajectory = episode * (agents.max(initial=0) + 1) + agents
        order = np.argsort(trajectory, kind="stable")
        next_row = np.full(len(agents), -1)
        next_row[order[:-1]] = np.where(np.diff(trajectory[order]) == 0, order[1:], -1)
        acted = chose & (next_row >= 0)

        def scatter(parts: list[Array]) -> Array:
            """Return the parts' values in the rows where an agent chose, and zeros elsewhere."""
            values = np.concatenate(parts)
            full = np.zeros((len(acted), *values.shape[1:]), values.dtype)
            full[chose] = values
            return full

        rollout = Rollout(
            observations=observations,
            agents=agents,
            next_row=np.where(acted, next_row, -1),
            logits=scatter(self._logits),
            actions=scatter(self._actions),
            states=scatter(self._states),
            rewards=rewards[next_row] * acted,
            terminated=terminated[next_row] & acted,
            truncated=((over | ~acting) & ~terminated)[next_row] & acted,
        )
        waiting = chose & ~acted & (episode == self._episodes[-1])
        if steps[-1].truncated or not waiting.any():
            return rollout, RolloutBuffer(steps[-1])
        columns = (agents, observations, np.zeros_like(rewards), terminated)
        ids, last_seen, no_rewards, is_terminal = (column[waiting] for column in columns)
        next_buffer = RolloutBuffer(Step(ids, last_seen, no_rewards, is_terminal, truncated=False))
        logits, actions, states = rollout.logits, rollout.actions, rollout.states
        next_buffer.add(logits[waiting], actions[waiting], states[waiting], steps[-1])
        return rollout, next_buffer


def concatenate(rollouts: Sequence[Rollout]) -> Rollout:
    """Join several rollouts into one, shifting their `next_row` indices to match."""
    if len(rollouts) == 1:
        return rollouts[0]
    offsets = np.cumsum([0, *(len(rollout.agents) for rollout in rollouts)])
    shifted = [
        rollout._replace(next_row=np.where(rollout.acted, rollout.next_row + offset, -1))
        for rollout, offset in zip(rollouts, offsets, strict=False)
    ]
    return Rollout(*map(np.concatenate, zip(*shifted, strict=True)))


def discounted_returns(rollout: Rollout, gamma: float) -> Array:
    """Return each action's discounted return, up to the end of its episode or of the rollout."""
    return advantages(rollout, np.zeros(len(rollout.agents)), gamma, 1.0)[rollout.acted]


def advantages(rollout: Rollout, values: Array, gamma: float, lambda_: float) -> Array:
    """Return each row's generalised advantage estimate (GAE), or 0 if the row has no action.

    `values` holds the critic's value of each row. `gamma` is the discount factor, and `lambda_` is
    GAE's decay of later steps' errors.
    """
    later_row = rollout.next_row
    continues = rollout.acted & ~rollout.terminated
    total: Array = np.where(
        rollout.acted, rollout.rewards + gamma * continues * values[later_row] - values, 0.0
    )
    # Each pass doubles the number of steps that every row has summed, so log2(steps) passes do.
    discount = gamma * lambda_ * continues
    while discount.any():
        total = total + discount * total[later_row]
        discount = discount * discount[later_row]
        later_row = later_row[later_row]
    return total.astype(np.float32)
