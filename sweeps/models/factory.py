"""The torch models: the phase scorer, a perceptron with or without memory, and the user's own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from sweeps.config.schema import ModelConfig
from sweeps.errors import BadInput
from sweeps.models.builtin import MLP, Model, PhaseScorer, RecurrentMLP, RunningMeanStd
from sweeps.models.custom import CustomModel, StatefulCustomModel, build_module, is_stateful
from sweeps.models.distributions import SPACES, distribution_for, spaces_as_arrays, spaces_in
from sweeps.models.numpy_models import RETURNS, is_normalized
from sweeps.storage.checkpoints import Weights
from traffic_env.arrays import Array, Spaces

Find = Callable[[str], Any]


def make_model(
    spaces: Spaces, config: ModelConfig, find: Find | None = None, normalizes: bool = False
) -> Model:
    model: Model
    if config.module:
        if find is None:
            raise BadInput(f"This policy needs its model's code, {config.module}.")
        module = build_module(spaces, config, find(config.module))
        model = (StatefulCustomModel if is_stateful(module) else CustomModel)(
            spaces, config, module
        )
    elif spaces.features:
        model = PhaseScorer(spaces.features, config)
    else:
        model = (RecurrentMLP if config.memory else MLP)(spaces, config)
    if normalizes:
        shape = spaces.observation.shape
        model.observed = RunningMeanStd(shape if model.spaces else shape[-1:])
    return model


def trained_model(
    weights: Mapping[str, Array], spaces: Spaces, config: ModelConfig, find: Find | None
) -> Model:
    with torch.random.fork_rng(devices=[]):  # Building a model draws from the learner's generator.
        return load_weights(
            make_model(spaces, config, find, is_normalized(weights)), weights
        ).eval()


def weights_of(model: Model) -> Weights:
    """With the spaces that the model is bound to, so that the weights alone can act."""
    weights = {name: value.cpu().numpy().copy() for name, value in model.state_dict().items()}
    return Weights(model.kind, weights | (spaces_as_arrays(model.spaces) if model.spaces else {}))


def load_weights(model: Model, weights: Mapping[str, Array]) -> Model:
    names = (name for name in weights if not name.startswith((SPACES, RETURNS)))
    tensors = {name: torch.tensor(weights[name]) for name in names}
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise BadInput(
            f"The weights do not fit the model as its code is now: {' '.join(str(error).split())}"
        ) from None
    return model


def torch_forward_step(
    weights: Mapping[str, Array], config: ModelConfig, find: Find | None
) -> tuple[Callable[[Array, Array], tuple[Array, Array]], int]:
    """`Model.forward_step` on arrays, and the size of a state."""
    spaces = spaces_in(weights)
    model = trained_model(weights, spaces, config, find)

    def forward_step(observations: Array, states: Array) -> tuple[Array, Array]:
        if not len(observations):
            return np.empty((0, distribution_for(spaces.action).width), np.float32), states
        with torch.no_grad():
            logits, after = model.forward_step(
                torch.from_numpy(observations.copy()), torch.tensor(states)
            )
        return logits.numpy(), after.numpy()

    return forward_step, model.state_size
