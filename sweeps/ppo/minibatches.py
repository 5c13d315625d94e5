"""What a minibatch is drawn from: a rollout's rows, or its sequences for a recurrent model."""

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from torch import Tensor

from sweeps.models.factory import Model
from sweeps.ppo.rollout import Rollout
from traffic_env.arrays import Array

ACTED = "acted"
"""The column that tells which steps of a minibatch's sequences its other columns belong to."""
_ROWS_AT_ONCE = 8192


class Rows:
    def __init__(self, rollout: Rollout, observations: Tensor) -> None:
        self._all = observations
        acted = torch.from_numpy(np.flatnonzero(rollout.acted)).to(observations.device)
        self._acted = observations.index_select(0, acted)

    def __len__(self) -> int:
        return len(self._acted)

    def values(self, model: Model) -> Array:
        """For each row of the rollout."""
        values = np.zeros(len(self._all), np.float32)
        for start in range(0, len(values), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            values[part] = model.values(self._all[part]).cpu().numpy()
        return values

    def minibatch(self, columns: dict[str, Tensor], chosen: Tensor) -> dict[str, Tensor]:
        """`columns` have an entry for each row with an action."""
        columns = {**columns, Columns.OBS: self._acted}
        return {key: column.index_select(0, chosen) for key, column in columns.items()}


class Sequences:
    """Each begins with the state that the runner had there, and is padded with zeros."""

    def __init__(self, rollout: Rollout, observations: Tensor, length: int) -> None:
        self._table, self._rows = cut(rollout, length), len(observations)
        device = observations.device
        # The padding's index, -1, finds the entry that is appended to each of these.
        padded = torch.cat([observations, observations.new_zeros(1, *observations.shape[1:])])
        places = np.append(np.where(rollout.acted, np.cumsum(rollout.acted) - 1, -1), -1)
        self._observations = padded[torch.from_numpy(self._table).to(device)]
        self._places = torch.from_numpy(places[self._table[:, :-1]]).to(device)
        self._states = torch.from_numpy(rollout.states[self._table[:, 0]]).to(device)

    def __len__(self) -> int:
        return len(self._table)

    def values(self, model: Model) -> Array:
        values = np.zeros(self._rows + 1, np.float32)
        at_once = max(1, _ROWS_AT_ONCE // self._table.shape[1])
        for start in range(0, len(self), at_once):
            part = slice(start, start + at_once)
            found = model.unroll(self._observations[part], self._states[part])[1]
            values[self._table[part]] = found.cpu().numpy()
        return values[:-1]

    def minibatch(self, columns: dict[str, Tensor], chosen: Tensor) -> dict[str, Tensor]:
        places = self._places[chosen]
        acted = places >= 0
        return {
            **{key: column[places[acted]] for key, column in columns.items()},
            Columns.OBS: self._observations[chosen, :-1],
            Columns.STATE_IN: self._states[chosen],
            ACTED: acted,
        }


def cut(rollout: Rollout, length: int) -> Array:
    """The rows of each sequence, then -1. None reaches from one life or fragment into another.

    A sequence has up to `length` actions. The last of a life also has the row that bootstraps.
    """
    tables = [np.empty((0, length + 1), np.int64)]
    starts = np.setdiff1d(np.flatnonzero(rollout.acted), rollout.next_row)
    next_row, acted = np.append(rollout.next_row, -1), np.append(rollout.acted, False)
    while len(starts):
        columns = [starts]
        for _ in range(length):
            columns.append(next_row[columns[-1]])
        goes_on = acted[columns[-1]]
        starts, columns[-1] = columns[-1][goes_on], np.where(goes_on, -1, columns[-1])
        tables.append(np.stack(columns, axis=1))
    return np.concatenate(tables)
