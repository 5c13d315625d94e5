"""The user's RLModule or torch.nn.Module as a model.

The user's stateful RLModule as a model.
"""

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

_TRIED_ROWS = 7


class CustomModel(BoundModel):
    """Adds what the user's model leaves out: a critic, or the spread of continuous actions."""

    kind = "users"

    def __init__(self, spaces: Spaces, config: ModelConfig, module: Any) -> None:
        super().__init__(spaces)
        self._is_rllibs = _is_rllibs(type(module))
        self.own = module
        self.critic = None
        box = spaces.observation
        rows = torch.tensor(np.clip(np.float32(0), box.low, box.high))
        with torch.no_grad():
            logits, values = self.eval()._outputs(rows.expand(_TRIED_ROWS, *box.shape).clone())
        self._check(logits, values)
        if self.means and logits.shape[1] == self.means:
            self.log_std = nn.Parameter(torch.zeros(self.means))
        if values is None:
            self.critic = mlp(spaces, 1, config)

    def forward(self, observations: Tensor) -> Tensor:
        logits = self._outputs(observations, values=False)[0]
        return self.complete_logits(logits.clamp(min=MASKED), observations)

    def values(self, observations: Tensor) -> Tensor:
        return self.logits_and_values(observations)[1]

    def logits_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        logits, values = self._outputs(observations)
        if self.critic is not None:
            values = self.critic(self.inputs(observations).flatten(1))
        return self.complete_logits(logits.clamp(min=MASKED), observations), values.reshape(-1)

    def _outputs(self, observations: Tensor, values: bool = True) -> tuple[Any, Any]:
        inputs = self.inputs(observations)
        if not self._is_rllibs:
            outputs = self.own(inputs)
            return tuple(outputs) if _is_pair(outputs) else (outputs, None)
        batch = {"obs": inputs}
        outputs, found = (
            self._trained(batch) if values else (self.own.forward_exploration(batch), None)
        )
        return outputs.get("action_dist_inputs") if isinstance(outputs, dict) else None, found

    def _trained(self, batch: dict[str, Any]) -> tuple[Any, Any]:
        """An RLModule's outputs for training, and its values if it has any."""
        outputs = self.own.forward_train(batch)
        if not (isinstance(outputs, dict) and hasattr(self.own, "compute_values")):
            return outputs, None
        return outputs, self.own.compute_values(batch, embeddings=outputs.get("embeddings"))

    def _check(self, logits: Any, values: Any) -> None:
        assert self.spaces is not None
        own, rows = type(self.own), _TRIED_ROWS
        names = ("_forward_train", "_forward") if self._is_rllibs else ("forward",)
        forward = next((vars(own)[n] for n in names if n in vars(own)), getattr(own, names[-1]))
        wanted = [(rows, width) for width in (self.width, self.means) if width]
        if shape_of(logits) not in wanted:
            name = "action_dist_inputs" if self._is_rllibs else "logits"
            raise error_in(
                forward,
                f"gives {name} of {described(logits)} for {rows} observations. "
                f"{self.spaces.action} needs the shape {' or '.join(map(str, wanted))}.",
            )
        if values is not None and shape_of(values) not in ((rows,), (rows, 1)):
            raise error_in(
                own.compute_values if self._is_rllibs else forward,
                f"gives values of {described(values)} for {rows} observations. "
                f"They need the shape ({rows},).",
            )


def build_module(spaces: Spaces, config: ModelConfig, kind: Any) -> Any:
    """An instance of the user's class."""
    if "ModelV2" in _bases(kind) or not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise UserCodeError(
            f"model.module is {config.module}, but must be a torch.nn.Module or a "
            "TorchRLModule. docs/own-code.md shows how a ModelCatalog model carries over."
        )
    arguments = reveal(config.args)
    offered: dict[str, Any] = {
        "observation_space": spaces.observation,
        "action_space": spaces.action,
    }
    maker: Any = kind
    if _is_rllibs(kind):
        return _checked_rl_module(maker(**offered, model_config=arguments), spaces)
    offered |= {
        "obs_space": spaces.observation,
        "num_outputs": distribution_for(spaces.action).width,
    }
    signature = inspect.signature(kind)
    keywords = {name: offered[name] for name in offered if name in signature.parameters}
    try:
        signature.bind(**keywords | arguments)
    except TypeError as error:
        raise error_in(
            maker.__init__,
            f"cannot be called: {error}. It is given model.args, and whichever of "
            "observation_space, action_space and num_outputs it names.",
        ) from None
    return maker(**keywords | arguments)


def is_stateful(module: Any) -> bool:
    return _is_rllibs(type(module)) and module.is_stateful()


def _is_rllibs(kind: Any) -> bool:
    return "RLModule" in _bases(kind)


def _bases(kind: Any) -> set[str]:
    return {base.__name__ for base in getattr(kind, "__mro__", ())}


def _checked_rl_module(module: Any, spaces: Spaces) -> Any:
    kind = type(module)
    usual = {Box: "DiagGaussian", MultiDiscrete: "MultiCategorical"}.get(type(spaces.action))
    try:
        own = module.get_train_action_dist_cls()
    except ValueError:  # It names none, and RLlib has no default for its space.
        return module
    if f"Torch{usual or 'Categorical'}" not in {base.__name__ for base in own.__mro__[:2]}:
        raise UserCodeError(
            f"{kind.__name__} has the action distribution {own.__name__}. Only RLlib's default "
            f"for {spaces.action} is supported."
        )
    return module


def _is_pair(outputs: Any) -> bool:
    return isinstance(outputs, tuple | list) and len(outputs) == 2


def shape_of(output: Any) -> tuple[int, ...] | None:
    return tuple(output.shape) if isinstance(output, Tensor) else None


def described(output: Any) -> str:
    return (
        f"shape {shape_of(output)}"
        if isinstance(output, Tensor)
        else f"type {type(output).__name__}"
    )


class StatefulCustomModel(CustomModel):
    """Our state is the module's nested one, flattened, less its initial value."""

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
        batch = self._batch(observations[:, None], states + self.initial)
        outputs = self.own.forward_exploration(batch)
        logits = outputs["action_dist_inputs"][:, 0].clamp(min=MASKED)
        return self.complete_logits(logits, observations), self._flat(outputs["state_out"])

    def unroll(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        outputs, values = self._trained(self._batch(observations, states + self.initial))
        if self.critic is not None:
            values = self.critic(self.inputs(observations).flatten(2))
        logits = self.complete_logits(outputs["action_dist_inputs"].clamp(min=MASKED), observations)
        return logits, values.reshape(observations.shape[:2])

    def _outputs(self, observations: Tensor, values: bool = True) -> tuple[Any, Any]:
        """As sequences of one step, which is how the module is first checked."""
        rows = len(observations)
        batch = self._batch(observations[:, None], torch.zeros(rows, self.state_size))
        after = self.own.forward_exploration(batch).get("state_out")
        wanted = tree.map_structure(shape_of, batch["state_in"])
        if tree.flatten(tree.map_structure(shape_of, after)) != tree.flatten(wanted):
            raise error_in(
                type(self.own).get_initial_state,
                f"makes the model stateful, so its forward methods must return a state_out with "
                f"the shapes {wanted} for {rows} sequences.",
            )
        outputs, found = self._trained(batch)
        logits = outputs.get("action_dist_inputs")
        if (shape_of(logits) or ())[:2] != (rows, 1):
            raise error_in(
                type(self.own).get_initial_state,
                f"makes the model stateful, so its action_dist_inputs need a time axis after the "
                f"first. They are of {described(logits)}.",
            )
        return logits[:, 0], found if found is None else found.flatten()

    def _batch(self, observations: Tensor, states: Tensor) -> dict[str, Any]:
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

    def _flat(self, state: Any) -> Tensor:
        return torch.cat([part.flatten(1) for part in tree.flatten(state)], 1) - self.initial
