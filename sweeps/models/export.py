"""This module exports a trained policy as an ONNX model or as an RLlib checkpoint.

Loading the checkpoint needs neither our code nor the user's.
"""

import io
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from ray import cloudpickle
from torch import Tensor

from sweeps.config.keys import get
from sweeps.config.schema import Config
from sweeps.errors import BadInput
from sweeps.models import traced_module
from sweeps.models.builtin import Model
from sweeps.models.distributions import (
    TIE,
    Categorical,
    DiagGaussian,
    MultiCategorical,
    distribution_for,
)
from sweeps.models.factory import Find, trained_model
from sweeps.storage.checkpoints import Weights, spaces_in
from traffic_env.arrays import Spaces
from traffic_env.signals.observations import feature_names


def to_onnx(weights: Weights, config: Config, find: Find | None = None) -> bytes:
    """Return a policy as the contents of an ONNX file.

    The graph takes `observations` and gives `actions` and `logits`, for any number of agents. A
    recurrent policy also takes `state`, which begins as zeros, and gives `next_state`.

    `find` looks up the user's model class by name, and is needed only if `model.module` is set.

    Raises:
        BadInput: If torch cannot write the model as ONNX.
    """
    model, actions, example = _ExportSource.of(weights, config, find)
    axes = {0: "agents"} if model.spaces else {0: "lights", 1: "phases"}
    inputs, outputs = {"observations": axes}, {"actions": {0: axes[0]}, "logits": axes}
    if model.state_size:
        inputs["state"] = outputs["next_state"] = axes
    output: Any = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):  # The newer exporter needs more packages.
            torch.onnx.export(
                _Greedy(model, actions).eval(),
                example[: len(inputs)],
                output,
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_axes=inputs | outputs,
                dynamo=False,
            )
    except RuntimeError as error:
        raise BadInput(
            f"torch cannot write this model as ONNX: {str(error).splitlines()[0]} "
            "Use the policy through sweeps.policy.load_policy instead."
        ) from None
    return output.getvalue()


def to_checkpoint(weights: Weights, config: Config, find: Find | None = None) -> dict[str, bytes]:
    """Return a policy as the files, by name, of a folder for `RLModule.from_checkpoint`.

    `find` looks up the user's model class by name, and is needed only if `model.module` is set.
    """
    model, actions, example = _ExportSource.of(weights, config, find)
    graph, spaces = io.BytesIO(), model.spaces
    with warnings.catch_warnings(action="ignore"):  # torch recommends its slower exporter.
        step = _OneStep(model, breaks_ties=type(actions) is Categorical).eval()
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


class _ExportSource(NamedTuple):
    """An _ExportSource holds a trained model, its action distribution and example inputs.

    An export traces the model on those inputs.
    """

    model: Model
    actions: Categorical
    example: tuple[Tensor, Tensor]
    """The observations and recurrent states on which the model is traced."""

    @classmethod
    def of(cls, weights: Weights, config: Config, find: Find | None) -> "_ExportSource":
        """Build the trained model from its weights, with example inputs of the right shapes.

        `find` looks up the user's model class by name, if `model.module` is set.
        """
        if weights.kind == "scorer":
            features = feature_names(get(config, "scenario.observation"), len(weights["direct"]))
            spaces = Spaces(Box(-np.inf, np.inf, (3, len(features))), Discrete(3), (), features)
        else:
            spaces = spaces_in(weights)
        model = trained_model(weights, spaces, config.model, find)
        example = torch.ones(2, *spaces.observation.shape), torch.zeros(2, model.state_size)
        return cls(model, distribution_for(spaces.action), example)


class _Greedy(torch.nn.Module):
    """This wrapper makes a model return its most likely actions, for the ONNX export."""

    def __init__(self, model: Model, actions: Categorical) -> None:
        super().__init__()
        self.model, self._actions = model, actions

    def forward(self, observations: Tensor, states: Tensor | None = None) -> tuple[Tensor, ...]:
        """Return the actions and the logits, and the next states if `states` are given."""
        if states is None:
            logits = self.model(observations)
            return self._greedy_actions(logits), logits
        logits, states = self.model.forward_step(observations, states)
        return self._greedy_actions(logits), logits, states

    def _greedy_actions(self, logits: Tensor) -> Tensor:
        """Return the most likely actions in the form that the environment takes."""
        actions = self._actions
        if isinstance(actions, DiagGaussian):
            middle, half_range, low, high = map(torch.tensor, actions.scale)
            scaled = middle + half_range * logits[:, : len(low)]
            return torch.minimum(torch.maximum(scaled, low), high)
        if isinstance(actions, MultiCategorical):
            parts = logits.split(actions.counts.tolist(), dim=-1)
            return torch.stack([part.argmax(dim=-1) for part in parts], dim=-1)
        return _break_ties(logits).argmax(dim=-1)


class _OneStep(torch.nn.Module):
    """This wrapper gives every model the same signature for one step, for the RLlib export."""

    def __init__(self, model: Model, breaks_ties: bool) -> None:
        super().__init__()
        self.model, self._breaks_ties = model, breaks_ties

    def forward(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits, the values and the next recurrent states."""
        if self.model.state_size:
            next_states = self.model.forward_step(observations, states)[1]
            logits, values = self.model.unroll(observations[:, None], states)
            logits, values, states = logits[:, 0], values[:, 0], next_states
        else:
            logits, values = self.model(observations), self.model.values(observations)
        return _break_ties(logits) if self._breaks_ties else logits, values, states


def _break_ties(logits: Tensor) -> Tensor:
    """Return the logits less a tiny amount that grows with the index, so the first wins a tie.

    This matches `Categorical.mode`.
    """
    return logits - TIE * (torch.ones_like(logits).cumsum(-1) - 1)
