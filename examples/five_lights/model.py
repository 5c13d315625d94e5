"""An ordinary torch module: observations in, logits and values out."""

from torch import nn


def layers(inputs, width, outputs):
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.Tanh(),
        nn.Linear(width, width),
        nn.Tanh(),
        nn.Linear(width, outputs),
    )


class TrafficLightModel(nn.Module):
    def __init__(self, observation_space, num_outputs, width=128):
        super().__init__()
        self.actor = layers(observation_space.shape[0], width, num_outputs)
        self.critic = layers(observation_space.shape[0], width, 1)

    def forward(self, observations):
        return self.actor(observations), self.critic(observations)
