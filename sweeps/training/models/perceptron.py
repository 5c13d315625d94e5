"""The model for any spaces: an actor and a critic, each fully connected."""

import torch
from torch import Tensor, nn

from sweeps.config.schema import ModelConfig
from sweeps.models.builtin import BoundModel, perceptron
from traffic_env.arrays import Spaces


class Perceptron(BoundModel):
    kind = "perceptron"

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__(spaces)
        self.actor = perceptron(spaces, self.width - self.means, config)
        self.critic = perceptron(spaces, 1, config)
        if self.means:
            self.log_std = nn.Parameter(torch.zeros(self.means))
        with torch.no_grad():  # A new policy prefers no action.
            for parameter in self.actor[-1].parameters():
                parameter.mul_(0.01)

    def forward(self, observations: Tensor) -> Tensor:
        return self.completed(self.actor(self.inputs(observations).flatten(1)), observations)

    def values(self, observations: Tensor) -> Tensor:
        return self.critic(self.inputs(observations).flatten(1)).squeeze(-1)
