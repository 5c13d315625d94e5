"""A learner: epochs of minibatches over a rollout, on RLlib's loss.

What a minibatch is drawn from: a rollout's rows, or its sequences for a recurrent model.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from torch import Tensor

from sweeps.config.schema import Config
from sweeps.models.builtin import Model, RunningMeanStd
from sweeps.models.factory import Find, load_weights, make_model, weights_of
from sweeps.models.numpy_models import RETURNS
from sweeps.ppo import rollout as rollouts
from sweeps.ppo.distributed import ProcessGroup
from sweeps.ppo.loss import ACTED, PPOLoss
from sweeps.ppo.rollout import Rollout
from sweeps.storage.checkpoints import Weights
from traffic_env.arrays import Array, Spaces

_ROWS_AT_ONCE = 8192


class RowMinibatches:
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


class SequenceMinibatches:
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


DEFAULT_MINIBATCHES = 4
# Multiplications in a minibatch that make one more thread worth its overhead.
_WORK_PER_THREAD = 8e6


class Diverged(ArithmeticError):
    """The loss or the weights are no longer finite."""


class Learner:
    """With `group`, one of several that train the same policy, each on rows of its own.

    It runs the minibatches itself: RLlib's loop takes longer than a small model's arithmetic.
    """

    def __init__(
        self,
        spaces: Spaces,
        config: Config,
        device: torch.device,
        group: ProcessGroup | None = None,
        find: Find | None = None,
        cpus: int = 1,
    ) -> None:
        self._ppo, self._group, self._cpus = config.ppo, group or ProcessGroup(device), cpus
        torch.manual_seed(config.seed)
        self._shuffler = torch.Generator().manual_seed(config.seed)
        normalizes = config.ppo.normalize_observations
        make = functools.partial(make_model, spaces, config.model, find, normalizes)
        self.loss = PPOLoss(spaces, config, make, device)
        self.model = self.loss.model
        self._returns = RunningMeanStd((1,)) if config.ppo.normalize_rewards else None
        # An RLModule's model_config is where RLlib looks for it.
        self._sequence_length = config.model.args.get("max_seq_len", config.model.max_seq_len)
        self._parameters = [p for p in self.model.parameters() if p.requires_grad]
        self._optimizer = torch.optim.Adam(self._parameters, fused=True)
        # A user's model may draw its first weights from a generator that is not torch's.
        self._group.all_reduce_mean(self._shared_tensors(), 1 / self._group.count)
        self.minibatches = 0
        """In the last update."""

    @property
    def device(self) -> torch.device:
        """Where the weights really are."""
        return self._parameters[0].device

    def update(self, rollout: rollouts.Rollout, progress: float) -> dict[str, float]:
        """Learn from a rollout, with the fraction `progress` of the budget used."""
        ppo, group = self._ppo, self._group
        lr = self._optimizer.param_groups[0]["lr"] = ppo.lr * (
            1 - progress * (1 - ppo.lr_final_fraction)
        )
        rollout = self._normalized(rollout)
        columns, sampler = self.batch(rollout)
        is_clipped = columns[Columns.ADVANTAGES].square() > ppo.vf_clip_param
        rows, total = len(columns[Columns.ACTIONS]), self._standardise(columns[Columns.ADVANTAGES])
        # All learners take the same number of steps, however uneven their rows.
        count = round(total / ppo.minibatch_size) if ppo.minibatch_size else DEFAULT_MINIBATCHES
        count = max(1, min(count, total // (2 * group.count)))
        self.minibatches = ppo.num_epochs * count if total else 0
        if not total:
            return {"lr": lr}
        work = sum(parameter.numel() for parameter in self._parameters) * rows / count
        torch.set_num_threads(min(self._cpus, max(1, int(work / _WORK_PER_THREAD))))
        penalised, losses = self.loss.kl_coeff.item() > 0, []
        self.model.train()
        for epoch in range(1, ppo.num_epochs + 1):
            order = torch.randperm(len(sampler), generator=self._shuffler).to(self.device)
            for number, chosen in enumerate(order.tensor_split(count)[::-1], start=1):
                self._optimizer.zero_grad()
                if len(chosen):
                    minibatch = sampler.minibatch(columns, chosen)
                    loss = self.loss.compute(
                        minibatch, penalised or epoch * number == self.minibatches
                    )
                    loss.backward()
                    losses.append(loss.detach())
                self._step(rows / total)
        torch.set_num_threads(1)
        group.all_reduce_mean(
            [b for b in self.model.buffers() if b.is_floating_point()], 1 / group.count
        )
        # Adam rounds differently on other instruction sets, so unlike nodes would drift apart.
        group.broadcast(self._shared_tensors())
        clipped = {"vf_clipped_share": is_clipped.float().mean().item()} if rows else {}
        return {**self._conclude(losses, rows / total), **clipped, "lr": lr}

    def batch(
        self, rollout: rollouts.Rollout
    ) -> tuple[dict[str, Tensor], RowMinibatches | SequenceMinibatches]:
        """What PPO's loss reads of each action, and the pieces that hold the observations.

        The advantages are not yet standardised.
        """
        observations = torch.tensor(rollout.observations, device=self.device)
        sampler: RowMinibatches | SequenceMinibatches
        if self.model.state_size:
            sampler = SequenceMinibatches(rollout, observations, self._sequence_length)
        else:
            sampler = RowMinibatches(rollout, observations)
        with torch.no_grad():
            values = sampler.values(self.model.eval())
        advantages = rollouts.advantages(rollout, values, self._ppo.gamma, self._ppo.lambda_)
        acted = np.flatnonzero(rollout.acted)
        arrays = {
            Columns.ACTIONS: rollout.actions,
            Columns.ACTION_DIST_INPUTS: rollout.logits,
            Columns.ADVANTAGES: advantages,
            Columns.VALUE_TARGETS: advantages + values,
        }
        columns = {key: torch.from_numpy(a[acted]).to(self.device) for key, a in arrays.items()}
        if len(acted):
            columns[Columns.ACTION_LOGP] = self.loss.logp(
                columns[Columns.ACTION_DIST_INPUTS], columns[Columns.ACTIONS]
            )
        return columns, sampler

    def weights(self) -> Weights:
        weights = weights_of(self.model)
        if self._returns is not None:
            state = self._returns.state_dict(prefix=RETURNS)
            weights.update({name: _array(tensor) for name, tensor in state.items()})
        return weights

    def start_from(self, weights: Mapping[str, Array]) -> None:
        load_weights(self.model, weights)
        names = [name for name in weights if name.startswith(RETURNS)]
        if self._returns is not None and names:
            stored = {name.removeprefix(RETURNS): torch.tensor(weights[name]) for name in names}
            self._returns.load_state_dict(stored)

    def state(self) -> dict[str, Array]:
        """All that resuming needs, as named arrays."""
        state = {f"weights/{key}": value for key, value in self.weights().items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            state |= {f"optimizer/{index}/{key}": _array(value) for key, value in moments.items()}
        return {**state, "kl_coeff": _array(self.loss.kl_coeff)}

    def restore(self, state: dict[str, Array]) -> None:
        weights: dict[str, Array] = {}
        moments: dict[int, dict[str, Tensor]] = {}
        for name, value in state.items():
            match name.split("/", 1):
                case ["weights", key]:
                    weights[key] = value
                case ["optimizer", path]:
                    index, key = path.split("/")
                    moments.setdefault(int(index), {})[key] = torch.tensor(value)
        self.start_from(weights)
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})
        if "kl_coeff" in state:
            self.loss.kl_coeff.fill_(state["kl_coeff"].item())

    def _normalized(self, rollout: rollouts.Rollout) -> rollouts.Rollout:
        """The statistics take it in first, so weights are stored with those they learned on."""
        if self.model.observed is not None:
            observations = torch.tensor(rollout.observations, device=self.device)
            self.model.observed.add(
                self.model.rows_for_statistics(observations), self._group.all_reduce
            )
        if self._returns is None:
            return rollout
        returns = rollouts.discounted_returns(rollout, self._ppo.gamma)
        self._returns.add(torch.from_numpy(returns[:, None]), self._group.all_reduce)
        return rollout._replace(rewards=rollout.rewards / self._returns.root_mean_square())

    def _step(self, share: float) -> None:
        if self._group.count > 1:
            gradients = []
            for parameter in self._parameters:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                gradients.append(parameter.grad)
            self._group.all_reduce_mean(gradients, share)
        if self._ppo.grad_clip:
            torch.nn.utils.clip_grad_norm_(self._parameters, self._ppo.grad_clip)
        self._optimizer.step()

    def _conclude(self, losses: list[Tensor], share: float) -> dict[str, float]:
        health = self.loss.stats() if losses else {}
        own_loss = torch.stack(losses).sum().item() if losses else 0.0
        # Each learner measures its own KL divergence, and their coefficients would drift apart.
        kl, loss = self._group.all_reduce([share * health.get("kl", 0.0), own_loss])
        if not math.isfinite(loss) or not all(p.isfinite().all() for p in self._parameters):
            what = "weights are no longer finite" if math.isfinite(loss) else f"loss became {loss}"
            raise Diverged(f"The {what}. A lower ppo.lr or a ppo.grad_clip may help.")
        self.loss.adapt_kl_coeff(kl)
        return {**health, "kl_coeff": self.loss.kl_coeff.item()}

    def _standardise(self, advantages: Tensor) -> int:
        """In place, and over all learners. Returns the number of their rows."""
        wide = advantages.double()
        count, total, squares = self._group.all_reduce(
            [len(wide), wide.sum().item(), wide.dot(wide).item()]
        )
        mean = total / max(1, count)
        deviation = max(0.0, squares / max(1, count) - mean**2) ** 0.5
        advantages.sub_(mean).div_(max(1e-4, deviation))
        return round(count)

    def _shared_tensors(self) -> list[Tensor]:
        return [tensor for tensor in self.model.state_dict().values() if tensor.is_floating_point()]


def _array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()
