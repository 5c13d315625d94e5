"""This module trains the phase scorer to choose as another controller did (behaviour cloning)."""

from collections.abc import Sequence

import numpy as np
import torch

from sweeps.config.schema import Config, SignalsConfig
from sweeps.models.builtin import PhaseScorer
from sweeps.models.factory import load_weights, weights_of
from sweeps.storage.checkpoints import Weights
from traffic_env.signals.demonstrations import Demonstration
from traffic_env.signals.observations import OBSERVATIONS

_MINIBATCH = 256
_UPDATES = 1500
_LR = 3e-3


def imitate(weights: Weights, config: Config, demonstrations: Sequence[Demonstration]) -> Weights:
    """Train a phase scorer to take the demonstrated actions, and return its new weights.

    The critic stays as it is. `config` is the config that `weights` were trained with.
    """
    assert isinstance(config.scenario, SignalsConfig)
    observations = torch.tensor(np.concatenate([each.observations for each in demonstrations]))
    actions = torch.tensor(np.concatenate([each.actions for each in demonstrations]))
    if not len(actions):
        return weights
    torch.set_num_threads(1)
    model = PhaseScorer(OBSERVATIONS[config.scenario.observation], config.model)
    load_weights(model, weights)
    optimizer = torch.optim.Adam(model.parameters(), _LR)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, _UPDATES)
    generator = torch.Generator().manual_seed(0)
    for _ in range(_UPDATES):
        rows = torch.randint(len(actions), (_MINIBATCH,), generator=generator)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(observations[rows]), actions[rows]).backward()
        optimizer.step()
        schedule.step()
    return weights_of(model)
