"""This module runs the actors of the built-in models in NumPy, from their stored weights.

On a few rows, NumPy is several times quicker than torch, and a runner need not import torch at all.
If the weights carry running statistics, the observations are standardised with them first.
"""

from collections.abc import Callable, Mapping

import numpy as np

from sweeps.config.schema import ModelConfig
from sweeps.models.distributions import MASKED
from sweeps.storage.checkpoints import spaces_in
from traffic_env.arrays import Array
from traffic_env.signals.observations import ALLOWED, CURRENT, PHASE_IDS

OBSERVED = "observed."
"""The prefix of the names under which weights store the observations' statistics."""
RETURNS = "returns."
"""The prefix for the discounted returns' statistics, which set the unit of the critic's values.

Acting does not need them.
"""
VARIANCE_EPSILON = 1e-8
"""This is added to a variance, so that standardising never divides by zero."""
MAX_DEVIATIONS = 10.0
"""A standardised observation is clipped to this many standard deviations.

That also bounds the inputs of the first batch, which is sampled before there are any statistics.
"""

Forward = Callable[[Array], Array]
ForwardStep = Callable[[Array, Array], tuple[Array, Array]]
"""A ForwardStep maps observations and recurrent states to logits and the next states."""


def scorer(weights: Mapping[str, Array], config: ModelConfig) -> ForwardStep:
    """Return a NumPy function that computes a `PhaseScorer`'s logits with these weights.

    It maps observations and recurrent states to a logit for each phase, and the unchanged states.
    """
    inputs, hidden = normalizer(weights), _hidden_layers(weights, config)
    head = weights[f"actor.{2 * len(config.hidden)}.weight"].T.copy()
    direct, masked = weights["direct"][:, None], np.array(MASKED, np.float32)
    uses_hidden = head.any()  # The pretrained policy is linear until PPO has trained it.
    phase_ids, phase_offsets = weights.get("phase_ids"), weights.get("phase_offsets")

    def forward_step(observations: Array, states: Array) -> tuple[Array, Array]:
        rows = observations.reshape(-1, observations.shape[-1])
        scores = rows.dot(direct)
        if uses_hidden:
            scores += hidden(inputs(rows)).dot(head)
        if phase_offsets is not None:
            offsets = (rows[:, -1:] * PHASE_IDS == phase_ids).dot(phase_offsets)
            scores[:, 0] += offsets[:, 0] + offsets[:, 1] * rows[:, CURRENT]
        scores = scores.reshape(observations.shape[:-1])
        return np.where(observations[..., ALLOWED], scores, masked), states

    return forward_step


def mlp(weights: Mapping[str, Array], config: ModelConfig) -> ForwardStep:
    """Return a NumPy function that computes an `MLP`'s logits with these weights.

    It maps observations and recurrent states to the logits and the unchanged states.
    """
    inputs, hidden = normalizer(weights), _hidden_layers(weights, config)
    head = _linear(weights, f"actor.{2 * len(config.hidden)}.{{}}")
    width, complete_logits = weights["spaces.observation_low"].size, _logits_completer(weights)

    def forward_step(observations: Array, states: Array) -> tuple[Array, Array]:
        rows = observations.reshape(len(observations), width)
        return complete_logits(head(hidden(inputs(rows))), rows), states

    return forward_step


def recurrent(weights: Mapping[str, Array], config: ModelConfig) -> ForwardStep:
    """Return a NumPy function that runs one step of a `RecurrentMLP` with these weights.

    It maps observations and the GRU's states to the logits and the next states.
    """
    inputs, hidden = normalizer(weights), _hidden_layers(weights, config)
    input_layer, state_layer = (_linear(weights, f"memory.{{}}_{of}h_l0") for of in "ih")
    head, size = _linear(weights, "head.{}"), config.memory
    width, complete_logits = weights["spaces.observation_low"].size, _logits_completer(weights)

    def forward_step(observations: Array, states: Array) -> tuple[Array, Array]:
        rows = observations.reshape(len(observations), width)
        features = hidden(inputs(rows))
        from_input, from_state = input_layer(features), state_layer(states)
        gates = 0.5 + 0.5 * np.tanh(0.5 * (from_input + from_state)[:, : 2 * size])  # The sigmoid.
        reset, keep = gates[:, :size], gates[:, size:]
        new = np.tanh(from_input[:, 2 * size :] + reset * from_state[:, 2 * size :])
        states = new + keep * (states - new)
        return complete_logits(head(np.concatenate([features, states], axis=1)), rows), states

    return forward_step


BY_KIND = {"scorer": scorer, "perceptron": mlp, "recurrent": recurrent}
"""The function that builds the forward step, for each built-in `Model.kind`."""


def is_normalized(weights: Mapping[str, Array]) -> bool:
    """Return whether the weights carry statistics with which to standardise observations."""
    return f"{OBSERVED}mean" in weights


def normalizer(weights: Mapping[str, Array]) -> Callable[[Array], Array]:
    """Return a function that standardises flat rows, if the weights carry statistics for that.

    Without statistics, the function returns the rows unchanged.
    """
    if not is_normalized(weights):
        return lambda rows: rows
    mean = weights[f"{OBSERVED}mean"].astype(np.float32).ravel()
    variance = weights[f"{OBSERVED}variance"]
    deviation = np.sqrt(variance + VARIANCE_EPSILON).astype(np.float32).ravel()
    return lambda rows: ((rows - mean) / deviation).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)


def _silu_of_twice(halves: Array) -> Array:
    """Return SiLU(2x) for the input x, computed as x * tanh(x) + x."""
    gated = np.tanh(halves)
    gated *= halves
    gated += halves
    return gated


_ACTIVATIONS: dict[str, Forward] = {
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
    "silu": _silu_of_twice,
}


def _linear(weights: Mapping[str, Array], name: str) -> Forward:
    """Return a linear layer. `name` is its weights' name, with {} for "weight" or "bias"."""
    matrix, bias = weights[name.format("weight")].T.copy(), weights[name.format("bias")]
    return lambda rows: rows.dot(matrix) + bias


def _hidden_layers(weights: Mapping[str, Array], config: ModelConfig) -> Forward:
    """Return a function that applies the actor's hidden layers.

    For SiLU, the weights are halved in advance, since `_silu_of_twice` takes half of the input.
    """
    activation = _ACTIVATIONS[config.activation]
    scale = 0.5 if activation is _silu_of_twice else 1.0
    names = [f"actor.{2 * layer}" for layer in range(len(config.hidden))]
    layers = [
        (weights[f"{name}.weight"].T.copy() * scale, weights[f"{name}.bias"] * scale)
        for name in names
    ]

    def forward(rows: Array) -> Array:
        for matrix, bias in layers:
            rows = rows.dot(matrix)
            rows += bias
            rows = activation(rows)
        return rows

    return forward


def _logits_completer(weights: Mapping[str, Array]) -> Callable[[Array, Array], Array]:
    """Return a function from an actor's outputs and its flat observations to the logits.

    Like `BoundModel.complete_logits`, it appends the log standard deviations of continuous actions,
    and masks forbidden discrete ones.
    """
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
