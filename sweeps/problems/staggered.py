"""Starting the user's environment in mid-episode, which it offers no way to do."""

from collections.abc import MutableMapping

from sweeps.problems.base import at_random
from sweeps.problems.told import Told
from sweeps.problems.user_code.env import UsersEnv
from traffic_env.arrays import Array, Spaces, Step


class Staggered:
    """It plays up to the start with random actions.

    `lengths` has the steps of an episode under `key`. If it lacks them, one is played to count.
    """

    def __init__(self, env: UsersEnv, lengths: MutableMapping[str, int], key: str) -> None:
        self._env, self._lengths, self._key = env, lengths, key

    @property
    def spaces(self) -> Spaces:
        return self._env.spaces

    @property
    def told(self) -> Told:
        return self._env.told

    @property
    def simulation_s(self) -> float:
        return self._env.simulation_s

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        if start and self._key not in self._lengths:
            self._play(seed, None)
            self._lengths[self._key] = self._env.steps
        step = self._play(seed, int(start * self._lengths[self._key])) if start else None
        # Where episodes vary in length, this one may be over already.
        return self._env.reset(seed) if step is None or step.truncated else step

    def step(self, actions: Array) -> Step:
        return self._env.step(actions)

    def close(self) -> None:
        self._env.close()

    def _play(self, seed: int, steps: int | None) -> Step:
        step, choose = self._env.reset(seed), at_random(self.spaces, seed)
        while not step.truncated and self._env.steps != steps:
            step = self._env.step(choose(step.observations[step.acting]))
        return step
