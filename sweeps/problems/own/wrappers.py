"""Gymnasium's normalising wrappers, whose statistics live and die with one environment."""

from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

_WARNINGS = {
    NormalizeObservation: (
        "Your environment is wrapped in NormalizeObservation, whose statistics no policy can keep: "
        "each evaluation begins them afresh. Remove it, and set ppo.normalize_observations=true."
    ),
    NormalizeReward: (
        "Your environment is wrapped in NormalizeReward, so each runner scales rewards in its own "
        "way. Returns are reported from beneath it. ppo.normalize_rewards=true does the same with "
        "one scale for all."
    ),
}


class RawReward(gymnasium.RewardWrapper[Any, Any]):
    """Adds up the rewards that pass through it, since a wrapper above may take several steps."""

    _total = 0.0

    def reward(self, reward: SupportsFloat) -> SupportsFloat:
        self._total += float(reward)
        return reward

    def take(self) -> float:
        """All since the last call."""
        total, self._total = self._total, 0.0
        return total


def tap_raw_reward(env: Any) -> RawReward | None:
    """Put beneath the innermost `NormalizeReward`, if there is one."""
    normalizing = [wrapper for wrapper in _wrappers(env) if isinstance(wrapper, NormalizeReward)]
    if not normalizing:
        return None
    normalizing[-1].env = tap = RawReward(normalizing[-1].env)
    return tap


def on_wrappers(env: Any) -> list[str]:
    found = list(_wrappers(env))
    return [text for kind, text in _WARNINGS.items() if any(isinstance(w, kind) for w in found)]


def _wrappers(env: Any) -> Iterator[gymnasium.Wrapper[Any, Any, Any, Any]]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
