"""Acting with trained weights. The built-in models run in NumPy: on a few rows that is several
times quicker than torch, and a runner need not load torch at all."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sweeps.config.schema import ModelConfig
from sweeps.errors import BadInput
from sweeps.store.weights import Weights
from sweeps.training.actions import MASKED, Choices, actions_of, spaces_in
from traffic_env.arrays import Array
from traffic_env.signals.columns import ALLOWED

Forward = Callable[[Array], Array]


def _silu_of_twice(halves: Array) -> Array:
    gated = np.tanh(halves)
    gated *= halves
    gated += halves
    return gated


_ACTIVATIONS: dict[str, Forward] = {
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
    "silu": _silu_of_twice,
}


class Policy:
    """`find` gives the user's model by its name. A phase scorer takes any number of phases."""

    def __init__(
        self,
        weights: Weights,
        config: ModelConfig,
        find: Callable[[str], Any] | None = None,
    ) -> None:
        self.spaces = None if weights.kind == "scorer" else spaces_in(weights)
        self.actions = actions_of(self.spaces.action) if self.spaces else Choices(0)
        self.logits: Forward
        if weights.kind == "users":
            from sweeps.training.models import torch_forward

            self.logits = torch_forward(weights, config, find)
        else:
            self.logits = _IN_NUMPY[weights.kind](weights, config)

    def __call__(self, observations: Array) -> Array:
        """The best action of each agent, or of the one agent whose observation this is."""
        observations = np.asarray(observations, np.float32)
        if self.spaces and observations.shape[1:] != (shape := self.spaces.observation.shape):
            if observations.shape == shape:
                return self(observations[None])[0]
            raise BadInput(
                f"This policy takes observations of shape {shape}, and was given "
                f"{observations.shape[1:]}. Run it in the environment that it was trained in: "
                "for your own, through policy.acting_in(env)."
            )
        return self.actions.for_env(self.actions.best(self.logits(observations)))


def warm_up(config: ModelConfig) -> None:
    """Import now what acting will need: for the user's model, that takes seconds."""
    if config.module:
        importlib.import_module("sweeps.training.models")


def _actor(weights: Mapping[str, Array], config: ModelConfig) -> Forward:
    activation, depth = _ACTIVATIONS[config.activation], len(config.hidden)
    scale = 0.5 if activation is _silu_of_twice else 1.0
    layers = [
        (
            weights[f"actor.{2 * layer}.weight"].T.copy() * scale,
            weights[f"actor.{2 * layer}.bias"] * scale,
        )
        for layer in range(depth)
    ]
    head = weights[f"actor.{2 * depth}.weight"].T.copy()

    def forward(rows: Array) -> Array:
        for matrix, bias in layers:
            rows = rows.dot(matrix)
            rows += bias
            rows = activation(rows)
        return rows.dot(head)

    return forward


def _scorer(weights: Mapping[str, Array], config: ModelConfig) -> Forward:
    actor, direct = _actor(weights, config), weights["direct"][:, None]
    masked = np.array(MASKED, np.float32)

    def forward(observations: Array) -> Array:
        rows = observations.reshape(-1, observations.shape[-1])
        scores = actor(rows)
        scores += rows.dot(direct)
        return np.where(observations[..., ALLOWED], scores.reshape(observations.shape[:-1]), masked)

    return forward


def _perceptron(weights: Mapping[str, Array], config: ModelConfig) -> Forward:
    actor, bias = _actor(weights, config), weights[f"actor.{2 * len(config.hidden)}.bias"]
    spaces, log_std = spaces_in(weights), weights.get("log_std", np.empty(0))
    mask, inputs, outputs = np.array(spaces.mask, np.int64), spaces.observation.low.size, len(bias)

    def forward(observations: Array) -> Array:
        rows = observations.reshape(len(observations), inputs)
        logits = np.empty((len(rows), outputs + len(log_std)), np.float32)
        logits[:, :outputs] = actor(rows) + bias
        logits[:, outputs:] = log_std
        if len(mask):
            logits[rows[:, mask] == 0] = MASKED
        return logits

    return forward


_IN_NUMPY = {"scorer": _scorer, "perceptron": _perceptron}
