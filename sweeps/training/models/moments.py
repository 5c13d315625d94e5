"""Running statistics, for `ppo.normalize_observations` and `ppo.normalize_rewards`."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from sweeps.training.normalizing import LEAST_VARIANCE, MOST_DEVIATIONS

AddUp = Callable[[Sequence[float]], list[float]]
"""Sums each value over all learners."""


class Moments(nn.Module):
    """The mean and the variance of all that has been added. Calling it standardises."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.count: Tensor
        self.mean: Tensor
        self.variance: Tensor
        self.register_buffer("count", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(*shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(*shape, dtype=torch.float64))

    def add(self, rows: Tensor, add_up: AddUp) -> None:
        """Every learner ends with the same statistics, which are of all their rows."""
        offsets = rows.double() - self.mean
        own = torch.stack([offsets.sum(0), offsets.square().sum(0)])
        count, *sums = add_up([len(rows), *own.flatten().tolist()])
        if not count:
            return
        total, squares = own.new_tensor(sums).view_as(own)
        squares = squares + self.count * self.variance
        self.count += count
        shift = total / self.count
        self.mean += shift
        self.variance.copy_((squares / self.count - shift.square()).clamp(min=0))

    def root_mean_square(self) -> float:
        return (self.variance + self.mean.square() + LEAST_VARIANCE).sqrt().item()

    def forward(self, rows: Tensor) -> Tensor:
        deviation = (self.variance + LEAST_VARIANCE).sqrt().float()
        return ((rows - self.mean.float()) / deviation).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)
