"""This module wraps the user's environment so that its observations and actions are arrays.

It also turns the numbers in each step's `info` into metrics.
"""

import contextlib
import itertools
import math
import numbers
import random
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from sweeps.problems.measures import Means, StepInfo
from sweeps.problems.user_code import env_adapters
from sweeps.problems.user_code.env_adapters import AgentResults, EnvConfig
from sweeps.problems.user_code.spaces import SpaceMapper, UnsupportedSpace, why_outside
from sweeps.problems.user_code.working_dir import UserFiles
from traffic_env.arrays import Array, Step

MAX_METRICS = 20
_MAX_NAME_LENGTH = 100


class UserEnv:
    """A UserEnv runs the user's environment, with one array row for each agent.

    With `strict`, every observation is checked against its space. The attribute `spaces` exists
    from the first reset on, since some environments only know their spaces by then.
    """

    def __init__(
        self,
        files: UserFiles,
        target: str,
        config: EnvConfig,
        max_steps: int | None = None,
        strict: bool = False,
    ) -> None:
        self._working_dir, self._max_steps, self._strict = files.working_dir, max_steps, strict
        self._working_dir.refresh()
        self.simulation_s = 0.0
        self._env = None
        try:
            self._env = env_adapters.make(self._working_dir, target, config)
        except BaseException:
            self.close()
            raise
        self._raw_reward = env_adapters.tap_raw_reward(self._env.env)
        self._numbers = InfoNumbers()
        self._has_begun = False
        self.on_step: Callable[[], None] = lambda: None
        """This is called after each step, once `step_info` and `infos` describe it."""

    def warnings(self) -> list[str]:
        """Return warnings about a `NormalizeReward` wrapper, and about unrecorded `info` numbers.

        Numbers go unrecorded once the steps so far have reported more than `MAX_METRICS` different
        ones.
        """
        assert self._env is not None
        warnings = env_adapters.wrapper_warnings(self._env.env)
        if left_out := self._numbers.left_out:
            warnings.append(
                f"Only the first {MAX_METRICS} numbers in info are recorded, so not {left_out}. "
                "Put those that you want to see first."
            )
        return warnings

    def __enter__(self) -> "UserEnv":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reset(self, seed: int) -> Step:
        """Begin an episode. This also seeds the global generators of `random` and NumPy."""
        assert self._env is not None
        self.steps = 0
        """The steps of this episode so far."""
        self._ids: dict[Hashable, int] = defaultdict(itertools.count().__next__)
        self._last_rows: dict[Hashable, Array] = {}
        self._pending_rewards: dict[Hashable, float] = {}
        self._ended: set[Hashable] = set()
        # Many environments draw from the global generators rather than from their own generator.
        random.seed(seed)
        np.random.seed(seed)
        with self._working_dir.entered():
            started = time.perf_counter()
            outcome = self._env.reset(seed)
            self.simulation_s += time.perf_counter() - started
            if self._raw_reward:
                self._raw_reward.take()  # Discard the rewards of a wrapper's steps in a reset.
            if not self._has_begun:
                env_adapters.refuse_running_statistics(self._env.env)
                self._read_spaces()
            return self._as_step(outcome, "reset")

    def step(self, actions: Array) -> Step:
        """Apply one action for each acting agent, update `step_info`, and return the next step."""
        assert self._env is not None
        by_agent = {
            a: self._mapper.action(a, row) for a, row in zip(self._acting, actions, strict=True)
        }
        self.steps += 1
        with self._working_dir.entered():
            started = time.perf_counter()
            outcome = self._env.step(by_agent)
            self.simulation_s += time.perf_counter() - started
            step = self._as_step(outcome, "step")
        reward = self._raw_reward.take() if self._raw_reward else self._reward
        self.step_info = StepInfo(reward, self._numbers.metrics(outcome.infos))
        self.on_step()
        return step

    def close(self) -> None:
        """Close the environment and any TraCI connections that it left open, ignoring errors."""
        env, self._env = self._env, None
        with contextlib.suppress(Exception), self._working_dir.entered():
            if env is not None:
                env.env.close()
        _close_leftover_simulations()

    def _read_spaces(self) -> None:
        """Read the agents' spaces from the environment, and raise if no policy can use them."""
        assert self._env is not None
        try:
            self._mapper = SpaceMapper(self._env.spaces())
        except UnsupportedSpace as error:
            raise self._env.make_error("__init__", str(error)) from None
        self.spaces, self._has_begun = self._mapper.spaces, True

    def _as_step(self, outcome: AgentResults, method: str) -> Step:
        """Convert the per-agent results of the environment's `method` to a `Step` of arrays.

        An agent gets a row when it has an observation or ends. The row's reward is all that the
        agent has earned since its previous row.
        """
        assert self._env is not None
        self.infos, self._reward = outcome.infos, 0.0
        for agent, reward in outcome.rewards.items():
            is_scalar = np.size(reward) == 1 and reward is not None
            if not is_scalar or not math.isfinite(reward := np.sum(reward)):
                complaint = f"returns the reward {reward!r}. It must be a number."
                raise self._env.make_error(method, complaint)
            self._pending_rewards[agent] = self._pending_rewards.get(agent, 0.0) + float(reward)
            self._reward += float(reward)
        all_end = bool(outcome.terminated.get("__all__"))

        def ends(agent: Hashable) -> bool:
            return bool(outcome.terminated.get(agent) or outcome.truncated.get(agent))

        observing = [a for a in outcome.observations if not (a in self._ended and ends(a))]
        for agent in observing:
            self._last_rows[agent] = self._row(agent, outcome.observations[agent], method)
        over = outcome.over or self.steps == self._max_steps
        # Only an environment that reports `__all__` can go on after all its agents have ended.
        if "__all__" not in {*outcome.terminated, *outcome.truncated} and self._last_rows:
            over = over or all(map(ends, self._last_rows))
        agents = [a for a in self._last_rows if over or a in outcome.observations or ends(a)]
        ids = np.array([self._ids[agent] for agent in agents], np.int64)
        rows = np.array([self._last_rows[agent] for agent in agents], np.float32)
        step = Step(
            agents=ids,
            observations=rows.reshape(-1, *self.spaces.observation.shape),
            rewards=np.array([self._pending_rewards.pop(a, 0.0) for a in agents], np.float32),
            terminated=np.array([all_end or outcome.terminated.get(a) for a in agents], bool),
            truncated=over,
            cut_short=np.array([outcome.truncated.get(agent) for agent in agents], bool),
        )
        self._acting = [agent for agent in agents if not ends(agent)]
        self._ended.difference_update(self._acting)
        for agent in filter(ends, agents):
            del self._ids[agent], self._last_rows[agent]
            self._ended.add(agent)
        return step

    def _row(self, agent: Hashable, observation: object, method: str) -> Array:
        """Convert an agent's observation to an array, or raise an error that says what is wrong.

        The error blames `method`, the environment's method that returned the observation.
        """
        assert self._env is not None
        try:
            if not (self._strict and why_outside(self._mapper.agent_spaces(agent)[0], observation)):
                return self._mapper.row(agent, observation)
        except (ValueError, TypeError, KeyError, IndexError):
            pass
        try:
            why = why_outside(self._mapper.agent_spaces(agent)[0], observation)
        except KeyError:
            why = f"the agent {agent!r} has no space"
        raise self._env.make_error(
            method, f"leaves its observation_space: {why}. Fix the observation or the space."
        )


class InfoNumbers:
    """An InfoNumbers turns the first `MAX_METRICS` numeric keys of `info` into metrics."""

    def __init__(self) -> None:
        self._metrics: dict[str, str] = {}
        self.left_out: str | None = None
        """The first key that there was no room for."""

    def metrics(self, infos: Mapping[Any, Any]) -> dict[str, float]:
        """Return a step's metrics. Each is the mean over the agents that report it."""
        means = Means()
        for info in agent_infos(infos):
            for key, number in _numbers(info):
                if key not in self._metrics and len(self._metrics) < MAX_METRICS:
                    self._metrics[key] = f"info/{as_metric(key)[:_MAX_NAME_LENGTH] or '_'}"
                if key in self._metrics:
                    means.add({self._metrics[key]: number})
                else:
                    self.left_out = self.left_out or key
        return means.values()


def as_metric(name: str) -> str:
    """Return a name with only letters, digits, `_` and `-`, since MLflow refuses most others."""
    return re.sub(r"[^\w-]+", "_", name)


def agent_infos(infos: Mapping[Any, Any]) -> list[Mapping[Any, Any]]:
    """Return each agent's `info`, or the single one that an environment gives for all agents."""
    return [info for info in infos.values() if isinstance(info, Mapping)] or [infos]


def _close_leftover_simulations() -> None:
    """Close all TraCI connections, or the next `traci.start` would find its label taken."""
    if connection := sys.modules.get("traci.connection"):
        for label, leftover in list(connection._connections.items()):
            with contextlib.suppress(Exception):
                leftover.close()
            connection._connections.pop(label, None)


def _numbers(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the name and value of each finite number in an `info` and its direct sub-dicts.

    Each name begins with `prefix`. A number in a sub-dict is named `OUTER_INNER`, after both keys.
    """
    for key, value in info.items():
        if isinstance(value, numbers.Real | np.bool_):
            if math.isfinite(value):
                yield f"{prefix}{key}", float(value)
        elif isinstance(value, Mapping) and not prefix:
            yield from _numbers(value, f"{key}_")
