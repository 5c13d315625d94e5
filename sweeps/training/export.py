"""A policy as ONNX."""

import io
import warnings
from typing import Any

import torch
from torch import Tensor

from sweeps.config.keys import get
from sweeps.config.schema import Config
from sweeps.errors import BadInput
from sweeps.store.weights import Weights
from sweeps.training.actions import TIE, Amounts, Choices, SeveralChoices
from sweeps.training.models import Find, Model, PhaseScorer, load_weights, make_model
from sweeps.training.policy import Policy
from traffic_env.signals.columns import OBSERVATIONS


class _Greedy(torch.nn.Module):
    def __init__(self, model: Model, actions: Choices) -> None:
        super().__init__()
        self.model, self._actions = model, actions

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        logits, actions = self.model(observations), self._actions
        if isinstance(actions, Amounts):
            middle, reach, low, high = map(torch.tensor, actions.scale)
            wishes = middle + reach * logits[:, : len(low)]
            return torch.minimum(torch.maximum(wishes, low), high), logits
        if isinstance(actions, SeveralChoices):
            parts = logits.split(actions.counts.tolist(), dim=-1)
            return torch.stack([part.argmax(dim=-1) for part in parts], dim=-1), logits
        places = torch.ones_like(logits).cumsum(-1) - 1
        return (logits - TIE * places).argmax(dim=-1), logits


def to_onnx(weights: Weights, config: Config, find: Find | None = None) -> bytes:
    """`observations` give `actions` and `logits`, for any number of agents."""
    policy = Policy(weights, config.model, find)
    if policy.spaces:
        model = make_model(policy.spaces, config.model, find)
        shape, axes = policy.spaces.observation.shape, {0: "agents"}
    else:
        features = OBSERVATIONS[get(config, "scenario.observation")]
        model = PhaseScorer(features, config.model)
        shape, axes = (3, len(features)), {0: "lights", 1: "phases"}
    output: Any = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):  # The newer exporter needs more packages.
            torch.onnx.export(
                _Greedy(load_weights(model, weights), policy.actions).eval(),
                (torch.ones(2, *shape),),
                output,
                input_names=["observations"],
                output_names=["actions", "logits"],
                dynamic_axes={"observations": axes, "logits": axes, "actions": {0: axes[0]}},
                dynamo=False,
            )
    except RuntimeError as error:
        raise BadInput(
            f"torch cannot write this model as ONNX: {str(error).splitlines()[0]} "
            "Use the policy through sweeps.policy.load_policy instead."
        ) from None
    return output.getvalue()
