"""The built-in models in NumPy. On a few rows that is several times quicker than torch, and a
runner need not load torch at all.

The running statistics that weights carry, and applying them in NumPy.
"""

from collections.abc import Callable, Mapping

import numpy as np

from sweeps.config.schema import ModelConfig
from sweeps.models.distributions import MASKED, spaces_in
from traffic_env.arrays import Array
from traffic_env.signals.observations import ALLOWED

OBSERVED = "observed."
"""The start of the names of the observations' statistics."""
RETURNS = "returns."
"""The same for the discounted returns. They fix the critic's unit, and acting needs none."""
LEAST_VARIANCE = 1e-8
MOST_DEVIATIONS = 10.0
"""Also bounds the first batch's inputs, which is sampled before there are any statistics."""


def is_normalized(weights: Mapping[str, Array]) -> bool:
    return f"{OBSERVED}mean" in weights


def normalizer(weights: Mapping[str, Array]) -> Callable[[Array], Array]:
    """For flat rows. It does nothing if the weights have no statistics."""
    if not is_normalized(weights):
        return lambda rows: rows
    mean = weights[f"{OBSERVED}mean"].astype(np.float32).ravel()
    deviation = np.sqrt(weights[f"{OBSERVED}variance"] + LEAST_VARIANCE).astype(np.float32).ravel()
    return lambda rows: ((rows - mean) / deviation).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)


Forward = Callable[[Array], Array]
ForwardStep = Callable[[Array, Array], tuple[Array, Array]]
"""From observations and recurrent states to logits and the next states."""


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


def scorer(weights: Mapping[str, Array], config: ModelConfig) -> ForwardStep:
    inputs, hidden = normalizer(weights), _hidden_layers(weights, config)
    head = weights[f"actor.{2 * len(config.hidden)}.weight"].T.copy()
    direct, masked = weights["direct"][:, None], np.array(MASKED, np.float32)

    def forward_step(observations: Array, states: Array) -> tuple[Array, Array]:
        rows = observations.reshape(-1, observations.shape[-1])
        scores = hidden(inputs(rows)).dot(head)
        scores += rows.dot(direct)
        scores = scores.reshape(observations.shape[:-1])
        return np.where(observations[..., ALLOWED], scores, masked), states

    return forward_step


def mlp(weights: Mapping[str, Array], config: ModelConfig) -> ForwardStep:
    inputs, hidden = normalizer(weights), _hidden_layers(weights, config)
    head = _linear(weights, f"actor.{2 * len(config.hidden)}.{{}}")
    width, completed = weights["spaces.observation_low"].size, _completion(weights)

    def forward_step(observations: Array, states: Array) -> tuple[Array, Array]:
        rows = observations.reshape(len(observations), width)
        return completed(head(hidden(inputs(rows))), rows), states

    return forward_step


def recurrent(weights: Mapping[str, Array], config: ModelConfig) -> ForwardStep:
    inputs, hidden = normalizer(weights), _hidden_layers(weights, config)
    of_features, of_states = (_linear(weights, f"memory.{{}}_{of}h_l0") for of in "ih")
    head, size = _linear(weights, "head.{}"), config.memory
    width, completed = weights["spaces.observation_low"].size, _completion(weights)

    def forward_step(observations: Array, states: Array) -> tuple[Array, Array]:
        rows = observations.reshape(len(observations), width)
        features = hidden(inputs(rows))
        seen, held = of_features(features), of_states(states)
        gates = 0.5 + 0.5 * np.tanh(0.5 * (seen + held)[:, : 2 * size])  # The sigmoid.
        reset, keep = gates[:, :size], gates[:, size:]
        new = np.tanh(seen[:, 2 * size :] + reset * held[:, 2 * size :])
        states = new + keep * (states - new)
        return completed(head(np.concatenate([features, states], axis=1)), rows), states

    return forward_step


BY_KIND = {"scorer": scorer, "perceptron": mlp, "recurrent": recurrent}


def _linear(weights: Mapping[str, Array], name: str) -> Forward:
    """`name` has {} in place of the words weight and bias."""
    matrix, bias = weights[name.format("weight")].T.copy(), weights[name.format("bias")]
    return lambda rows: rows.dot(matrix) + bias


def _hidden_layers(weights: Mapping[str, Array], config: ModelConfig) -> Forward:
    activation = _ACTIVATIONS[config.activation]
    scale = 0.5 if activation is _silu_of_twice else 1.0
    layers = [
        (
            weights[f"actor.{2 * layer}.weight"].T.copy() * scale,
            weights[f"actor.{2 * layer}.bias"] * scale,
        )
        for layer in range(len(config.hidden))
    ]

    def forward(rows: Array) -> Array:
        for matrix, bias in layers:
            rows = rows.dot(matrix)
            rows += bias
            rows = activation(rows)
        return rows

    return forward


def _completion(weights: Mapping[str, Array]) -> Callable[[Array, Array], Array]:
    """As `BoundModel.complete_logits`."""
    mask, log_std = np.array(spaces_in(weights).mask, np.int64), weights.get("log_std", np.empty(0))

    def complete_logits(outputs: Array, rows: Array) -> Array:
        count = outputs.shape[1]
        logits = np.empty((len(rows), count + len(log_std)), np.float32)
        logits[:, :count] = outputs
        logits[:, count:] = log_std
        if len(mask):
            logits[rows[:, mask] == 0] = MASKED
        return logits

    return complete_logits
