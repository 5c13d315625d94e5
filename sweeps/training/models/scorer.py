"""The phase scorer: one small network for every phase of every light. Plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sweeps.config.schema import ModelConfig
from sweeps.training.actions import MASKED
from sweeps.training.models.base import Model, layers
from traffic_env.signals.observations import ALLOWED, EXISTS

# A new policy leans a little towards keeping its phase and serving traffic. One that switches
# entirely at random jams busy networks, and spends its first episodes learning nothing.
_LEANING = ("current", "served_queued", "served_moving")
_LEAN = 0.5


class PhaseScorer(Model):
    """Takes observations by light, phase and feature, with any number of phases."""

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

    def forward(self, observations: Tensor) -> Tensor:
        """A logit for each phase."""
        scores: Tensor = self.actor(observations).squeeze(-1) + observations @ self.direct
        return scores.masked_fill(observations[..., ALLOWED] == 0, MASKED)

    def values(self, observations: Tensor) -> Tensor:
        exists = observations[..., EXISTS, None]
        pooled = (self.critic_rows(observations) * exists).sum(-2) / exists.sum(-2).clamp(min=1)
        values: Tensor = self.critic(pooled).squeeze(-1)
        return values
