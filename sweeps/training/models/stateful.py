"""The user's stateful RLModule as a model."""

from typing import Any

import torch
import tree
from torch import Tensor

from sweeps.config.schema import ModelConfig
from sweeps.models.custom import OwnModel, described, shape_of
from sweeps.models.distributions import MASKED
from sweeps.problems.user_code.working_dir import fault_in
from traffic_env.arrays import Spaces


class StatefulModel(OwnModel):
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

    def advance(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        batch = self._batch(observations[:, None], states + self.initial)
        outputs = self.own.forward_exploration(batch)
        logits = outputs["action_dist_inputs"][:, 0].clamp(min=MASKED)
        return self.completed(logits, observations), self._flat(outputs["state_out"])

    def unroll(self, observations: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        outputs, values = self._trained(self._batch(observations, states + self.initial))
        if self.critic is not None:
            values = self.critic(self.inputs(observations).flatten(2))
        logits = self.completed(outputs["action_dist_inputs"].clamp(min=MASKED), observations)
        return logits, values.reshape(observations.shape[:2])

    def _outputs(self, observations: Tensor, values: bool = True) -> tuple[Any, Any]:
        """As sequences of one step, which is how the module is first checked."""
        rows = len(observations)
        batch = self._batch(observations[:, None], torch.zeros(rows, self.state_size))
        after = self.own.forward_exploration(batch).get("state_out")
        wanted = tree.map_structure(shape_of, batch["state_in"])
        if tree.flatten(tree.map_structure(shape_of, after)) != tree.flatten(wanted):
            raise fault_in(
                type(self.own).get_initial_state,
                f"makes the model stateful, so its forward methods must return a state_out with "
                f"the shapes {wanted} for {rows} sequences.",
            )
        outputs, found = self._trained(batch)
        logits = outputs.get("action_dist_inputs")
        if (shape_of(logits) or ())[:2] != (rows, 1):
            raise fault_in(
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
