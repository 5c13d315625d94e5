"""A learner: epochs of minibatches over a rollout, on RLlib's loss."""

import functools
import math
from collections.abc import Mapping

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from torch import Tensor

from sweeps.config.schema import Config
from sweeps.models.factory import Find, load_weights, make_model, weights_of
from sweeps.ppo import rollout as rollouts
from sweeps.ppo.distributed import Peers
from sweeps.ppo.loss import Loss
from sweeps.ppo.minibatches import Rows, Sequences
from sweeps.store.weights import Weights
from sweeps.training.models.moments import Moments
from sweeps.training.normalizing import RETURNS
from traffic_env.arrays import Array, Spaces

DEFAULT_MINIBATCHES = 4
# Multiplications in a minibatch that make one more thread worth its overhead.
_WORK_PER_THREAD = 8e6


class Diverged(ArithmeticError):
    """The loss or the weights are no longer finite."""


class Learner:
    """With `peers`, one of several that train the same policy, each on rows of its own.

    It runs the minibatches itself: RLlib's loop takes longer than a small model's arithmetic.
    """

    def __init__(
        self,
        spaces: Spaces,
        config: Config,
        device: torch.device,
        peers: Peers | None = None,
        find: Find | None = None,
        cpus: int = 1,
    ) -> None:
        self._ppo, self._peers, self._cpus = config.ppo, peers or Peers(device), cpus
        torch.manual_seed(config.seed)
        self._shuffler = torch.Generator().manual_seed(config.seed)
        normalizes = config.ppo.normalize_observations
        make = functools.partial(make_model, spaces, config.model, find, normalizes)
        self.loss = Loss(spaces, config, make, device)
        self.model = self.loss.model
        self._returns = Moments((1,)) if config.ppo.normalize_rewards else None
        # An RLModule's model_config is where RLlib looks for it.
        self._sequence_length = config.model.args.get("max_seq_len", config.model.max_seq_len)
        self._parameters = [p for p in self.model.parameters() if p.requires_grad]
        self._optimizer = torch.optim.Adam(self._parameters, fused=True)
        # A user's model may draw its first weights from a generator that is not torch's.
        self._peers.average(self._shared_tensors(), 1 / self._peers.count)
        self.minibatches = 0
        """In the last update."""

    @property
    def device(self) -> torch.device:
        """Where the weights really are."""
        return self._parameters[0].device

    def update(self, rollout: rollouts.Rollout, progress: float) -> dict[str, float]:
        """Learn from a rollout, with the fraction `progress` of the budget used."""
        ppo, peers = self._ppo, self._peers
        lr = self._optimizer.param_groups[0]["lr"] = ppo.lr * (
            1 - progress * (1 - ppo.lr_final_fraction)
        )
        rollout = self._normalized(rollout)
        columns, pieces = self.batch(rollout)
        is_clipped = columns[Columns.ADVANTAGES].square() > ppo.vf_clip_param
        rows, total = len(columns[Columns.ACTIONS]), self._standardise(columns[Columns.ADVANTAGES])
        # All learners take the same number of steps, however uneven their rows.
        count = round(total / ppo.minibatch_size) if ppo.minibatch_size else DEFAULT_MINIBATCHES
        count = max(1, min(count, total // (2 * peers.count)))
        self.minibatches = ppo.num_epochs * count if total else 0
        if not total:
            return {"lr": lr}
        work = sum(parameter.numel() for parameter in self._parameters) * rows / count
        torch.set_num_threads(min(self._cpus, max(1, int(work / _WORK_PER_THREAD))))
        penalised, losses = self.loss.kl_coeff.item() > 0, []
        self.model.train()
        for epoch in range(1, ppo.num_epochs + 1):
            order = torch.randperm(len(pieces), generator=self._shuffler).to(self.device)
            for number, chosen in enumerate(order.tensor_split(count)[::-1], start=1):
                self._optimizer.zero_grad()
                if len(chosen):
                    minibatch = pieces.minibatch(columns, chosen)
                    loss = self.loss.of(minibatch, penalised or epoch * number == self.minibatches)
                    loss.backward()
                    losses.append(loss.detach())
                self._step(rows / total)
        torch.set_num_threads(1)
        peers.average([b for b in self.model.buffers() if b.is_floating_point()], 1 / peers.count)
        # Adam rounds differently on other instruction sets, so unlike nodes would drift apart.
        peers.follow_the_first(self._shared_tensors())
        clipped = {"vf_clipped_share": is_clipped.float().mean().item()} if rows else {}
        return {**self._conclude(losses, rows / total), **clipped, "lr": lr}

    def batch(self, rollout: rollouts.Rollout) -> tuple[dict[str, Tensor], Rows | Sequences]:
        """What PPO's loss reads of each action, and the pieces that hold the observations.

        The advantages are not yet standardised.
        """
        observations = torch.tensor(rollout.observations, device=self.device)
        pieces: Rows | Sequences
        if self.model.state_size:
            pieces = Sequences(rollout, observations, self._sequence_length)
        else:
            pieces = Rows(rollout, observations)
        with torch.no_grad():
            values = pieces.values(self.model.eval())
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
        return columns, pieces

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
        self.loss.kl_coeff.fill_(state["kl_coeff"].item())

    def _normalized(self, rollout: rollouts.Rollout) -> rollouts.Rollout:
        """The statistics take it in first, so weights are stored with those they learned on."""
        if self.model.observed is not None:
            observations = torch.tensor(rollout.observations, device=self.device)
            self.model.observed.add(self.model.measured(observations), self._peers.sum)
        if self._returns is None:
            return rollout
        returns = rollouts.discounted_returns(rollout, self._ppo.gamma)
        self._returns.add(torch.from_numpy(returns[:, None]), self._peers.sum)
        return rollout._replace(rewards=rollout.rewards / self._returns.root_mean_square())

    def _step(self, share: float) -> None:
        if self._peers.count > 1:
            gradients = []
            for parameter in self._parameters:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                gradients.append(parameter.grad)
            self._peers.average(gradients, share)
        if self._ppo.grad_clip:
            torch.nn.utils.clip_grad_norm_(self._parameters, self._ppo.grad_clip)
        self._optimizer.step()

    def _conclude(self, losses: list[Tensor], share: float) -> dict[str, float]:
        health = self.loss.health() if losses else {}
        own_loss = torch.stack(losses).sum().item() if losses else 0.0
        # Each learner measures its own KL divergence, and their coefficients would drift apart.
        kl, loss = self._peers.sum([share * health.get("kl", 0.0), own_loss])
        if not math.isfinite(loss) or not all(p.isfinite().all() for p in self._parameters):
            what = "weights are no longer finite" if math.isfinite(loss) else f"loss became {loss}"
            raise Diverged(f"The {what}. A lower ppo.lr or a ppo.grad_clip may help.")
        self.loss.adapt_kl_coeff(kl)
        return {**health, "kl_coeff": self.loss.kl_coeff.item()}

    def _standardise(self, advantages: Tensor) -> int:
        """In place, and over all learners. Returns the number of their rows."""
        wide = advantages.double()
        count, total, squares = self._peers.sum(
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
