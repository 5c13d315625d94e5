"""This module detects, in a trial's first updates, signs that its setting cannot learn."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from sweeps.config.schema import Config
from sweeps.models.distributions import Categorical
from sweeps.ppo.rollout import Rollout

_EARLY_FRACTION = 1 / 3
"""The checks cover this fraction of the budget. Later, a policy may rightly stop changing."""
_MIN_CHECKED_UPDATES = 5
"""Once the checks have begun, they cover at least this many updates."""
_MIN_UPDATES = 10
_LARGE_BATCH = 1000
_LARGE_INPUT = 100.0
_LARGE_INPUT_RATIO = 1000.0
_LARGE_ERROR = 100.0
_COLLAPSED_FRACTION = 0.02
_MIN_TOTAL_KL = 0.01


class UpdateStats(NamedTuple):
    """An UpdateStats holds one PPO update's metrics, reward and amount of exploration.

    It also says whether an agent's episode ended in the update's batch.
    """

    ppo: Mapping[str, float]
    reward: float
    spread: float
    """How much the policy explored, as `Categorical.spread` measures it."""
    has_ending: bool
    """Whether an agent's episode ended in the batch."""


class HealthCheck:
    """A HealthCheck watches a trial's first updates, and warns of why the trial may not learn.

    Each kind of warning, or finding, is given once, and names the override that would help. With
    `expects_endings`, it also warns if no episode ends.
    """

    def __init__(self, config: Config, actions: Categorical, expects_endings: bool) -> None:
        self._config, self._actions, self._expects_endings = config, actions, expects_endings
        self._updates = math.ceil(config.budget.steps / config.ppo.train_batch_size)
        """The number of updates in the whole training."""
        self._history: list[UpdateStats] = []
        self._peaks = np.empty(0)
        """The largest absolute value of each observation entry in the first batch."""
        self._checks: dict[str, Callable[[], str | None]] = {
            "few updates": self._few_updates,
            "observations": self._unscaled_observations,
            "critic": self._critic_cannot_learn,
            "entropy": self._collapsed_entropy,
            "standstill": self._standstill,
            "endings": self._no_endings,
        }
        """The checks that have not reported anything yet, by kind."""
        if config.model.init:
            self._skip_checks_for_untrained_policy()

    def check_update(
        self, rollout: Rollout, ppo: Mapping[str, float], progress: float, has_ending: bool
    ) -> dict[str, str]:
        """Record one update, run the checks, and return the text of each new warning by its kind.

        `ppo` holds the update's metrics, and `progress` is the fraction of the budget used.
        `has_ending` says whether an agent's episode ended in the batch.
        """
        if "kl" not in ppo or (
            progress > _EARLY_FRACTION and not 0 < len(self._history) < _MIN_CHECKED_UPDATES
        ):
            return {}
        acted = rollout.acted
        if not self._history and progress:
            self._skip_checks_for_untrained_policy()
        if not self._history and (rollout.observations.ndim == 2 or not self._config.model.module):
            self._peaks = np.abs(rollout.observations).max(axis=0).ravel()
        reward, spread = rollout.rewards[acted].mean(), self._actions.spread(rollout.logits[acted])
        self._history.append(UpdateStats(ppo, float(reward), spread, has_ending))
        found = {kind: text for kind, check in self._checks.items() if (text := check())}
        self._checks = {kind: check for kind, check in self._checks.items() if kind not in found}
        return found

    def _skip_checks_for_untrained_policy(self) -> None:
        """Drop the checks for collapsed entropy and for a policy that does not move.

        An initial policy or a resumed trial has learned already, so it may rightly be certain of
        its actions and change little.
        """
        self._checks.pop("entropy", None)
        self._checks.pop("standstill", None)

    def _latest(self, count: int) -> list[UpdateStats]:
        """Return the stats of the last `count` updates, or none while there are fewer.

        A training with fewer than `count` updates in all gets its stats after the last one.
        """
        return self._history[-count:] if len(self._history) >= min(count, self._updates) else []

    def _few_updates(self) -> str | None:
        """Return a warning if the batches are so large that training makes too few updates."""
        batch = self._config.ppo.train_batch_size
        if batch <= _LARGE_BATCH or self._updates >= _MIN_UPDATES:
            return None
        updates = "one update" if self._updates == 1 else f"{self._updates} updates"
        return (
            f"Training makes only {updates}, with batches of {batch:,} steps. Set "
            f"budget.steps={_MIN_UPDATES * batch} or more, or lower ppo.train_batch_size."
        )

    def _unscaled_observations(self) -> str | None:
        """Return a warning if unnormalised observations are large, or differ widely in scale."""
        if self._config.ppo.normalize_observations or not self._peaks.any():
            return None
        largest, smallest = self._peaks.max(), self._peaks[self._peaks > 0].min()
        scales_differ = largest > _LARGE_INPUT / 10 and largest > _LARGE_INPUT_RATIO * smallest
        if largest <= _LARGE_INPUT and not scales_differ:
            return None
        beside = f", while another stays within {smallest:.3g}" if smallest < largest / 100 else ""
        return (
            f"Observation {self._peaks.argmax()} reaches {largest:,.0f}{beside}. A network learns "
            "from inputs near 1. Set ppo.normalize_observations=true."
        )

    def _critic_cannot_learn(self) -> str | None:
        """Return a warning if the critic's error in the last two updates keeps it from learning.

        Either its squared error is beyond `ppo.vf_clip_param` in most steps, which then give no
        gradient, or the error is too large for it to catch up. Otherwise return None.
        """
        ppo, recent = self._config.ppo, self._latest(2)
        if not recent:
            return None
        last = recent[-1].ppo
        if all(stats.ppo["vf_clipped_share"] > 0.5 for stats in recent):
            fix = "ppo.vf_clip_param=10" if ppo.normalize_rewards else "ppo.normalize_rewards=true"
            return (
                f"The clip has silenced the critic: its squared error, "
                f"{_rounded(last['vf_loss'])} on average, is beyond "
                f"ppo.vf_clip_param={ppo.vf_clip_param:g} in {last['vf_clipped_share']:.0%} of the "
                f"steps, which then give it no gradient. Set {fix}."
            )
        if all(stats.ppo["vf_loss"] > _LARGE_ERROR**2 for stats in recent):
            return (
                f"The critic is off by {_rounded(math.sqrt(last['vf_loss']))}, and at this scale "
                "it cannot catch up. Set ppo.normalize_rewards=true."
            )
        return None

    def _collapsed_entropy(self) -> str | None:
        """Return a warning if the policy has stopped exploring without earning more reward.

        A policy that has become certain and earns more has simply learned.
        """
        ppo, first, last = self._config.ppo, self._history[0], self._history[-1]
        has_gained = last.reward > first.reward + 0.25 * abs(first.reward)
        if last.spread >= _COLLAPSED_FRACTION * first.spread or has_gained:
            return None
        return (
            f"The entropy has collapsed after {len(self._history)} updates, with no gain in "
            f"reward: the policy no longer explores. Set ppo.lr={ppo.lr / 10:.2g}, or "
            f"ppo.entropy_coeff={max(0.01, 3 * ppo.entropy_coeff):.2g}."
        )

    def _standstill(self) -> str | None:
        """Return a warning if all updates together would hardly change the policy.

        The KL divergence grows with the square of a change, so n equal updates in one direction
        give n squared times the divergence of one.
        """
        config, recent = self._config, self._history[-3:]
        if len(recent) < 3 or not config.ppo.use_kl_loss:
            return None
        kl = max(stats.ppo["kl"] for stats in self._history)
        if kl * self._updates**2 >= _MIN_TOTAL_KL or not recent[-1].spread:
            return None
        lr = max(3e-4, 10 * config.ppo.lr)
        way_out = f"Set ppo.lr={lr:.2g}, or raise" if lr <= 0.01 else "Raise"
        return (
            f"The policy does not move: each of its {self._updates} updates changes it by a KL "
            f"divergence of about {abs(kl):.1g}. {way_out} budget.steps."
        )

    def _no_endings(self) -> str | None:
        """Return a warning if episodes are expected to end, and none has in several batches."""
        count, batch = len(self._history), self._config.ppo.train_batch_size
        any_ended = any(stats.has_ending for stats in self._history)
        if not self._expects_endings or count < _MIN_CHECKED_UPDATES or any_ended:
            return None
        return (
            f"No episode has ended in {count} batches of {batch:,} steps, so a reward at the end "
            f"is hardly ever seen. Set ppo.train_batch_size={10 * batch}, or shorten the episode "
            "with scenario.max_episode_steps."
        )


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}"
