"""The RLModule that `sweeps export` writes.

Its checkpoint holds this file's code, so this file imports nothing of ours.
"""

import io
from typing import Any

import torch
from gymnasium.spaces import MultiDiscrete
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch import torch_distribution as distributions
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor


class TracedModule(TorchRLModule, ValueFunctionAPI):
    """`model_config["graph"]` is TorchScript: observations and states in, one step out."""

    def setup(self) -> None:
        self.graph = torch.jit.load(io.BytesIO(self.model_config["graph"]))
        if self.action_space is None:  # A phase scorer takes any number of phases.
            self.action_dist_cls = distributions.TorchCategorical
        elif isinstance(self.action_space, MultiDiscrete):
            several, counts = distributions.TorchMultiCategorical, self.action_space.nvec.tolist()
            self.action_dist_cls = several.get_partial_dist_cls(input_lens=counts)

    def get_initial_state(self) -> dict[str, Tensor]:
        size = self.model_config["state_size"]
        return {"state": torch.zeros(size)} if size else {}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        return self._forward(batch)[Columns.VF_PREDS]

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        observations = batch[Columns.OBS].float()
        if not self.model_config["state_size"]:
            no_states = observations.new_zeros(len(observations), 0)
            logits, values, _states = self.graph(observations, no_states)
            return {Columns.ACTION_DIST_INPUTS: logits, Columns.VF_PREDS: values}
        states, steps = batch[Columns.STATE_IN]["state"], []
        for seen in observations.unbind(1):
            logits, values, states = self.graph(seen, states)
            steps.append((logits, values))
        return {
            Columns.ACTION_DIST_INPUTS: torch.stack([logits for logits, _values in steps], 1),
            Columns.VF_PREDS: torch.stack([values for _logits, values in steps], 1),
            Columns.STATE_OUT: {"state": states},
        }
