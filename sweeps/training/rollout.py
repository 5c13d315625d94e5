"""Experience as flat rows, and its advantages."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from traffic_env.arrays import Array


class Rollout(NamedTuple):
    """One row for each agent at each step, and one for what it saw last, where it did not act."""

    observations: Array
    agents: Array
    next_row: Array
    """The same agent's next row, or -1 where it did not act: such a row only bootstraps."""
    logits: Array
    actions: Array
    rewards: Array
    terminated: Array
    """The action ended the agent's life, so nothing follows it."""
    truncated: Array
    """The episode's time ran out after the action. The next row's value still counts."""

    @property
    def acted(self) -> Array:
        return self.next_row >= 0


def concatenate(rollouts: Sequence[Rollout]) -> Rollout:
    offsets = np.cumsum([0, *(len(rollout.agents) for rollout in rollouts)])
    shifted = [
        rollout._replace(next_row=np.where(rollout.acted, rollout.next_row + offset, -1))
        for rollout, offset in zip(rollouts, offsets, strict=False)
    ]
    return Rollout(*map(np.concatenate, zip(*shifted, strict=True)))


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
