"""The built-in model with `model.memory`: the perceptron's layers, and a GRU beside its output."""

import torch
from torch import Tensor, nn

from sweeps.config.schema import ModelConfig
from sweeps.models.builtin import BoundModel, layers
from traffic_env.arrays import Spaces


class Recurrent(BoundModel):
    """The critic reads the memory but does not train it, so the scale of its loss is harmless."""

    kind = "recurrent"

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__(spaces)
        self.state_size = config.memory
        sizes = [spaces.observation.low.size, *config.hidden]
        self.actor = nn.Sequential(*layers(sizes, config))
        self.memory = nn.GRU(sizes[-1], config.memory, batch_first=True)
        self.head = nn.Linear(sizes[-1] + config.memory, self.width - self.means)
        sizes[0] += config.memory
        self.critic = nn.Sequential(*layers(sizes, config), nn.Linear(sizes[-1], 1))
        if self.means:
            self.log_std = nn.Parameter(torch.zeros(self.means))
        with torch.no_grad():
            for parameter in self.head.parameters():  # A new policy prefers no action.
                parameter.mul_(0.01)
            # A new GRU would forget half of its state at each step. These keep it for 2 to
            # max_seq_len steps (Tallec and Ollivier, Can Recurrent Neural Networks Warp Time?).
            steps = torch.linspace(1, config.max_seq_len, config.memory)
            self.memory.get_parameter("bias_hh_l0").chunk(3)[1].copy_(steps.log())

    def advance(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        outputs, remembered = self._act(self.inputs(observations).flatten(1)[:, None], states)
        return self.completed(outputs[:, 0], observations), remembered[:, 0]

    def unroll(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.inputs(observations).flatten(2)
        outputs, remembered = self._act(inputs, states)
        values = self.critic(torch.cat([inputs, remembered.detach()], dim=-1))
        return self.completed(outputs, observations), values.squeeze(-1)

    def _act(self, inputs: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """The head's outputs at each step, and the state after it."""
        features = self.actor(inputs)
        remembered, _ = self.memory(features, states[None].contiguous())
        return self.head(torch.cat([features, remembered], dim=-1)), remembered
