"""One environment made of several, with an episode of each in turn."""

from collections.abc import Callable, Sequence

import numpy as np

from traffic_env.arrays import Array, ArrayEnv, Step
from traffic_env.signals.env import signal_spaces


def padded(observations: Array, phases: int) -> Array:
    """With rows of zeros, which stand for phases that do not exist."""
    lights, own_phases, columns = observations.shape
    if own_phases == phases:
        return observations
    rows = np.zeros((lights, phases, columns), observations.dtype)
    rows[:, :own_phases] = observations
    return rows


class DayByDay:
    """Only one is open at a time, since libsumo holds one simulation.

    Runners begin on different days, by their `index`, so that a batch holds several.
    """

    def __init__(self, days: Sequence[Callable[[], ArrayEnv]], phases: int, index: int) -> None:
        self._days, self._phases, self._next = days, phases, index
        self._env, self._closed_s = days[0](), 0.0
        self.spaces = signal_spaces(phases, self._env.spaces.features)

    @property
    def simulation_s(self) -> float:
        return self._closed_s + self._env.simulation_s

    def reset(self, seed: int, *, start: float = 0.0) -> Step:
        self._env.close()
        self._closed_s = self.simulation_s
        self._env = self._days[self._next % len(self._days)]()
        self._next += 1
        return self._padded(self._env.reset(seed, start=start))

    def step(self, actions: Array) -> Step:
        return self._padded(self._env.step(actions))

    def close(self) -> None:
        self._env.close()

    def _padded(self, step: Step) -> Step:
        return step._replace(observations=padded(step.observations, self._phases))
