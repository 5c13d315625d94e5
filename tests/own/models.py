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
