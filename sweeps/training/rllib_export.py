"""A policy as a checkpoint of RLlib's, which needs neither our code nor the user's to load."""

import io
import tempfile
import warnings
from pathlib import Path

import torch
from ray import cloudpickle
from torch import Tensor

from sweeps.config.schema import Config
from sweeps.models import traced_module
from sweeps.models.distributions import Choices
from sweeps.models.export import Exported, without_ties
from sweeps.models.factory import Find, Model
from sweeps.store.weights import Weights


class _OneStep(torch.nn.Module):
    def __init__(self, model: Model, breaks_ties: bool) -> None:
        super().__init__()
        self.model, self._breaks_ties = model, breaks_ties

    def forward(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.model.state_size:
            states_after = self.model.advance(observations, states)[1]
            logits, values = self.model.unroll(observations[:, None], states)
            logits, values, states = logits[:, 0], values[:, 0], states_after
        else:
            logits, values = self.model(observations), self.model.values(observations)
        return without_ties(logits) if self._breaks_ties else logits, values, states


def to_checkpoint(weights: Weights, config: Config, find: Find | None = None) -> dict[str, bytes]:
    """The files of a folder for `RLModule.from_checkpoint`."""
    model, actions, example = Exported.of(weights, config, find)
    graph, spaces = io.BytesIO(), model.spaces
    with warnings.catch_warnings(action="ignore"):  # torch would rather have its slower exporter.
        step = _OneStep(model, breaks_ties=type(actions) is Choices).eval()
        torch.jit.save(torch.jit.trace(step, example, check_trace=False), graph)
        module = traced_module.TracedModule(
            observation_space=spaces.observation if spaces else None,
            action_space=spaces.action if spaces else None,
            model_config={
                "graph": graph.getvalue(),
                "state_size": model.state_size,
                "max_seq_len": config.model.max_seq_len,
            },
        )
    cloudpickle.register_pickle_by_value(traced_module)
    with tempfile.TemporaryDirectory() as folder:
        module.save_to_path(folder)
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
