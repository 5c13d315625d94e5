"""What the learner asks of a model, and the parts that the models share."""

import itertools
from typing import ClassVar

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from sweeps.config.schema import ModelConfig
from sweeps.models.distributions import MASKED, actions_of
from sweeps.store.weights import ModelKind
from sweeps.training.models.moments import Moments
from traffic_env.arrays import Spaces

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "silu": nn.SiLU}


class Model(nn.Module):
    """`forward` gives the inputs of the action distribution, which are called logits here."""

    kind: ClassVar[ModelKind]
    spaces: Spaces | None = None
    """The spaces that it was made for. None for a model that works with any number of phases."""
    state_size = 0
    """Above 0 it is recurrent, and has only `advance` and `unroll`. A first state is zeros."""

    def __init__(self) -> None:
        super().__init__()
        self.observed: Moments | None = None

    def inputs(self, observations: Tensor) -> Tensor:
        return observations if self.observed is None else self.observed(observations)

    def measured(self, observations: Tensor) -> Tensor:
        """The rows that the running statistics are of."""
        return observations

    def advance(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the states after this step."""
        return self(observations), states

    def unroll(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """For observations by sequence and step: their logits and their values."""
        raise NotImplementedError

    def values(self, observations: Tensor) -> Tensor:
        raise NotImplementedError

    def logits_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self(observations), self.values(observations)


class BoundModel(Model):
    """A model for one observation space and one action space."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.spaces = spaces
        self.width = actions_of(spaces.action).width
        self.means = self.width // 2 if isinstance(spaces.action, Box) else 0
        self.log_std: nn.Parameter | None = None
        self.mask: Tensor
        self.register_buffer("mask", torch.tensor(spaces.mask, dtype=torch.long), persistent=False)

    def completed(self, outputs: Tensor, observations: Tensor) -> Tensor:
        """With the spread of continuous actions, and without the actions that are not allowed."""
        if self.log_std is not None:
            return torch.cat([outputs, self.log_std.expand_as(outputs)], dim=-1)
        if len(self.mask):
            flags = observations.flatten(outputs.dim() - 1)[..., self.mask]
            return outputs.masked_fill(flags == 0, MASKED)
        return outputs


def layers(sizes: list[int], config: ModelConfig) -> list[nn.Module]:
    return [
        layer
        for inputs, outputs in itertools.pairwise(sizes)
        for layer in (nn.Linear(inputs, outputs), _ACTIVATIONS[config.activation]())
    ]


def perceptron(spaces: Spaces, outputs: int, config: ModelConfig) -> nn.Sequential:
    sizes = [spaces.observation.low.size, *config.hidden]
    return nn.Sequential(*layers(sizes, config), nn.Linear(sizes[-1], outputs))
