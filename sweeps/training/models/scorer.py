"""The phase scorer: one small network for every phase of every light. Plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sweeps.config.schema import ModelConfig
from sweeps.models.builtin import Model, layers
from sweeps.models.distributions import MASKED
from traffic_env.signals.columns import ALLOWED, CURRENT, EXISTS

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

    def measured(self, observations: Tensor) -> Tensor:
        return observations[observations[..., EXISTS] != 0]

    def _scores(self, rows: Tensor) -> Tensor:
        return self.actor(self.inputs(rows)).squeeze(-1) + rows @ self.direct
