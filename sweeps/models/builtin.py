"""What the learner asks of a model, and the parts that the models share.

Running statistics, for `ppo.normalize_observations` and `ppo.normalize_rewards`.

The model for any spaces: an actor and a critic, each fully connected.

The built-in model with `model.memory`: the perceptron's layers, and a GRU beside its output.

The phase scorer: one small network for every phase of every light. Plain torch.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from sweeps.config.schema import ModelConfig
from sweeps.models.distributions import MASKED, distribution_for
from sweeps.models.numpy_models import LEAST_VARIANCE, MOST_DEVIATIONS
from traffic_env.arrays import Spaces
from traffic_env.signals.observations import ALLOWED, CURRENT, EXISTS

AddUp = Callable[[Sequence[float]], list[float]]
"""Sums each value over all learners."""


class RunningMeanStd(nn.Module):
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


_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "silu": nn.SiLU}


class Model(nn.Module):
    """`forward` gives the inputs of the action distribution, which are called logits here."""

    kind: ClassVar[str]
    spaces: Spaces | None = None
    """The spaces that it was made for. None for a model that works with any number of phases."""
    state_size = 0
    """Above 0 it is recurrent, and has only `forward_step` and `unroll`. A first state is zeros."""

    def __init__(self) -> None:
        super().__init__()
        self.observed: RunningMeanStd | None = None

    def inputs(self, observations: Tensor) -> Tensor:
        return observations if self.observed is None else self.observed(observations)

    def rows_for_statistics(self, observations: Tensor) -> Tensor:
        """The rows that the running statistics are of."""
        return observations

    def forward_step(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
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
        self.width = distribution_for(spaces.action).width
        self.means = self.width // 2 if isinstance(spaces.action, Box) else 0
        self.log_std: nn.Parameter | None = None
        self.mask: Tensor
        self.register_buffer("mask", torch.tensor(spaces.mask, dtype=torch.long), persistent=False)

    def complete_logits(self, outputs: Tensor, observations: Tensor) -> Tensor:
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


def mlp(spaces: Spaces, outputs: int, config: ModelConfig) -> nn.Sequential:
    sizes = [spaces.observation.low.size, *config.hidden]
    return nn.Sequential(*layers(sizes, config), nn.Linear(sizes[-1], outputs))


class MLP(BoundModel):
    kind = "perceptron"

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__(spaces)
        self.actor = mlp(spaces, self.width - self.means, config)
        self.critic = mlp(spaces, 1, config)
        if self.means:
            self.log_std = nn.Parameter(torch.zeros(self.means))
        with torch.no_grad():  # A new policy prefers no action.
            for parameter in self.actor[-1].parameters():
                parameter.mul_(0.01)

    def forward(self, observations: Tensor) -> Tensor:
        return self.complete_logits(self.actor(self.inputs(observations).flatten(1)), observations)

    def values(self, observations: Tensor) -> Tensor:
        return self.critic(self.inputs(observations).flatten(1)).squeeze(-1)


class RecurrentMLP(BoundModel):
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

    def forward_step(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        outputs, remembered = self._act(self.inputs(observations).flatten(1)[:, None], states)
        return self.complete_logits(outputs[:, 0], observations), remembered[:, 0]

    def unroll(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.inputs(observations).flatten(2)
        outputs, remembered = self._act(inputs, states)
        values = self.critic(torch.cat([inputs, remembered.detach()], dim=-1))
        return self.complete_logits(outputs, observations), values.squeeze(-1)

    def _act(self, inputs: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """The head's outputs at each step, and the state after it."""
        features = self.actor(inputs)
        remembered, _ = self.memory(features, states[None].contiguous())
        return self.head(torch.cat([features, remembered], dim=-1)), remembered


# A new policy leans a little towards keeping its phase and serving traffic. One that switches
# entirely at random jams busy networks, and spends its first episodes learning nothing.
_LEANING = ("current", "served_queued", "served_moving")
_LEAN = 0.5


class PhaseScorer(Model):
    """Takes observations by light, phase and feature, with any number of phases."""

    kind = "scorer"

    def __init__(self, features: Sequence[str], config: ModelConfig) -> None:
        super().__init__()
        sizes = [len(features), *config.hidden]
        self.actor = nn.Sequential(*layers(sizes, config), nn.Linear(sizes[-1], 1, bias=False))
        self.critic_rows = nn.Sequential(*layers(sizes[:2], config))
        self.critic = nn.Sequential(*layers(sizes[1:], config), nn.Linear(sizes[-1], 1))
        self.direct = nn.Parameter(torch.tensor([float(name in _LEANING) for name in features]))
        with torch.no_grad():
            self.actor[-1].get_parameter("weight").mul_(0.1)
            self.direct.mul_(_LEAN)
            self.direct[CURRENT] += config.lean

    def forward(self, observations: Tensor) -> Tensor:
        """A logit for each phase."""
        return self._scores(observations).masked_fill(observations[..., ALLOWED] == 0, MASKED)

    def values(self, observations: Tensor) -> Tensor:
        lights, phases = observations.shape[:2]
        rows = observations.flatten(0, 1)
        real = rows[:, EXISTS].nonzero()[:, 0]
        hidden = self.critic_rows(self.inputs(rows.index_select(0, real)))
        total = hidden.new_zeros(lights, hidden.shape[1]).index_add_(0, real // phases, hidden)
        counts = observations[..., EXISTS].sum(1, keepdim=True).clamp(min=1)
        return self.critic(total / counts).squeeze(-1)

    def logits_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Scores only the phases that a light can choose between, which is about half of them."""
        allowed = observations[..., ALLOWED]
        open_ = (allowed * (allowed.sum(1, keepdim=True) - 1)).flatten().nonzero()[:, 0]
        scores = self._scores(observations.flatten(0, 1).index_select(0, open_))
        logits = ((1 - allowed) * MASKED).flatten().index_copy_(0, open_, scores)
        return logits.view_as(allowed), self.values(observations)

    def rows_for_statistics(self, observations: Tensor) -> Tensor:
        return observations[observations[..., EXISTS] != 0]

    def _scores(self, rows: Tensor) -> Tensor:
        return self.actor(self.inputs(rows)).squeeze(-1) + rows @ self.direct
