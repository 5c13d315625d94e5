"""This module builds the torch model that a config asks for, and reads and loads its weights."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from sweeps.config.schema import ModelConfig
from sweeps.errors import BadInput
from sweeps.models.builtin import MLP, Model, PhaseScorer, RecurrentMLP, RunningMeanStd
from sweeps.models.custom import CustomModel, StatefulCustomModel, build_module, is_stateful
from sweeps.models.distributions import distribution_for, spaces_as_arrays
from sweeps.models.numpy_models import RETURNS, ForwardStep, is_normalized
from sweeps.storage.checkpoints import SPACES, Weights, spaces_in
from traffic_env.arrays import Array, Spaces

Find = Callable[[str], Any]
"""A Find returns the user's class for a name of the form `module:Name`."""


def make_model(
    spaces: Spaces, config: ModelConfig, find: Find | None = None, normalizes: bool = False
) -> Model:
    """Return a new model with random weights.

    The model is the user's if `model.module` is set, and a phase scorer if the observations have
    one row for each phase. Otherwise it is an MLP, which is recurrent if `model.memory` is set.
    With `normalizes`, the model standardises its observations.

    `find` looks up the user's model class by name, and is needed only if `model.module` is set.
    """
    model: Model
    if config.module:
        if find is None:
            raise BadInput(f"This policy needs its model's code, {config.module}.")
        module = build_module(spaces, config, find(config.module))
        wrapper = StatefulCustomModel if is_stateful(module) else CustomModel
        model = wrapper(spaces, config, module)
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
    """Build the model that `config` describes, load `weights`, and return it in evaluation mode.

    `find` looks up the user's model class by name, if `model.module` is set. The state of torch's
    random generator is left as it was.
    """
    with torch.random.fork_rng(devices=[]):  # Building a model draws from the learner's generator.
        model = make_model(spaces, config, find, is_normalized(weights))
        return load_weights(model, weights).eval()


def weights_of(model: Model) -> Weights:
    """Return a copy of a model's weights as NumPy arrays.

    The spaces that the model is bound to are included, so that the weights alone are enough to act.
    """
    weights = {name: value.cpu().numpy().copy() for name, value in model.state_dict().items()}
    return Weights(model.kind, weights | (spaces_as_arrays(model.spaces) if model.spaces else {}))


def load_weights(model: Model, weights: Mapping[str, Array]) -> Model:
    """Load the weights into a model, and return the model.

    Raises:
        BadInput: If the weights do not fit the model.
    """
    names = (name for name in weights if not name.startswith((SPACES, RETURNS)))
    tensors = {name: torch.tensor(weights[name]) for name in names}
    if isinstance(model, PhaseScorer):  # Only the weights tell how many phases have offsets.
        for name in tensors.keys() & {"phase_ids", "phase_offsets"}:
            setattr(model, name, tensors[name].to(model.direct.device))
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise BadInput(
            f"The weights do not fit the model's present code: {' '.join(str(error).split())}"
        ) from None
    return model


def torch_forward_step(
    weights: Mapping[str, Array], config: ModelConfig, find: Find | None
) -> tuple[ForwardStep, int]:
    """Return a function that runs one step of a trained torch model, and its state's size.

    The function maps NumPy arrays of observations and recurrent states to logits and the next
    states. `find` looks up the user's model class by name.
    """
    spaces = spaces_in(weights)
    model = trained_model(weights, spaces, config, find)

    def forward_step(observations: Array, states: Array) -> tuple[Array, Array]:
        if not len(observations):
            return np.empty((0, distribution_for(spaces.action).width), np.float32), states
        with torch.no_grad():
            inputs = torch.from_numpy(observations.copy())
            logits, next_states = model.forward_step(inputs, torch.tensor(states))
        return logits.numpy(), next_states.numpy()

    return forward_step, model.state_size
