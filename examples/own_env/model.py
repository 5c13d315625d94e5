"""An ordinary torch module: observations in, logits and values out."""

from torch import nn


class TrafficLightModel(nn.Module):
    def __init__(self, observation_space, num_outputs, width=32):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(observation_space.shape[0], width), nn.Tanh())
        self.logits = nn.Linear(width, num_outputs)
        self.value = nn.Linear(width, 1)

    def forward(self, observations):
        hidden = self.body(observations)
        return self.logits(hidden), self.value(hidden)
