"""A runner: samples its environment into arrays, with one forward pass a step."""

import time
from typing import NamedTuple

import numpy as np

from sweeps.config.schema import Config
from sweeps.problems import Problem
from sweeps.training.policy import Policy, Weights
from sweeps.training.rollout import Rollout
from sweeps.training.seeds import training_seeds
from traffic_env.arrays import Array, ArrayEnv, Spaces, Step


class Sample(NamedTuple):
    rollout: Rollout
    seconds: dict[str, float]
    cpu_s: float


class Runner:
    """Outlives its trials: `begin` forgets everything about the last one."""

    def __init__(self) -> None:
        self._env: ArrayEnv | None = None

    def begin(self, problem: Problem, config: Config, index: int, count: int, steps: int) -> Spaces:
        """Become runner `index` of `count`, in a trial that has `steps` behind it."""
        self.close()
        self._env = problem.configured(config.scenario).make_env()
        self._model = config.model
        self._random = np.random.default_rng([config.seed, index, steps])
        self._seeds = training_seeds(self._random)
        # Staggered, the runners put every part of the episode into every batch.
        self._step = self._env.reset(next(self._seeds), start=index / count)
        return self._env.observation_space, self._env.action_space

    def sample(self, weights: Weights, steps: int) -> Sample:
        assert self._env is not None
        env = self._env
        policy = Policy(weights, self._model)
        started, simulated_s, inference_s = time.perf_counter(), env.simulation_s, 0.0
        cpu_s = time.process_time()
        rows = _Rows(self._step)
        for _ in range(steps):
            if self._step.over:
                self._step = env.reset(next(self._seeds))
                rows.add(self._step)
            before = time.perf_counter()
            logits = policy.logits(self._step.observations[~self._step.terminated])
            actions = (logits + self._random.gumbel(size=logits.shape)).argmax(axis=1)
            inference_s += time.perf_counter() - before
            self._step = env.step(actions)
            rows.act(logits, actions, self._step)
        rollout = rows.rollout()
        simulation_s = env.simulation_s - simulated_s
        observation_s = time.perf_counter() - started - simulation_s - inference_s
        split = {"simulation": simulation_s, "observation": observation_s, "inference": inference_s}
        return Sample(rollout, split, time.process_time() - cpu_s)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
            self._env = None


class _Rows:
    """Collects steps, and joins them into a rollout only at the end."""

    def __init__(self, first: Step) -> None:
        self._steps = [first]
        self._acted: list[int] = []
        self._logits: list[Array] = []
        self._actions: list[Array] = []

    def add(self, step: Step) -> None:
        self._steps.append(step)

    def act(self, logits: Array, actions: Array, outcome: Step) -> None:
        self._acted.append(len(self._steps) - 1)
        self._logits.append(logits)
        self._actions.append(actions)
        self.add(outcome)

    def rollout(self) -> Rollout:
        agents, observations, rewards, terminated = (
            np.concatenate(column) for column in list(zip(*self._steps, strict=True))[:4]
        )
        step = np.repeat(np.arange(len(self._steps)), [len(step.agents) for step in self._steps])
        truncated = np.array([step.truncated for step in self._steps])[step]
        acted = np.isin(step, self._acted) & ~terminated
        # Rows are sorted by step and then agent, so one search finds every agent's next row.
        stride = agents.max(initial=0) + 1
        key = step * stride + agents
        next_row = np.where(acted, np.searchsorted(key, key + stride), -1)

        def spread(parts: list[Array]) -> Array:
            values = np.concatenate(parts)
            full = np.zeros((len(acted), *values.shape[1:]), values.dtype)
            full[acted] = values
            return full

        return Rollout(
            observations=observations,
            agents=agents,
            next_row=next_row,
            logits=spread(self._logits),
            actions=spread(self._actions),
            rewards=rewards[next_row] * acted,
            terminated=terminated[next_row] & acted,
            truncated=truncated[next_row] & acted,
        )
