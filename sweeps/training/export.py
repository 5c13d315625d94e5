"""A policy as ONNX."""

import io
import warnings

import torch

from sweeps.config.schema import Config
from sweeps.training.policy import Weights
from sweeps.training.scorer import PhaseScorer
from traffic_env.signals.observations import OBSERVATIONS


class _Greedy(torch.nn.Module):
    def __init__(self, scorer: PhaseScorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.scorer(observations)
        return logits.argmax(dim=-1), logits


def to_onnx(weights: Weights, config: Config) -> bytes:
    """`observations` by light, phase and feature give `actions` and `logits`, for any network."""
    features = OBSERVATIONS[config.scenario.observation]
    scorer = PhaseScorer(features, config.model)
    scorer.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    output, rows = io.BytesIO(), {0: "lights", 1: "phases"}
    with warnings.catch_warnings(action="ignore"):  # The newer exporter needs more packages.
        torch.onnx.export(
            _Greedy(scorer).eval(),
            (torch.ones(2, 3, len(features)),),
            output,  # type: ignore[arg-type]
            input_names=["observations"],
            output_names=["actions", "logits"],
            dynamic_axes={"observations": rows, "logits": rows, "actions": {0: "lights"}},
            dynamo=False,
        )
    return output.getvalue()
