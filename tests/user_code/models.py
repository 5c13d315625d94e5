"""Models as users write them."""

import torch
from torch import nn


class OnlyAnActor(nn.Module):
    def __init__(self, observation_space, outputs, width=16):
        super().__init__()
        inputs = observation_space.low.size
        self.layers = nn.Sequential(
            *(nn.Flatten(), nn.Linear(inputs, width), nn.BatchNorm1d(width)),
            *(nn.Tanh(), nn.Linear(width, outputs)),
        )
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, observations):
        return self.layers(observations)


class Versioned(nn.Module):
    """Counts its gradient steps, and notes that count in `log` each time that it acts."""

    def __init__(self, log):
        super().__init__()
        self.layer, self.log = nn.Linear(2, 3), log
        self.register_buffer("version", torch.zeros(()))

    def forward(self, observations):
        if self.training and torch.is_grad_enabled():
            self.version += 1
        elif len(observations) == 1:
            with open(self.log, "a") as file:
                print(int(self.version), file=file)
        outputs = self.layer(observations)
        return outputs[:, :2], outputs[:, 2]
