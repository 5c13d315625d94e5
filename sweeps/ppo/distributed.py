"""This module lets the learners of one trial exchange values through `torch.distributed`."""

import math
from collections.abc import Sequence

import torch
import torch.distributed

from sweeps.training.rendezvous import Rendezvous

# Both values are from decentralised PPO, or DD-PPO (Wijmans et al., 2020).
PREEMPTION_THRESHOLD = 0.6
"""Once this fraction of the learners have their whole rollout, the others stop sampling."""
MIN_ROLLOUT_FRACTION = 0.25
"""A learner samples at least this fraction of its rollout before it can be preempted."""


class ProcessGroup(Rendezvous):
    """A ProcessGroup connects one learner to the other learners that train the same policy.

    Until `init_process_group` is called, the group has one member and exchanges nothing. Every
    learner must make the same calls in the same order.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._rounds = 0

    def all_reduce(self, values: Sequence[float]) -> list[float]:
        """Return the sum of each value over all learners."""
        if self.count == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self._device)
        torch.distributed.all_reduce(tensor)
        return tensor.tolist()

    def all_reduce_mean(self, tensors: Sequence[torch.Tensor], weight: float) -> None:
        """Replace each tensor in place with its weighted mean over all learners, in one exchange.

        `weight` is this learner's weight in the mean. The learners' values of it must add up to 1.
        """
        if self.count > 1 and tensors:
            flat = torch.cat([tensor.reshape(-1) for tensor in tensors]).mul_(weight)
            torch.distributed.all_reduce(flat)
            _copy_back(flat, tensors)

    def broadcast(self, tensors: Sequence[torch.Tensor]) -> None:
        """Overwrite each tensor in place with the values of the learner of rank 0."""
        if self.count > 1 and tensors:
            flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
            torch.distributed.broadcast(flat, 0)
            _copy_back(flat, tensors)

    def most_have_sampled(self) -> bool:
        """Return whether so many learners have their part of a batch that the rest should stop.

        That takes the fraction `PREEMPTION_THRESHOLD` of them. The call does not block.
        """
        done = self._store.add("done", 0) - self._rounds * self.count
        return done >= math.ceil(PREEMPTION_THRESHOLD * self.count)

    def end_round(self, steps: int) -> int:
        """Wait until all learners have stopped sampling a batch, and return their total of steps.

        `steps` is the number of environment steps that this learner sampled.
        """
        if self.count > 1:
            self._store.add("done", 1)
            self._rounds += 1
        return round(self.all_reduce([steps])[0])


def _copy_back(flat: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
    """Copy consecutive parts of `flat` into the tensors from which it was concatenated."""
    for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(part.view_as(tensor))
