"""This module defines the RLModule that `sweeps export` writes into an RLlib checkpoint.

The checkpoint holds this file's code, pickled by value, so this file must import nothing of ours.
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
    """A TracedModule is an RLModule that runs a policy which was traced to TorchScript.

    `model_config["graph"]` holds the TorchScript. It maps one step's observations and recurrent
    states to logits, values and the next states.
    """

    def setup(self) -> None:
        """Load the TorchScript policy, and choose an action distribution where RLlib has none."""
        self.graph = torch.jit.load(io.BytesIO(self.model_config["graph"]))
        if self.action_space is None:  # A phase scorer takes any number of phases.
            self.action_dist_cls = distributions.TorchCategorical
        elif isinstance(self.action_space, MultiDiscrete):
            distribution = distributions.TorchMultiCategorical
            counts = self.action_space.nvec.tolist()
            self.action_dist_cls = distribution.get_partial_dist_cls(input_lens=counts)

    def get_initial_state(self) -> dict[str, Tensor]:
        """Return a state of zeros, or an empty dict if the policy is not recurrent."""
        size = self.model_config["state_size"]
        return {"state": torch.zeros(size)} if size else {}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        """Return the critic's value of each observation in the batch."""
        return self._forward(batch)[Columns.VF_PREDS]

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        """Run the TorchScript policy on a batch, and return its logits and values.

        A recurrent policy runs step by step along the time axis, and also returns its last state.
        """
        observations = batch[Columns.OBS].float()
        if not self.model_config["state_size"]:
            no_states = observations.new_zeros(len(observations), 0)
            logits, values, _states = self.graph(observations, no_states)
            return {Columns.ACTION_DIST_INPUTS: logits, Columns.VF_PREDS: values}
        states, steps = batch[Columns.STATE_IN]["state"], []
        for step_observations in observations.unbind(1):
            logits, values, states = self.graph(step_observations, states)
            steps.append((logits, values))
        return {
            Columns.ACTION_DIST_INPUTS: torch.stack([logits for logits, _values in steps], 1),
            Columns.VF_PREDS: torch.stack([values for _logits, values in steps], 1),
            Columns.STATE_OUT: {"state": states},
        }
