"""This module builds and checks the user's RLModule or nn.Module, and wraps it as a `Model`."""

import inspect
from typing import Any

import numpy as np
import torch
import tree
from gymnasium.spaces import Box, MultiDiscrete
from torch import Tensor, nn

from sweeps.config.schema import ModelConfig
from sweeps.config.secrets import reveal
from sweeps.models.builtin import BoundModel, mlp
from sweeps.models.distributions import MASKED, distribution_for
from sweeps.problems.user_code.working_dir import UserCodeError, error_in
from traffic_env.arrays import Spaces

_CHECK_ROWS = 7
"""The number of observations on which the shapes of a new model's outputs are checked."""


class CustomModel(BoundModel):
    """A CustomModel wraps the user's module, which it holds as `own`, as a `Model`.

    It adds what the module leaves out: a critic, or the log standard deviations of continuous
    actions. The constructor raises `UserCodeError` if the module's outputs have the wrong shapes.
    """

    kind = "users"

    def __init__(self, spaces: Spaces, config: ModelConfig, module: Any) -> None:
        super().__init__(spaces)
        self._wraps_rl_module = _is_rl_module(type(module))
        self.own = module
        self.critic = None
        box = spaces.observation
        rows = torch.tensor(np.clip(np.float32(0), box.low, box.high))
        with torch.no_grad():
            logits, values = self.eval()._outputs(rows.expand(_CHECK_ROWS, *box.shape).clone())
        self._check(logits, values)
        if self.means and logits.shape[1] == self.means:
            self.log_std = nn.Parameter(torch.zeros(self.means))
        if values is None:
            self.critic = mlp(spaces, 1, config)

    def forward(self, observations: Tensor) -> Tensor:
        """Return the logits for each observation."""
        logits = self._outputs(observations, values=False)[0]
        return self.complete_logits(logits.clamp(min=MASKED), observations)

    def values(self, observations: Tensor) -> Tensor:
        """Return the critic's value of each observation."""
        return self.logits_and_values(observations)[1]

    def logits_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return the action logits and the critic's value for each observation.

        If the user's module has no critic, the values come from the one that this wrapper adds.
        """
        logits, values = self._outputs(observations)
        if self.critic is not None:
            values = self.critic(self.inputs(observations).flatten(1))
        return self.complete_logits(logits.clamp(min=MASKED), observations), values.reshape(-1)

    def _outputs(self, observations: Tensor, values: bool = True) -> tuple[Any, Any]:
        """Call the user's module, and return its logits and its critic's values, both unchecked.

        The values are None if the module gives none. With `values=False`, an RLModule is not asked
        for them.
        """
        inputs = self.inputs(observations)
        if not self._wraps_rl_module:
            outputs = self.own(inputs)
            return tuple(outputs) if _is_pair(outputs) else (outputs, None)
        batch = {"obs": inputs}
        outputs, critic_values = (
            self._forward_train(batch) if values else (self.own.forward_exploration(batch), None)
        )
        logits = outputs.get("action_dist_inputs") if isinstance(outputs, dict) else None
        return logits, critic_values

    def _forward_train(self, batch: dict[str, Any]) -> tuple[Any, Any]:
        """Return the outputs of the user's `forward_train`, and the critic's values or None.

        The values come from the RLModule's `compute_values`, if it has one.
        """
        outputs = self.own.forward_train(batch)
        if not (isinstance(outputs, dict) and hasattr(self.own, "compute_values")):
            return outputs, None
        return outputs, self.own.compute_values(batch, embeddings=outputs.get("embeddings"))

    def _check(self, logits: Any, values: Any) -> None:
        """Raise if the `logits` or critic's `values` from the user's module have the wrong shape.

        Both are its outputs for `_CHECK_ROWS` observations, and `values` may be None. The error
        names the file and line of the user's method.
        """
        assert self.spaces is not None
        cls, rows = type(self.own), _CHECK_ROWS
        names = ("_forward_train", "_forward") if self._wraps_rl_module else ("forward",)
        forward = next((vars(cls)[n] for n in names if n in vars(cls)), getattr(cls, names[-1]))
        expected = [(rows, width) for width in (self.width, self.means) if width]
        if _shape_of(logits) not in expected:
            name = "action_dist_inputs" if self._wraps_rl_module else "logits"
            raise error_in(
                forward,
                f"gives {name} of {_describe(logits)} for {rows} observations. "
                f"{self.spaces.action} needs the shape {' or '.join(map(str, expected))}.",
            )
        if values is not None and _shape_of(values) not in ((rows,), (rows, 1)):
            raise error_in(
                cls.compute_values if self._wraps_rl_module else forward,
                f"gives values of {_describe(values)} for {rows} observations. "
                f"They need the shape ({rows},).",
            )


class StatefulCustomModel(CustomModel):
    """A StatefulCustomModel wraps the user's stateful RLModule as a recurrent `Model`.

    The model's state is the module's nested state, flattened, minus its initial value. So it starts
    as zeros, like that of every other model.
    """

    def __init__(self, spaces: Spaces, config: ModelConfig, module: Any) -> None:
        self._structure = tree.map_structure(
            lambda part: torch.as_tensor(part).detach(), module.get_initial_state()
        )
        parts = tree.flatten(self._structure)
        self.state_size = sum(part.numel() for part in parts)
        super().__init__(spaces, config, module)
        self.initial: Tensor
        self.register_buffer("initial", torch.cat([p.flatten() for p in parts]).float())

    def forward_step(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits for one step, and the recurrent states after that step."""
        batch = self._batch(observations[:, None], states + self.initial)
        outputs = self.own.forward_exploration(batch)
        logits = outputs["action_dist_inputs"][:, 0].clamp(min=MASKED)
        return self.complete_logits(logits, observations), self._flatten_state(outputs["state_out"])

    def unroll(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """Run the user's module over sequences, and return the logits and values of every step.

        `observations` are indexed by sequence and step, and `states` holds the flat recurrent state
        at the start of each sequence.
        """
        outputs, values = self._forward_train(self._batch(observations, states + self.initial))
        if self.critic is not None:
            values = self.critic(self.inputs(observations).flatten(2))
        logits = self.complete_logits(outputs["action_dist_inputs"].clamp(min=MASKED), observations)
        return logits, values.reshape(observations.shape[:2])

    def _outputs(self, observations: Tensor, values: bool = True) -> tuple[Any, Any]:
        """Run the module on sequences of one step, and return its logits and values.

        Only the constructor's check calls this. It raises an error if the module's `state_out` or
        time axis is wrong.
        """
        rows = len(observations)
        batch = self._batch(observations[:, None], torch.zeros(rows, self.state_size))
        state_out = self.own.forward_exploration(batch).get("state_out")
        expected = tree.map_structure(_shape_of, batch["state_in"])
        if tree.flatten(tree.map_structure(_shape_of, state_out)) != tree.flatten(expected):
            raise error_in(
                type(self.own).get_initial_state,
                f"makes the model stateful, so its forward methods must return a state_out with "
                f"the shapes {expected} for {rows} sequences.",
            )
        outputs, critic_values = self._forward_train(batch)
        logits = outputs.get("action_dist_inputs")
        if (_shape_of(logits) or ())[:2] != (rows, 1):
            raise error_in(
                type(self.own).get_initial_state,
                f"makes the model stateful, so its action_dist_inputs need a time axis after the "
                f"first. They are of {_describe(logits)}.",
            )
        return logits[:, 0], critic_values if critic_values is None else critic_values.flatten()

    def _batch(self, observations: Tensor, states: Tensor) -> dict[str, Any]:
        """Return RLlib's input batch for sequences of observations and their flat first states."""
        parts = tree.flatten(self._structure)
        columns = states.split([part.numel() for part in parts], dim=1)
        shaped = [
            column.reshape(-1, *part.shape).contiguous()
            for column, part in zip(columns, parts, strict=True)
        ]
        return {
            "obs": self.inputs(observations),
            "state_in": tree.unflatten_as(self._structure, shaped),
            "seq_lens": torch.full_like(states[:, 0], observations.shape[1], dtype=torch.long),
        }

    def _flatten_state(self, state: Any) -> Tensor:
        """Return the module's nested state as flat rows, minus the initial state."""
        return torch.cat([part.flatten(1) for part in tree.flatten(state)], 1) - self.initial


def build_module(spaces: Spaces, config: ModelConfig, cls: Any) -> Any:
    """Return an instance of the user's model class, built with the spaces and `model.args`.

    Raises:
        UserCodeError: If the class is not supported, or does not take these arguments.
    """
    if "ModelV2" in _bases(cls) or not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise UserCodeError(
            f"model.module is {config.module}, but must be a torch.nn.Module or a "
            "TorchRLModule. docs/own-code.md shows how a ModelCatalog model carries over."
        )
    arguments = reveal(config.args)
    offered: dict[str, Any] = {
        "observation_space": spaces.observation,
        "action_space": spaces.action,
    }
    constructor: Any = cls
    if _is_rl_module(cls):
        return _checked_rl_module(constructor(**offered, model_config=arguments), spaces)
    offered["obs_space"] = spaces.observation
    offered["num_outputs"] = distribution_for(spaces.action).width
    signature = inspect.signature(cls)
    keywords = {name: offered[name] for name in offered if name in signature.parameters}
    try:
        signature.bind(**keywords | arguments)
    except TypeError as error:
        raise error_in(
            constructor.__init__,
            f"cannot be called: {error}. It is given model.args, and whichever of "
            "observation_space, action_space and num_outputs it names.",
        ) from None
    return constructor(**keywords | arguments)


def is_stateful(module: Any) -> bool:
    """Return whether the user's module is an RLModule with a recurrent state."""
    return _is_rl_module(type(module)) and module.is_stateful()


def _is_rl_module(cls: Any) -> bool:
    return "RLModule" in _bases(cls)


def _bases(cls: Any) -> set[str]:
    """Return the names of a class and its bases, which identify it without importing RLlib."""
    return {base.__name__ for base in getattr(cls, "__mro__", ())}


def _checked_rl_module(module: Any, spaces: Spaces) -> Any:
    """Return the RLModule, or raise an error if its action distribution is not RLlib's default."""
    cls = type(module)
    usual = {Box: "DiagGaussian", MultiDiscrete: "MultiCategorical"}.get(type(spaces.action))
    try:
        dist_cls = module.get_train_action_dist_cls()
    except ValueError:  # The module names none, and RLlib has no default for its space.
        return module
    if f"Torch{usual or 'Categorical'}" not in {base.__name__ for base in dist_cls.__mro__[:2]}:
        raise UserCodeError(
            f"{cls.__name__} has the action distribution {dist_cls.__name__}. Only RLlib's default "
            f"for {spaces.action} is supported."
        )
    return module


def _is_pair(outputs: Any) -> bool:
    return isinstance(outputs, tuple | list) and len(outputs) == 2


def _shape_of(output: Any) -> tuple[int, ...] | None:
    return tuple(output.shape) if isinstance(output, Tensor) else None


def _describe(output: Any) -> str:
    """Return a tensor's shape, or the type of anything else, as words for an error message."""
    shape = _shape_of(output)
    return f"type {type(output).__name__}" if shape is None else f"shape {shape}"
