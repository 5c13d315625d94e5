"""The user's RLModule or torch.nn.Module as a model."""

import inspect
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, MultiDiscrete
from torch import Tensor, nn

from sweeps.config.schema import ModelConfig
from sweeps.config.secrets import reveal
from sweeps.models.builtin import BoundModel, perceptron
from sweeps.models.distributions import MASKED, actions_of
from sweeps.problems.user_code.working_dir import UsersFault, fault_in
from traffic_env.arrays import Spaces

_TRIED_ROWS = 7


class OwnModel(BoundModel):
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
            self.critic = perceptron(spaces, 1, config)

    def forward(self, observations: Tensor) -> Tensor:
        logits = self._outputs(observations, values=False)[0]
        return self.completed(logits.clamp(min=MASKED), observations)

    def values(self, observations: Tensor) -> Tensor:
        return self.logits_and_values(observations)[1]

    def logits_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        logits, values = self._outputs(observations)
        if self.critic is not None:
            values = self.critic(self.inputs(observations).flatten(1))
        return self.completed(logits.clamp(min=MASKED), observations), values.reshape(-1)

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
            raise fault_in(
                forward,
                f"gives {name} of {described(logits)} for {rows} observations. "
                f"{self.spaces.action} needs the shape {' or '.join(map(str, wanted))}.",
            )
        if values is not None and shape_of(values) not in ((rows,), (rows, 1)):
            raise fault_in(
                own.compute_values if self._is_rllibs else forward,
                f"gives values of {described(values)} for {rows} observations. "
                f"They need the shape ({rows},).",
            )


def build_module(spaces: Spaces, config: ModelConfig, kind: Any) -> Any:
    """An instance of the user's class."""
    if "ModelV2" in _bases(kind) or not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise UsersFault(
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
    offered |= {"obs_space": spaces.observation, "num_outputs": actions_of(spaces.action).width}
    signature = inspect.signature(kind)
    keywords = {name: offered[name] for name in offered if name in signature.parameters}
    try:
        signature.bind(**keywords | arguments)
    except TypeError as error:
        raise fault_in(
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
        raise UsersFault(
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
