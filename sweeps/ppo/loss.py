"""This module computes RLlib's PPO loss for one of our models, and adapts the KL coefficient."""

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
"""This column of a minibatch of sequences is True at the steps that have an action.

The loss's other columns have one entry for each such step.
"""

_RLLIB_METRICS = {
    "policy_loss": "policy_loss",
    "vf_loss": "vf_loss_unclipped",
    "vf_explained_var": "vf_explained_var",
    "entropy": "entropy",
    "kl": "mean_kl_loss",
}
"""RLlib's name for each metric that `PPOLoss.stats` returns."""


class PPOLoss(PPOTorchLearner):
    """A PPOLoss uses RLlib's PPO learner to compute the loss of one minibatch at a time.

    It builds its `model` by calling `make`, and puts the model on `device`.
    """

    def __init__(self, spaces: Spaces, config: Config, make: Any, device: torch.device) -> None:
        spec = module_spec(spaces, make).as_multi_rl_module_spec()
        # Batches come ready made, and each of RLlib's connectors is slow to build.
        without_connectors = rllib_config(config).learners(
            add_default_connectors_to_learner_pipeline=False
        )
        super().__init__(config=without_connectors, module_spec=spec)
        self._chosen_device = device
        self.build()
        self.metrics = _NullMetrics()
        self._model_module = self.module[DEFAULT_MODULE_ID]
        self.model: Model = self._model_module.model
        self.kl_coeff: Tensor = self.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID]
        self._without_kl = rllib_config(config).training(use_kl_loss=False)
        if isinstance(spaces.action, Discrete):
            self._model_module.action_dist_cls = _Categorical

    def compute(self, batch: dict[str, Tensor], with_kl: bool = True) -> Tensor:
        """Return the PPO loss of a minibatch.

        `with_kl=False` leaves out the KL term, which saves time when its coefficient is 0.
        """
        return self.compute_loss_for_module(
            module_id=DEFAULT_MODULE_ID,
            config=self.config if with_kl else self._without_kl,
            batch=batch,
            fwd_out=self._model_module._forward_train(batch),
        )

    def logp(self, logits: Tensor, actions: Tensor) -> Tensor:
        """Return the log-probability of each action under the distribution of its logits."""
        distribution = self._model_module.get_exploration_action_dist_cls().from_logits(logits)
        return distribution.logp(actions)

    def stats(self) -> dict[str, float]:
        """Return the last minibatch's losses, explained variance, entropy and KL divergence."""
        return {name: self.metrics.last[key].item() for name, key in _RLLIB_METRICS.items()}

    def adapt_kl_coeff(self, kl: float) -> None:
        """Adapt the KL coefficient to a measured divergence, by RLlib's rule."""
        if self.config.use_kl_loss:
            self._update_module_kl_coeff(
                module_id=DEFAULT_MODULE_ID, config=self.config, kl_loss=kl
            )

    def _make_module(self) -> Any:
        """Build the RLModule for the device that was passed to the constructor."""
        # RLlib would take the GPU that Ray counts, and crash if torch cannot see it.
        self._device = self._chosen_device
        return super()._make_module()


class ModelModule(TorchRLModule, ValueFunctionAPI):
    """A ModelModule wraps the model that `model_config["make"]` returns as an RLModule."""

    def setup(self) -> None:
        """Build the model, and choose the distribution for a MultiDiscrete action space."""
        self.model: Model = self.model_config["make"]()
        if isinstance(self.action_space, MultiDiscrete):  # RLlib has no default distribution.
            counts = self.action_space.nvec.tolist()
            self.action_dist_cls = TorchMultiCategorical.get_partial_dist_cls(input_lens=counts)

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {Columns.ACTION_DIST_INPUTS: self.model(batch[Columns.OBS])}

    def _forward_train(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        """Run the model on a minibatch, and return its outputs for the steps with an action.

        The logits are under `action_dist_inputs`. The critic's values are under `embeddings`, which
        RLlib passes on to `compute_values`.
        """
        if ACTED in batch:
            logits, values = self.model.unroll(batch[Columns.OBS], batch[Columns.STATE_IN])
            logits, values = logits[batch[ACTED]], values[batch[ACTED]]
        else:
            logits, values = self.model.logits_and_values(batch[Columns.OBS])
        return {Columns.ACTION_DIST_INPUTS: logits, Columns.EMBEDDINGS: values}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        """Return the critic's values, reusing those that `_forward_train` put in `embeddings`."""
        return self.model.values(batch[Columns.OBS]) if embeddings is None else embeddings


def rllib_config(config: Config) -> PPOConfig:
    """Return an RLlib `PPOConfig` with a trial's hyperparameters for the loss and optimiser."""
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
    """Return RLlib's spec of a `ModelModule` around the model that `make()` builds."""
    return RLModuleSpec(
        ModelModule,
        observation_space=spaces.observation,
        action_space=spaces.action,
        model_config={"make": make},
    )


class _Categorical:
    """This distribution replaces RLlib's `TorchCategorical`, with a fifth of the operations.

    It implements only what the loss calls.
    """

    def __init__(self, logits: Tensor) -> None:
        self._inputs = logits
        self._logps: Tensor | None = None

    from_logits = classmethod(lambda cls, logits: cls(logits))

    @property
    def logps(self) -> Tensor:
        """Return the log-probabilities of all possible actions, indexed by action and batch row."""
        # Actions go first, since torch is slow at a softmax along a short last axis.
        if self._logps is None:
            self._logps = torch.log_softmax(self._inputs.t(), 0)
        return self._logps

    def logp(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each of the given actions."""
        return self.logps.gather(0, actions[None])[0]

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        return -(self.logps.exp() * self.logps).sum(0)

    def kl(self, other: "_Categorical") -> Tensor:
        """Return the KL divergence KL(self, other) for each distribution in the batch."""
        return (self.logps.exp() * (self.logps - other.logps)).sum(0)


class _NullMetrics:
    """This class replaces RLlib's metrics logger, and keeps only the latest values.

    RLlib's logger costs a quarter of a small minibatch's time.
    """

    def log_dict(self, values: dict[str, Tensor], **_: Any) -> None:
        """Store the metrics that RLlib's loss logs in `self.last`, replacing the previous ones."""
        self.last = values

    def log_value(self, *_: Any, **__: Any) -> None:
        """Ignore a single metric that RLlib logs."""
