"""RLlib's PPO learner, fed with arrays."""

import zlib
from typing import Any

import numpy as np
import torch
import torch.distributed
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from sweeps.config.schema import Config
from sweeps.training import rollout as rollouts
from sweeps.training.policy import Weights
from sweeps.training.scorer import PhaseScorer
from traffic_env.arrays import Array, Spaces
from traffic_env.signals.observations import OBSERVATIONS

_HEALTH = {
    "policy_loss": "policy_loss",
    "vf_loss": "vf_loss_unclipped",
    "vf_explained_var": "vf_explained_var",
    "entropy": "entropy",
    "kl": "mean_kl_loss",
}


class Diverged(ArithmeticError):
    """The loss or the weights are no longer finite."""


class ScorerModule(TorchRLModule, ValueFunctionAPI):
    def setup(self) -> None:
        self.model = PhaseScorer(self.model_config["features"], self.model_config["config"])

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {Columns.ACTION_DIST_INPUTS: self.model(batch[Columns.OBS])}

    def _forward_train(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        # Gradients are averaged over learners only for what runs inside this call.
        return {**self._forward(batch), Columns.EMBEDDINGS: self.model.values(batch[Columns.OBS])}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> torch.Tensor:
        return self.model.values(batch[Columns.OBS]) if embeddings is None else embeddings


class _Learner(PPOTorchLearner):
    def __init__(self, device: torch.device, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._chosen_device = device

    def _make_module(self) -> Any:
        # RLlib would take the GPU that Ray counts, and crash if torch cannot see it.
        self._device = self._chosen_device
        return super()._make_module()

    def _update_module_kl_coeff(self, *, kl_loss: float, **arguments: Any) -> None:
        # Each learner measures its own KL divergence, and their coefficients would drift apart.
        (total,) = self.sum_over_learners([float(kl_loss)])
        kl_loss = total / max(1, self.config.num_learners)
        super()._update_module_kl_coeff(kl_loss=kl_loss, **arguments)

    def sum_over_learners(self, values: list[float]) -> list[float]:
        if not self.distributed:
            return values
        tensor = torch.tensor(values, dtype=torch.float64, device=self._device)
        torch.distributed.all_reduce(tensor)
        return tensor.tolist()


def rllib_config(config: Config, learners: int = 1) -> PPOConfig:
    ppo = config.ppo
    rllib: PPOConfig = PPOConfig().training(
        lr=ppo.lr,
        gamma=ppo.gamma,
        lambda_=ppo.lambda_,
        entropy_coeff=ppo.entropy_coeff,
        clip_param=ppo.clip_param,
        vf_clip_param=ppo.vf_clip_param,
        vf_loss_coeff=ppo.vf_loss_coeff,
        use_kl_loss=ppo.use_kl_loss,
        kl_coeff=ppo.kl_coeff,
        kl_target=ppo.kl_target,
        grad_clip=ppo.grad_clip,
    )
    rllib.learners(num_learners=learners if learners > 1 else 0)
    return rllib


def module_spec(spaces: Spaces, config: Config) -> RLModuleSpec:
    return RLModuleSpec(
        ScorerModule,
        observation_space=spaces[0],
        action_space=spaces[1],
        model_config={
            "features": OBSERVATIONS[config.scenario.observation],
            "config": config.model,
        },
    )


class Learner:
    """One of `learners` that train the same policy. Several need torch's process group."""

    def __init__(
        self, spaces: Spaces, config: Config, device: torch.device, learners: int = 1
    ) -> None:
        self._config = config
        self._learners = learners
        torch.manual_seed(config.seed)
        np.random.seed(config.seed)  # RLlib shuffles minibatches with the global generator.
        self.rllib = _Learner(
            device,
            config=rllib_config(config, learners),
            module_spec=module_spec(spaces, config).as_multi_rl_module_spec(),
        )
        self.rllib.build()
        self._module = self.rllib.module[DEFAULT_MODULE_ID].unwrapped()
        self.model: PhaseScorer = self._module.model
        self._optimizer: torch.optim.Optimizer = self.rllib.get_optimizer()
        self._kl_coeff = self.rllib.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID]

    @property
    def device(self) -> torch.device:
        """Where the weights really are."""
        return next(self.model.parameters()).device

    def update(self, rollout: rollouts.Rollout, steps: int, progress: float) -> dict[str, float]:
        """Learn from `steps` environment steps, with the fraction `progress` of the budget used."""
        ppo = self._config.ppo
        lr = ppo.lr * (1 - progress * (1 - ppo.lr_final_fraction))
        for group in self._optimizer.param_groups:
            group["lr"] = lr
        columns = self.batch(rollout)
        columns[Columns.ADVANTAGES] = self._standardise(columns[Columns.ADVANTAGES])
        # RLlib shuffles only after the first epoch.
        order = np.random.permutation(len(columns[Columns.ACTIONS]))
        batch = SampleBatch({key: column[order] for key, column in columns.items()})
        rows = ppo.minibatch_size // self._learners if ppo.minibatch_size else -(-len(order) // 4)
        results = self.rllib.update(
            batch=MultiAgentBatch({DEFAULT_MODULE_ID: batch}, steps),
            num_epochs=ppo.num_epochs,
            minibatch_size=min(len(order), max(2, rows)),
            shuffle_batch_per_epoch=True,
        )[DEFAULT_MODULE_ID]
        health = {name: float(results[key].peek()) for name, key in _HEALTH.items()}
        # RLlib zeroes gradients that are not finite, and would carry on as if all were well.
        if not np.isfinite(loss := float(results["total_loss"].peek())):
            raise Diverged(f"The loss became {loss}. A lower ppo.lr or a ppo.grad_clip may help.")
        return {**health, "lr": lr, "kl_coeff": self._kl_coeff.item()}

    def batch(self, rollout: rollouts.Rollout) -> dict[str, Array]:
        """The columns that PPO's loss reads, before the advantages are standardised."""
        ppo = self._config.ppo
        with torch.no_grad():
            observations = torch.tensor(rollout.observations, device=self.device)
            values = self.model.values(observations).cpu().numpy()
        advantages = rollouts.advantages(rollout, values, ppo.gamma, ppo.lambda_)
        distribution = self._module.get_exploration_action_dist_cls()
        logp = distribution.from_logits(torch.tensor(rollout.logits)).logp(
            torch.tensor(rollout.actions)
        )
        columns = {
            Columns.OBS: rollout.observations,
            Columns.ACTIONS: rollout.actions,
            Columns.ACTION_DIST_INPUTS: rollout.logits,
            Columns.ACTION_LOGP: logp.numpy(),
            Columns.ADVANTAGES: advantages,
            Columns.VALUE_TARGETS: advantages + values,
        }
        return {key: column[rollout.acted] for key, column in columns.items()}

    def weights(self) -> Weights:
        return {key: _array(value) for key, value in self.model.state_dict().items()}

    def fingerprint(self) -> int:
        """Equal for learners whose weights are identical."""
        return zlib.crc32(b"".join(weights.tobytes() for weights in self.weights().values()))

    def state(self) -> dict[str, Array]:
        """All that resuming needs, as named arrays."""
        state = {f"weights/{key}": value for key, value in self.weights().items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            state |= {f"optimizer/{index}/{key}": _array(value) for key, value in moments.items()}
        return {**state, "kl_coeff": _array(self._kl_coeff)}

    def restore(self, state: dict[str, Array]) -> None:
        weights: dict[str, torch.Tensor] = {}
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for name, value in state.items():
            match name.split("/"):
                case ["weights", key]:
                    weights[key] = torch.tensor(value)
                case ["optimizer", index, key]:
                    moments.setdefault(int(index), {})[key] = torch.tensor(value)
        self.model.load_state_dict(weights)
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})
        self._kl_coeff.fill_(state["kl_coeff"].item())

    def _standardise(self, advantages: Array) -> Array:
        wide = advantages.astype(np.float64)
        count, total, squares = self.rllib.sum_over_learners(
            [len(wide), wide.sum(), (wide**2).sum()]
        )
        mean = total / count
        deviation = max(0.0, squares / count - mean**2) ** 0.5
        return ((wide - mean) / max(1e-4, deviation)).astype(np.float32)


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()
