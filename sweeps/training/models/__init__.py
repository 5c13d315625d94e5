"""The torch models: the phase scorer, a plain perceptron, and the user's own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from sweeps.config.schema import ModelConfig
from sweeps.errors import BadInput
from sweeps.store.weights import Weights
from sweeps.training.actions import SPACES, actions_of, spaces_as_arrays, spaces_in
from sweeps.training.models.base import Model
from sweeps.training.models.own import OwnModel
from sweeps.training.models.perceptron import Perceptron
from sweeps.training.models.scorer import PhaseScorer
from traffic_env.arrays import Array, Spaces

__all__ = [
    "Find",
    "Model",
    "PhaseScorer",
    "load_weights",
    "make_model",
    "torch_forward",
    "weights_of",
]

Find = Callable[[str], Any]


def make_model(spaces: Spaces, config: ModelConfig, find: Find | None = None) -> Model:
    if config.module:
        if find is None:
            raise BadInput(f"This policy needs its model's code, {config.module}.")
        return OwnModel(spaces, config, find(config.module))
    return PhaseScorer(spaces.features, config) if spaces.features else Perceptron(spaces, config)


def weights_of(model: Model) -> Weights:
    """With the spaces that the model is bound to, so that the weights alone can act."""
    weights = {name: value.cpu().numpy().copy() for name, value in model.state_dict().items()}
    return Weights(model.kind, weights | (spaces_as_arrays(model.spaces) if model.spaces else {}))


def load_weights(model: Model, weights: Mapping[str, Array]) -> Model:
    tensors = {name: torch.tensor(weights[name]) for name in weights if not name.startswith(SPACES)}
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise BadInput(
            f"The weights do not fit the model as its code is now: {' '.join(str(error).split())}"
        ) from None
    return model


def torch_forward(
    weights: Mapping[str, Array], config: ModelConfig, find: Find | None
) -> Callable[[Array], Array]:
    spaces = spaces_in(weights)
    with torch.random.fork_rng(devices=[]):  # Building a model draws from the learner's generator.
        model = load_weights(make_model(spaces, config, find), weights).eval()

    def forward(observations: Array) -> Array:
        if not len(observations):
            return np.empty((0, actions_of(spaces.action).width), np.float32)
        with torch.no_grad():
            return model(torch.tensor(observations)).numpy()

    return forward
