"""This module updates a policy from a rollout, in epochs of minibatches on RLlib's PPO loss.

A minibatch is drawn from the rollout's rows, or from sequences of rows if the model is recurrent.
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

DEFAULT_MINIBATCHES = 4
"""The number of minibatches in an epoch if `ppo.minibatch_size` is not set."""
_ROWS_AT_ONCE = 8192
"""The critic evaluates a rollout in chunks of about this many rows."""
_WORK_PER_THREAD = 8e6
"""One more thread is worth its overhead for this many multiplications in a minibatch."""


class Diverged(ArithmeticError):
    """This error means that the loss or the weights have become infinite or NaN."""


class Learner:
    """A Learner holds a model and its optimiser, and updates the model with PPO.

    With `group`, it is one of several learners that train the same policy, each on its own rows.
    `find` looks up the user's model class by name, and `cpus` limits torch's threads.

    The learner loops over the minibatches itself, because RLlib's loop takes longer than a small
    model's arithmetic.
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
        self._shuffle_generator = torch.Generator().manual_seed(config.seed)
        normalizes = config.ppo.normalize_observations
        make = functools.partial(make_model, spaces, config.model, find, normalizes)
        self.loss = PPOLoss(spaces, config, make, device)
        self.model = self.loss.model
        self._returns = RunningMeanStd((1,)) if config.ppo.normalize_rewards else None
        # RLlib reads max_seq_len from an RLModule's model_config, which is `model.args` here.
        self._sequence_length = config.model.args.get("max_seq_len", config.model.max_seq_len)
        self._parameters = [p for p in self.model.parameters() if p.requires_grad]
        self._optimizer = torch.optim.Adam(self._parameters, fused=True)
        # A user's model may draw its first weights from a generator that is not torch's.
        self._group.all_reduce_mean(self._shared_tensors(), 1 / self._group.count)
        self.minibatches = 0
        """The number of minibatches in the last update, over all epochs."""

    @property
    def device(self) -> torch.device:
        """Return the device that the model's weights are really on."""
        return self._parameters[0].device

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        """Train the model on a rollout for `ppo.num_epochs`, and return the update's metrics.

        `progress` is the fraction of the budget used, which sets the learning rate.

        Raises:
            Diverged: If the loss or the weights become infinite or NaN.
        """
        ppo, group = self._ppo, self._group
        lr = ppo.lr * (1 - progress * (1 - ppo.lr_final_fraction))
        self._optimizer.param_groups[0]["lr"] = lr
        rollout = self._normalize(rollout)
        columns, source = self.build_batch(rollout)
        is_clipped = columns[Columns.ADVANTAGES].square() > ppo.vf_clip_param
        rows = len(columns[Columns.ACTIONS])
        total = self._standardize_advantages(columns[Columns.ADVANTAGES])
        # All learners take the same number of gradient steps, however many rows each has.
        count = round(total / ppo.minibatch_size) if ppo.minibatch_size else DEFAULT_MINIBATCHES
        count = max(1, min(count, total // (2 * group.count)))
        self.minibatches = ppo.num_epochs * count if total else 0
        if not total:
            return {"lr": lr}
        work = sum(parameter.numel() for parameter in self._parameters) * rows / count
        torch.set_num_threads(min(self._cpus, max(1, int(work / _WORK_PER_THREAD))))
        has_kl_penalty, losses = self.loss.kl_coeff.item() > 0, []
        self.model.train()
        for epoch in range(1, ppo.num_epochs + 1):
            order = torch.randperm(len(source), generator=self._shuffle_generator).to(self.device)
            for number, indices in enumerate(order.tensor_split(count)[::-1], start=1):
                self._optimizer.zero_grad()
                if len(indices):
                    minibatch = source.minibatch(columns, indices)
                    with_kl = has_kl_penalty or epoch * number == self.minibatches
                    loss = self.loss.compute(minibatch, with_kl)
                    loss.backward()
                    losses.append(loss.detach())
                self._optimizer_step(rows / total)
        torch.set_num_threads(1)
        buffers = [buffer for buffer in self.model.buffers() if buffer.is_floating_point()]
        group.all_reduce_mean(buffers, 1 / group.count)
        # Adam rounds differently on other instruction sets, so the nodes' weights could drift.
        group.broadcast(self._shared_tensors())
        clipped = {"vf_clipped_share": is_clipped.float().mean().item()} if rows else {}
        return {**self._finish_update(losses, rows / total), **clipped, "lr": lr}

    def build_batch(
        self, rollout: Rollout
    ) -> tuple[dict[str, Tensor], "RowMinibatches | SequenceMinibatches"]:
        """Return the columns that PPO's loss reads of a rollout, and the source of minibatches.

        The columns have one entry for each action, and the source holds the observations. The
        advantages are not yet standardised.
        """
        observations = torch.tensor(rollout.observations, device=self.device)
        source: RowMinibatches | SequenceMinibatches
        if self.model.state_size:
            source = SequenceMinibatches(rollout, observations, self._sequence_length)
        else:
            source = RowMinibatches(rollout, observations)
        with torch.no_grad():
            values = source.values(self.model.eval())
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
            logits, actions = columns[Columns.ACTION_DIST_INPUTS], columns[Columns.ACTIONS]
            columns[Columns.ACTION_LOGP] = self.loss.logp(logits, actions)
        return columns, source

    def weights(self) -> Weights:
        """Return a copy of the model's weights.

        If rewards are normalised, the running statistics of the returns are included.
        """
        weights = weights_of(self.model)
        if self._returns is not None:
            state = self._returns.state_dict(prefix=RETURNS)
            weights.update({name: _to_array(tensor) for name, tensor in state.items()})
        return weights

    def start_from(self, weights: Mapping[str, Array]) -> None:
        """Load weights into the model, with the returns' statistics if rewards are normalised."""
        load_weights(self.model, weights)
        names = [name for name in weights if name.startswith(RETURNS)]
        if self._returns is not None and names:
            stored = {name.removeprefix(RETURNS): torch.tensor(weights[name]) for name in names}
            self._returns.load_state_dict(stored)

    def state(self) -> dict[str, Array]:
        """Return the weights, the optimiser's state and the KL coefficient, for a checkpoint."""
        state = {f"weights/{key}": value for key, value in self.weights().items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            for key, value in moments.items():
                state[f"optimizer/{index}/{key}"] = _to_array(value)
        return {**state, "kl_coeff": _to_array(self.loss.kl_coeff)}

    def restore(self, state: dict[str, Array]) -> None:
        """Restore the learner from the named arrays that `state` returned."""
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

    def _normalize(self, rollout: Rollout) -> Rollout:
        """Add a rollout to the running statistics, and return it with its rewards normalised.

        Observations and rewards each have statistics only if the config asks for that. These are
        updated before learning, so weights are stored with the statistics they were trained on.
        """
        if self.model.observed is not None:
            observations = torch.tensor(rollout.observations, device=self.device)
            rows = self.model.rows_for_statistics(observations)
            self.model.observed.add(rows, self._group.all_reduce)
        if self._returns is None:
            return rollout
        returns = rollouts.discounted_returns(rollout, self._ppo.gamma)
        self._returns.add(torch.from_numpy(returns[:, None]), self._group.all_reduce)
        return rollout._replace(rewards=rollout.rewards / self._returns.root_mean_square())

    def _optimizer_step(self, row_fraction: float) -> None:
        """Average the gradients over all learners, clip them, and apply them.

        `row_fraction` is this learner's fraction of the batch's rows, and its weight in the mean.
        """
        if self._group.count > 1:
            gradients = []
            for parameter in self._parameters:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                gradients.append(parameter.grad)
            self._group.all_reduce_mean(gradients, row_fraction)
        if self._ppo.grad_clip:
            torch.nn.utils.clip_grad_norm_(self._parameters, self._ppo.grad_clip)
        self._optimizer.step()

    def _finish_update(self, losses: list[Tensor], row_fraction: float) -> dict[str, float]:
        """Check that training has not diverged, adapt the KL coefficient, and return metrics.

        `losses` are the update's minibatch losses. `row_fraction` is this learner's fraction of the
        batch's rows, and its weight in the mean KL divergence.
        """
        stats = self.loss.stats() if losses else {}
        local_loss = torch.stack(losses).sum().item() if losses else 0.0
        # Each learner measures its own KL divergence, and their coefficients would drift apart.
        kl, loss = self._group.all_reduce([row_fraction * stats.get("kl", 0.0), local_loss])
        if not math.isfinite(loss) or not all(p.isfinite().all() for p in self._parameters):
            what = "weights are no longer finite" if math.isfinite(loss) else f"loss became {loss}"
            raise Diverged(f"The {what}. A lower ppo.lr or a ppo.grad_clip may help.")
        self.loss.adapt_kl_coeff(kl)
        return {**stats, "kl_coeff": self.loss.kl_coeff.item()}

    def _standardize_advantages(self, advantages: Tensor) -> int:
        """Standardise the advantages in place over all learners, and return their total number."""
        doubles = advantages.double()
        local_sums = [len(doubles), doubles.sum().item(), doubles.dot(doubles).item()]
        count, total, squares = self._group.all_reduce(local_sums)
        mean = total / max(1, count)
        deviation = max(0.0, squares / max(1, count) - mean**2) ** 0.5
        advantages.sub_(mean).div_(max(1e-4, deviation))
        return round(count)

    def _shared_tensors(self) -> list[Tensor]:
        """Return the model's floating-point state, which all learners must keep equal."""
        return [tensor for tensor in self.model.state_dict().values() if tensor.is_floating_point()]


class RowMinibatches:
    """A RowMinibatches builds minibatches from a rollout's rows, for a model without memory."""

    def __init__(self, rollout: Rollout, observations: Tensor) -> None:
        self._observations = observations
        acted = torch.from_numpy(np.flatnonzero(rollout.acted)).to(observations.device)
        self._acted_observations = observations.index_select(0, acted)

    def __len__(self) -> int:
        return len(self._acted_observations)

    def values(self, model: Model) -> Array:
        """Return the critic's value for each row of the rollout."""
        values = np.zeros(len(self._observations), np.float32)
        for start in range(0, len(values), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            values[part] = model.values(self._observations[part]).cpu().numpy()
        return values

    def minibatch(self, columns: dict[str, Tensor], indices: Tensor) -> dict[str, Tensor]:
        """Return the observations and the entries of `columns` at `indices`.

        `columns` and `indices` cover only the rows in which an agent acted.
        """
        columns = {**columns, Columns.OBS: self._acted_observations}
        return {key: column.index_select(0, indices) for key, column in columns.items()}


class SequenceMinibatches:
    """A SequenceMinibatches builds minibatches from sequences of rows, for a recurrent model.

    Each sequence begins with the recurrent state that the runner had at that step, and is padded
    with zeros.
    """

    def __init__(self, rollout: Rollout, observations: Tensor, length: int) -> None:
        self._table, self._rows = cut_sequences(rollout, length), len(observations)
        device = observations.device
        # Padding has the index -1, which selects the extra entry at the end of these two arrays.
        padded = torch.cat([observations, observations.new_zeros(1, *observations.shape[1:])])
        action_indices = np.append(np.where(rollout.acted, np.cumsum(rollout.acted) - 1, -1), -1)
        self._observations = padded[torch.from_numpy(self._table).to(device)]
        self._action_indices = torch.from_numpy(action_indices[self._table[:, :-1]]).to(device)
        self._states = torch.from_numpy(rollout.states[self._table[:, 0]]).to(device)

    def __len__(self) -> int:
        return len(self._table)

    def values(self, model: Model) -> Array:
        """Return the critic's value for each row of the rollout."""
        values = np.zeros(self._rows + 1, np.float32)
        at_once = max(1, _ROWS_AT_ONCE // self._table.shape[1])
        for start in range(0, len(self), at_once):
            part = slice(start, start + at_once)
            part_values = model.unroll(self._observations[part], self._states[part])[1]
            values[self._table[part]] = part_values.cpu().numpy()
        return values[:-1]

    def minibatch(self, columns: dict[str, Tensor], indices: Tensor) -> dict[str, Tensor]:
        """Return the sequences at `indices`, with the entries of `columns` for their actions."""
        action_indices = self._action_indices[indices]
        acted = action_indices >= 0
        return {
            **{key: column[action_indices[acted]] for key, column in columns.items()},
            Columns.OBS: self._observations[indices, :-1],
            Columns.STATE_IN: self._states[indices],
            ACTED: acted,
        }


def cut_sequences(rollout: Rollout, length: int) -> Array:
    """Cut a rollout into sequences of up to `length` actions, and return their row indices.

    The result has one line for each sequence, padded with -1. A sequence stays within one agent's
    episode and one runner's rollout. The last sequence of each also holds the row after its last
    action, whose value bootstraps the return.
    """
    tables = [np.empty((0, length + 1), np.int64)]
    starts = np.setdiff1d(np.flatnonzero(rollout.acted), rollout.next_row)
    next_row, acted = np.append(rollout.next_row, -1), np.append(rollout.acted, False)
    while len(starts):
        columns = [starts]
        for _ in range(length):
            columns.append(next_row[columns[-1]])
        continues = acted[columns[-1]]
        starts, columns[-1] = columns[-1][continues], np.where(continues, -1, columns[-1])
        tables.append(np.stack(columns, axis=1))
    return np.concatenate(tables)


def _to_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()
