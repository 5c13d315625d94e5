"""The phase scorer's actor in plain NumPy: several times quicker than torch on a few rows."""

from collections.abc import Callable, Mapping

import numpy as np

from sweeps.config.schema import ModelConfig
from traffic_env.arrays import Array
from traffic_env.signals.observations import ALLOWED

Weights = dict[str, Array]

MASKED = -1e9
"""The logit of a phase that is not allowed. Finite, so that entropy and KL divergence are too."""

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
    "silu": lambda values: values * (0.5 + 0.5 * np.tanh(0.5 * values)),
}


class Policy:
    """Takes observations by light, phase and feature, with any number of lights and phases."""

    def __init__(self, weights: Mapping[str, Array], config: ModelConfig) -> None:
        self._activation = _ACTIVATIONS[config.activation]
        depth = len(config.hidden)
        self._layers = [
            (weights[f"actor.{2 * layer}.weight"].T.copy(), weights[f"actor.{2 * layer}.bias"])
            for layer in range(depth)
        ]
        self._head, self._direct = weights[f"actor.{2 * depth}.weight"][0], weights["direct"]

    def logits(self, observations: Array) -> Array:
        hidden = rows = observations.reshape(-1, observations.shape[-1])
        for matrix, bias in self._layers:
            hidden = self._activation(hidden @ matrix + bias)
        scores = hidden @ self._head + rows @ self._direct
        scores[rows[:, ALLOWED] == 0] = MASKED
        return scores.reshape(observations.shape[:-1])

    def __call__(self, observations: Array) -> Array:
        """The best action of each agent."""
        return self.logits(observations).argmax(axis=-1)
