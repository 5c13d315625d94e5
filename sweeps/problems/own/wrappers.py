"""Gymnasium's normalising wrappers, whose statistics live and die with one environment."""

from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector

from sweeps.problems.user_code.working_dir import UsersFault

_ON_NORMALIZED_REWARDS = (
    "Your environment is wrapped in NormalizeReward, so each runner scales rewards in its own "
    "way. Returns are reported from beneath it. ppo.normalize_rewards=true does the same with "
    "one scale for all."
)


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
    is_normalized = any(isinstance(wrapper, NormalizeReward) for wrapper in _wrappers(env))
    return [_ON_NORMALIZED_REWARDS] if is_normalized else []


def refuse_running_statistics(env: Any) -> None:
    """Raise if the environment, or one that it holds, normalises by statistics of its own."""
    found = [env]
    for each in found:
        is_normalizing = isinstance(each, NormalizeObservation | vector.NormalizeObservation)
        if is_normalizing and each.update_running_mean:
            raise UsersFault(
                "Your environment is wrapped in NormalizeObservation. Its statistics stay in that "
                "one environment, so a policy would meet other ones in each evaluation and in "
                "use. Remove it, and set ppo.normalize_observations=true, which stores them with "
                "the weights."
            )
        for value in getattr(each, "__dict__", {}).values():
            held = value.values() if isinstance(value, dict) else value
            for inner in held if isinstance(value, dict | list | tuple) else [value]:
                is_env = hasattr(type(inner), "step") and hasattr(type(inner), "reset")
                if is_env and not any(inner is known for known in found):
                    found.append(inner)


def _wrappers(env: Any) -> Iterator[gymnasium.Wrapper[Any, Any, Any, Any]]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
