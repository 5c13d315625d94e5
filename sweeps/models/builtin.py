"""This module defines the `Model` interface that the learner trains, and the built-in models.

`MLP` works with any spaces, `RecurrentMLP` adds a GRU for `model.memory`, and `PhaseScorer`
controls traffic lights. All are plain torch, and `numpy_models` repeats their actors in NumPy.
`RunningMeanStd` holds the statistics for `ppo.normalize_observations` and `ppo.normalize_rewards`.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from sweeps.config.schema import ModelConfig
from sweeps.models.distributions import MASKED, distribution_for
from sweeps.models.numpy_models import MAX_DEVIATIONS, VARIANCE_EPSILON
from traffic_env.arrays import Spaces
from traffic_env.signals.observations import ALLOWED, CURRENT, EXISTS, PHASE_IDS

AllReduce = Callable[[Sequence[float]], list[float]]
"""An AllReduce returns the sum of each value over all learners."""

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "silu": nn.SiLU}

# A new phase scorer slightly favours keeping its phase and serving traffic. A policy that switches
# entirely at random jams busy networks, and spends its first episodes learning nothing.
_FAVOURED_FEATURES = ("current", "served_queued", "served_moving")
_FAVOURED_WEIGHT = 0.5


class Model(nn.Module):
    """A Model is a policy network with an actor and a critic, as the learner needs it.

    `forward` returns the inputs of the action distribution. They are called logits here, even for
    continuous actions.
    """

    kind: ClassVar[str]
    """The name of the architecture, which is stored with the weights."""
    spaces: Spaces | None = None
    """The spaces that the model was made for, or None if it works with any number of phases."""
    state_size = 0
    """The size of the recurrent state, which starts as zeros.

    A model with a size above 0 is recurrent, and is run only through `forward_step` and `unroll`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.observed: RunningMeanStd | None = None
        """The statistics of the observations, with `ppo.normalize_observations`."""

    def inputs(self, observations: Tensor) -> Tensor:
        """Return the observations as the network takes them: standardised, if it has statistics."""
        return observations if self.observed is None else self.observed(observations)

    def rows_for_statistics(self, observations: Tensor) -> Tensor:
        """Return the rows of a batch of observations that go into the running statistics."""
        return observations

    def forward_step(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits for one step, and the recurrent states after that step."""
        return self(observations), states

    def unroll(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Run a recurrent model over sequences, and return the logits and values of every step.

        `observations` are indexed by sequence and step, and `states` holds each sequence's first
        state.
        """
        raise NotImplementedError

    def values(self, observations: Tensor) -> Tensor:
        """Return the critic's value of each observation."""
        raise NotImplementedError

    def logits_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return the actor's logits and the critic's value for each observation."""
        return self(observations), self.values(observations)


class BoundModel(Model):
    """A BoundModel is a model that is built for one observation space and one action space."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.spaces = spaces
        self.width = distribution_for(spaces.action).width
        self.means = self.width // 2 if isinstance(spaces.action, Box) else 0
        """How many of the `width` logits are the means of continuous actions."""
        self.log_std: nn.Parameter | None = None
        self.mask: Tensor
        self.register_buffer("mask", torch.tensor(spaces.mask, dtype=torch.long), persistent=False)

    def complete_logits(self, outputs: Tensor, observations: Tensor) -> Tensor:
        """Turn the actor's outputs into logits.

        Continuous actions get their log standard deviations appended, and discrete actions that the
        observation forbids are masked.
        """
        if self.log_std is not None:
            return torch.cat([outputs, self.log_std.expand_as(outputs)], dim=-1)
        if len(self.mask):
            flags = observations.flatten(outputs.dim() - 1)[..., self.mask]
            return outputs.masked_fill(flags == 0, MASKED)
        return outputs


class MLP(BoundModel):
    """An MLP has a fully connected actor and a separate critic, and works with any spaces."""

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
        """Return the logits for each observation."""
        return self.complete_logits(self.actor(self.inputs(observations).flatten(1)), observations)

    def values(self, observations: Tensor) -> Tensor:
        """Return the critic's value of each observation."""
        return self.critic(self.inputs(observations).flatten(1)).squeeze(-1)


class RecurrentMLP(BoundModel):
    """A RecurrentMLP is an MLP whose output layer also reads a GRU, which gives it memory.

    The critic reads the GRU's state but does not train the GRU, so the scale of the critic's loss
    cannot harm the actor.
    """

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
            # A new GRU would forget half of its state at each step. These biases keep it for 2
            # to max_seq_len steps (Tallec and Ollivier, Can Recurrent Neural Networks Warp Time?)
            steps = torch.linspace(1, config.max_seq_len, config.memory)
            self.memory.get_parameter("bias_hh_l0").chunk(3)[1].copy_(steps.log())

    def forward_step(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits for one step, and the GRU's states after that step."""
        outputs, memories = self._act(self.inputs(observations).flatten(1)[:, None], states)
        return self.complete_logits(outputs[:, 0], observations), memories[:, 0]

    def unroll(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Run the model over sequences, and return the logits and critic's values of every step.

        `observations` are indexed by sequence and step, and `states` holds the GRU's state at the
        start of each sequence.
        """
        inputs = self.inputs(observations).flatten(2)
        outputs, memories = self._act(inputs, states)
        values = self.critic(torch.cat([inputs, memories.detach()], dim=-1))
        return self.complete_logits(outputs, observations), values.squeeze(-1)

    def _act(self, inputs: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Run the actor over sequences, and return its outputs and the state after each step."""
        features = self.actor(inputs)
        memories, _ = self.memory(features, states[None].contiguous())
        return self.head(torch.cat([features, memories], dim=-1)), memories


class PhaseScorer(Model):
    """A PhaseScorer scores every phase of every traffic light with the same small network.

    Observations are indexed by light, phase and feature, and may have any number of phases. A score
    is the network's output plus a linear term, whose weights are `direct`. Fine-tuning may add
    `phase_offsets` for the particular phases in `phase_ids`, which PPO leaves as they are.
    """

    kind = "scorer"

    def __init__(self, features: Sequence[str], config: ModelConfig) -> None:
        super().__init__()
        sizes = [len(features), *config.hidden]
        self.actor = nn.Sequential(*layers(sizes, config), nn.Linear(sizes[-1], 1, bias=False))
        self.critic_rows = nn.Sequential(*layers(sizes[:2], config))
        self.critic = nn.Sequential(*layers(sizes[1:], config), nn.Linear(sizes[-1], 1))
        is_favoured = [float(name in _FAVOURED_FEATURES) for name in features]
        self.direct = nn.Parameter(torch.tensor(is_favoured))
        self.phase_ids: Tensor | None
        self.phase_offsets: Tensor | None
        """For each of `phase_ids`, an offset to its score, and a further one while it is green."""
        self.register_buffer("phase_ids", None)
        self.register_buffer("phase_offsets", None)
        with torch.no_grad():
            self.actor[-1].get_parameter("weight").mul_(0.1)
            self.direct.mul_(_FAVOURED_WEIGHT)
            self.direct[CURRENT] += config.lean

    def forward(self, observations: Tensor) -> Tensor:
        """Return a logit for each phase, with the phases that are not allowed masked."""
        return self._scores(observations).masked_fill(observations[..., ALLOWED] == 0, MASKED)

    def values(self, observations: Tensor) -> Tensor:
        """Return each light's value, from the mean of the critic's features over its phases."""
        lights, phases = observations.shape[:2]
        rows = observations.flatten(0, 1)
        existing = rows[:, EXISTS].nonzero()[:, 0]
        hidden = self.critic_rows(self.inputs(rows.index_select(0, existing)))
        total = hidden.new_zeros(lights, hidden.shape[1]).index_add_(0, existing // phases, hidden)
        counts = observations[..., EXISTS].sum(1, keepdim=True).clamp(min=1)
        return self.critic(total / counts).squeeze(-1)

    def logits_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the values, scoring only the phases that a light can choose among.

        Those are about half of all phases. A light with one allowed phase gets the logit 0 for it.
        """
        allowed = observations[..., ALLOWED]
        choosable = (allowed * (allowed.sum(1, keepdim=True) - 1)).flatten().nonzero()[:, 0]
        scores = self._scores(observations.flatten(0, 1).index_select(0, choosable))
        logits = ((1 - allowed) * MASKED).flatten().index_copy_(0, choosable, scores)
        return logits.view_as(allowed), self.values(observations)

    def rows_for_statistics(self, observations: Tensor) -> Tensor:
        """Return the feature rows that go into the observations' running mean and variance.

        These are the rows of the phases that exist, without the rows that pad a light's
        observation.
        """
        return observations[observations[..., EXISTS] != 0]

    def _scores(self, rows: Tensor) -> Tensor:
        scores = self.actor(self.inputs(rows)).squeeze(-1) + rows @ self.direct
        if self.phase_ids is None or self.phase_offsets is None:
            return scores
        matches = rows[..., -1:] * PHASE_IDS == self.phase_ids.float()
        offsets = matches.float() @ self.phase_offsets
        return scores + offsets[..., 0] + offsets[..., 1] * rows[..., CURRENT]


class RunningMeanStd(nn.Module):
    """A RunningMeanStd tracks the mean and variance of rows, and standardises rows when called."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.count: Tensor
        self.mean: Tensor
        self.variance: Tensor
        self.register_buffer("count", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(*shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(*shape, dtype=torch.float64))

    def add(self, rows: Tensor, all_reduce: AllReduce) -> None:
        """Update the running mean and variance with the `rows` of all learners together.

        `all_reduce` sums numbers over the learners, so their statistics stay equal.
        """
        offsets = rows.double() - self.mean
        local_sums = torch.stack([offsets.sum(0), offsets.square().sum(0)])
        count, *sums = all_reduce([len(rows), *local_sums.flatten().tolist()])
        if not count:
            return
        total, squares = local_sums.new_tensor(sums).view_as(local_sums)
        squares = squares + self.count * self.variance
        self.count += count
        shift = total / self.count
        self.mean += shift
        self.variance.copy_((squares / self.count - shift.square()).clamp(min=0))

    def root_mean_square(self) -> float:
        """Return the root mean square of all values added, for statistics of a single number."""
        return (self.variance + self.mean.square() + VARIANCE_EPSILON).sqrt().item()

    def forward(self, rows: Tensor) -> Tensor:
        """Return the rows standardised, and clipped to `MAX_DEVIATIONS` standard deviations."""
        deviation = (self.variance + VARIANCE_EPSILON).sqrt().float()
        return ((rows - self.mean.float()) / deviation).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)


def layers(sizes: list[int], config: ModelConfig) -> list[nn.Module]:
    """Return a linear layer and a `config.activation` for each two adjacent widths in `sizes`."""
    return [
        layer
        for inputs, outputs in itertools.pairwise(sizes)
        for layer in (nn.Linear(inputs, outputs), _ACTIVATIONS[config.activation]())
    ]


def mlp(spaces: Spaces, outputs: int, config: ModelConfig) -> nn.Sequential:
    """Return a fully connected network from a flattened observation to `outputs` numbers.

    `config` gives the widths of the hidden layers and their activation.
    """
    sizes = [spaces.observation.low.size, *config.hidden]
    return nn.Sequential(*layers(sizes, config), nn.Linear(sizes[-1], outputs))
