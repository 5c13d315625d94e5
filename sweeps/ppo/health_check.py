"""Signs, within a training's first updates, that its settings cannot learn."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from sweeps.config.schema import Config
from sweeps.models.distributions import Categorical
from sweeps.ppo.rollout import Rollout

_EARLY = 1 / 3
"""Of the budget. Later on, a policy may well be certain, and move no more."""
_PATIENCE = 5
"""The updates that are looked at in any case."""
_FEWEST_UPDATES = 10
_LARGE_BATCH = 1000
_LARGE_INPUT = 100.0
_UNLIKE_INPUTS = 1000.0
_LARGE_ERROR = 100.0
_COLLAPSED = 0.02
_NO_MOVE_KL = 0.01


class UpdateStats(NamedTuple):
    """What one update showed."""

    ppo: Mapping[str, float]
    reward: float
    spread: float
    has_ending: bool


class HealthCheck:
    """Each finding has a kind, is made once, and names the override that would help."""

    def __init__(self, config: Config, actions: Categorical, expects_endings: bool) -> None:
        self._config, self._actions, self._expects_endings = config, actions, expects_endings
        self._updates = math.ceil(config.budget.steps / config.ppo.train_batch_size)
        self._signs: list[UpdateStats] = []
        self._reach = np.empty(0)
        """For each place in the first batch's observations, the value farthest from 0."""
        self._unfound: dict[str, Callable[[], str | None]] = {
            "few updates": self._few_updates,
            "observations": self._unscaled_observations,
            "critic": self._silenced_critic,
            "entropy": self._collapsed_entropy,
            "standstill": self._standstill,
            "endings": self._no_endings,
        }
        if config.model.init:
            self._spare_what_has_learned()

    def after(
        self, rollout: Rollout, ppo: Mapping[str, float], progress: float, has_ending: bool
    ) -> dict[str, str]:
        """The new findings, by their kind."""
        if "kl" not in ppo or (progress > _EARLY and not 0 < len(self._signs) < _PATIENCE):
            return {}
        acted = rollout.acted
        if not self._signs and progress:
            self._spare_what_has_learned()
        if not self._signs and (rollout.observations.ndim == 2 or not self._config.model.module):
            self._reach = np.abs(rollout.observations).max(axis=0).ravel()
        reward, spread = rollout.rewards[acted].mean(), self._actions.spread(rollout.logits[acted])
        self._signs.append(UpdateStats(ppo, float(reward), spread, has_ending))
        found = {kind: text for kind, check in self._unfound.items() if (text := check())}
        self._unfound = {kind: check for kind, check in self._unfound.items() if kind not in found}
        return found

    def _spare_what_has_learned(self) -> None:
        """A start, or a training that is resumed, may rightly be certain and move little."""
        self._unfound.pop("entropy", None)
        self._unfound.pop("standstill", None)

    def _latest(self, count: int) -> list[UpdateStats]:
        """Empty until there are so many, or as many as a short training will have."""
        return self._signs[-count:] if len(self._signs) >= min(count, self._updates) else []

    def _few_updates(self) -> str | None:
        batch = self._config.ppo.train_batch_size
        if batch <= _LARGE_BATCH or self._updates >= _FEWEST_UPDATES:
            return None
        updates = "one update" if self._updates == 1 else f"{self._updates} updates"
        return (
            f"It makes only {updates}, with batches of {batch:,} steps. Set "
            f"budget.steps={_FEWEST_UPDATES * batch} or more, or lower ppo.train_batch_size."
        )

    def _unscaled_observations(self) -> str | None:
        if self._config.ppo.normalize_observations or not self._reach.any():
            return None
        largest, least = self._reach.max(), self._reach[self._reach > 0].min()
        are_unlike = largest > _LARGE_INPUT / 10 and largest > _UNLIKE_INPUTS * least
        if largest <= _LARGE_INPUT and not are_unlike:
            return None
        beside = f", while another stays within {least:.3g}" if least < largest / 100 else ""
        return (
            f"Observation {self._reach.argmax()} reaches {largest:,.0f}{beside}. A network learns "
            "from inputs near 1. Set ppo.normalize_observations=true."
        )

    def _silenced_critic(self) -> str | None:
        ppo, signs = self._config.ppo, self._latest(2)
        if not signs:
            return None
        last = signs[-1].ppo
        if all(sign.ppo["vf_clipped_share"] > 0.5 for sign in signs):
            way_out = (
                "ppo.vf_clip_param=10" if ppo.normalize_rewards else "ppo.normalize_rewards=true"
            )
            return (
                f"The clip has silenced the critic: its squared error, "
                f"{_rounded(last['vf_loss'])} on average, is beyond "
                f"ppo.vf_clip_param={ppo.vf_clip_param:g} in {last['vf_clipped_share']:.0%} of the "
                f"steps, which then give it no gradient. Set {way_out}."
            )
        if all(sign.ppo["vf_loss"] > _LARGE_ERROR**2 for sign in signs):
            return (
                f"The critic is off by {_rounded(math.sqrt(last['vf_loss']))}, and at this scale "
                "it cannot catch up. Set ppo.normalize_rewards=true."
            )
        return None

    def _collapsed_entropy(self) -> str | None:
        """A policy that has become certain and earns more has simply learned."""
        ppo, first, last = self._config.ppo, self._signs[0], self._signs[-1]
        has_gained = last.reward > first.reward + 0.25 * abs(first.reward)
        if last.spread >= _COLLAPSED * first.spread or has_gained:
            return None
        return (
            f"The entropy has collapsed after {len(self._signs)} updates, with no gain in reward: "
            f"the policy no longer explores. Set ppo.lr={ppo.lr / 10:.2g}, or "
            f"ppo.entropy_coeff={max(0.01, 3 * ppo.entropy_coeff):.2g}."
        )

    def _standstill(self) -> str | None:
        """The divergence grows with the square of a move."""
        config, signs = self._config, self._signs[-3:]
        if len(signs) < 3 or not config.ppo.use_kl_loss:
            return None
        kl = max(sign.ppo["kl"] for sign in self._signs)
        if kl * self._updates**2 >= _NO_MOVE_KL or not signs[-1].spread:
            return None
        lr = max(3e-4, 10 * config.ppo.lr)
        way_out = f"Set ppo.lr={lr:.2g}, or raise" if lr <= 0.01 else "Raise"
        return (
            f"The policy does not move: each of its {self._updates} updates changes it by a KL "
            f"divergence of about {abs(kl):.1g}. {way_out} budget.steps."
        )

    def _no_endings(self) -> str | None:
        count, batch = len(self._signs), self._config.ppo.train_batch_size
        if not self._expects_endings or count < _PATIENCE or any(s.has_ending for s in self._signs):
            return None
        return (
            f"No episode has ended in {count} batches of {batch:,} steps, so a reward at the end "
            f"is hardly ever seen. Set ppo.train_batch_size={10 * batch}, or shorten the episode "
            "with scenario.max_episode_steps."
        )


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}"
