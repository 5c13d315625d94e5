"""Behaviour cloning: teaching the phase scorer to choose as another controller did."""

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


def imitate(weights: Weights, config: Config, shown: Sequence[Demonstration]) -> Weights:
    """The critic stays as it is. `config` is the one that the weights were trained with."""
    assert isinstance(config.scenario, SignalsConfig)
    observations = torch.tensor(np.concatenate([each.observations for each in shown]))
    actions = torch.tensor(np.concatenate([each.actions for each in shown]))
    if not len(actions):
        return weights
    torch.set_num_threads(1)
    model = PhaseScorer(OBSERVATIONS[config.scenario.observation], config.model)
    load_weights(model, weights)
    optimizer = torch.optim.Adam(model.parameters(), _LR)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, _UPDATES)
    dice = torch.Generator().manual_seed(0)
    for _ in range(_UPDATES):
        rows = torch.randint(len(actions), (_MINIBATCH,), generator=dice)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(observations[rows]), actions[rows]).backward()
        optimizer.step()
        schedule.step()
    return weights_of(model)
