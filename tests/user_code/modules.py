"""An RLModule as users write them."""

import numpy as np
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn


class Module(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        width = self.model_config["width"]
        self.body = nn.Sequential(nn.Linear(self.observation_space.shape[0], width), nn.Tanh())
        self.logits, self.value = nn.Linear(width, self.action_space.n), nn.Linear(width, 1)

    def _forward(self, batch, **kwargs):
        return {Columns.ACTION_DIST_INPUTS: self.logits(self.body(batch[Columns.OBS]))}

    def compute_values(self, batch, embeddings=None):
        return self.value(self.body(batch[Columns.OBS])).squeeze(-1)


class Stateful(TorchRLModule, ValueFunctionAPI):
    """An LSTM whose first state is not zeros."""

    def setup(self):
        self.lstm = nn.LSTM(self.observation_space.shape[0], 16, batch_first=True)
        self.logits, self.value = nn.Linear(16, self.action_space.n), nn.Linear(16, 1)

    def get_initial_state(self):
        return {"h": np.full(16, 0.1, np.float32), "c": np.zeros(16, np.float32)}

    def _forward(self, batch, **kwargs):
        state = batch[Columns.STATE_IN]
        hidden, (h, c) = self.lstm(batch[Columns.OBS], (state["h"][None], state["c"][None]))
        return {
            Columns.ACTION_DIST_INPUTS: self.logits(hidden),
            Columns.EMBEDDINGS: hidden,
            Columns.STATE_OUT: {"h": h[0], "c": c[0]},
        }

    def compute_values(self, batch, embeddings=None):
        hidden = self._forward(batch)[Columns.EMBEDDINGS] if embeddings is None else embeddings
        return self.value(hidden).squeeze(-1)
