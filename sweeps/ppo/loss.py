"""RLlib's PPO loss and KL schedule, around one of our models."""

from typing import Any

import torch
from gymnasium.spaces import Discrete, MultiDiscrete
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchMultiCategorical
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from sweeps.config.schema import Config
from sweeps.models.builtin import Model
from traffic_env.arrays import Spaces

ACTED = "acted"
"""The column that tells which steps of a minibatch's sequences its other columns belong to."""

_HEALTH = {
    "policy_loss": "policy_loss",
    "vf_loss": "vf_loss_unclipped",
    "vf_explained_var": "vf_explained_var",
    "entropy": "entropy",
    "kl": "mean_kl_loss",
}


class ModelModule(TorchRLModule, ValueFunctionAPI):
    """The model that `model_config["make"]` returns, as an RLModule."""

    def setup(self) -> None:
        self.model: Model = self.model_config["make"]()
        if isinstance(self.action_space, MultiDiscrete):  # RLlib has no default for it.
            counts = self.action_space.nvec.tolist()
            self.action_dist_cls = TorchMultiCategorical.get_partial_dist_cls(input_lens=counts)

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {Columns.ACTION_DIST_INPUTS: self.model(batch[Columns.OBS])}

    def _forward_train(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        if ACTED in batch:
            logits, values = self.model.unroll(batch[Columns.OBS], batch[Columns.STATE_IN])
            logits, values = logits[batch[ACTED]], values[batch[ACTED]]
        else:
            logits, values = self.model.logits_and_values(batch[Columns.OBS])
        return {Columns.ACTION_DIST_INPUTS: logits, Columns.EMBEDDINGS: values}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        return self.model.values(batch[Columns.OBS]) if embeddings is None else embeddings


def rllib_config(config: Config) -> PPOConfig:
    ppo = config.ppo
    return PPOConfig().training(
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


def module_spec(spaces: Spaces, make: Any) -> RLModuleSpec:
    return RLModuleSpec(
        ModelModule,
        observation_space=spaces.observation,
        action_space=spaces.action,
        model_config={"make": make},
    )


class _Categorical:
    """What the loss asks of RLlib's `TorchCategorical`, in a fifth of the operations."""

    def __init__(self, logits: Tensor) -> None:
        self._inputs = logits
        self._logps: Tensor | None = None

    from_logits = classmethod(lambda kind, logits: kind(logits))

    @property
    def logps(self) -> Tensor:
        # Actions go first, since torch is slow at a softmax along a short last axis.
        if self._logps is None:
            self._logps = torch.log_softmax(self._inputs.t(), 0)
        return self._logps

    def logp(self, actions: Tensor) -> Tensor:
        return self.logps.gather(0, actions[None])[0]

    def entropy(self) -> Tensor:
        return -(self.logps.exp() * self.logps).sum(0)

    def kl(self, other: "_Categorical") -> Tensor:
        return (self.logps.exp() * (self.logps - other.logps)).sum(0)


class _NullMetrics:
    """In place of RLlib's metrics logger, which costs a quarter of a small minibatch's time."""

    def log_dict(self, values: dict[str, Tensor], **_: Any) -> None:
        self.last = values

    def log_value(self, *_: Any, **__: Any) -> None:
        pass


class PPOLoss(PPOTorchLearner):
    """RLlib's learner, asked for one minibatch's loss at a time."""

    def __init__(self, spaces: Spaces, config: Config, make: Any, device: torch.device) -> None:
        spec = module_spec(spaces, make).as_multi_rl_module_spec()
        # Batches come ready made, and each of RLlib's connectors is slow to build.
        bare = rllib_config(config).learners(add_default_connectors_to_learner_pipeline=False)
        super().__init__(config=bare, module_spec=spec)
        self._chosen_device = device
        self.build()
        self.metrics = _NullMetrics()
        self._own = self.module[DEFAULT_MODULE_ID]
        self.model: Model = self._own.model
        self.kl_coeff: Tensor = self.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID]
        self._without_kl = rllib_config(config).training(use_kl_loss=False)
        if isinstance(spaces.action, Discrete):
            self._own.action_dist_cls = _Categorical

    def compute(self, batch: dict[str, Tensor], with_kl: bool = True) -> Tensor:
        """Leaving out the KL term saves time where its coefficient is 0."""
        return self.compute_loss_for_module(
            module_id=DEFAULT_MODULE_ID,
            config=self.config if with_kl else self._without_kl,
            batch=batch,
            fwd_out=self._own._forward_train(batch),
        )

    def logp(self, logits: Tensor, actions: Tensor) -> Tensor:
        return self._own.get_exploration_action_dist_cls().from_logits(logits).logp(actions)

    def stats(self) -> dict[str, float]:
        """Of the last minibatch."""
        return {name: self.metrics.last[key].item() for name, key in _HEALTH.items()}

    def adapt_kl_coeff(self, kl: float) -> None:
        if self.config.use_kl_loss:
            self._update_module_kl_coeff(
                module_id=DEFAULT_MODULE_ID, config=self.config, kl_loss=kl
            )

    def _make_module(self) -> Any:
        # RLlib would take the GPU that Ray counts, and crash if torch cannot see it.
        self._device = self._chosen_device
        return super()._make_module()
