"""This module has the model of `BENCH=cluster`, which sleeps in place of learning."""

import torch
from clock import Clock


class Model(torch.nn.Module):
    """This model sleeps `row_s` for each row of a minibatch. If `heavy`, it holds the GPU too."""

    def __init__(self, clock, cpus, row_s, heavy):
        super().__init__()
        self.layer, self.row_s = torch.nn.Linear(2, 3), row_s
        self.clock, self.where = None, (clock, cpus)
        self.heavy = heavy

    def forward(self, observations):
        if torch.is_grad_enabled() and self.training:
            self.clock = self.clock or Clock(*self.where)
            self.clock.work("learning", self.row_s * len(observations), self.heavy)
        outputs = self.layer(observations)
        return outputs[:, :2], outputs[:, 2]
