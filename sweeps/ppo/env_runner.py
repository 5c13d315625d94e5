"""A runner: samples its environment into arrays, with one forward pass a step."""

import os
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import threadpoolctl

from sweeps.config.schema import Config
from sweeps.models.inference import Policy, RecurrentState, warm_up
from sweeps.ppo.rollout import Rollout, RolloutBuffer
from sweeps.problems import Problem
from sweeps.problems.measures import Means
from sweeps.storage.checkpoints import Weights
from sweeps.training.seeds import training_seeds
from traffic_env.arrays import ArrayEnv, Spaces, Step


class Sample(NamedTuple):
    rollout: Rollout
    seconds: dict[str, float]
    cpu_s: float
    pid: int
    metrics: Means
    """Of the episodes that ended in it, and of the numbers that the environment told."""


class EnvRunner:
    """Outlives its trials: `begin` forgets everything about the last one."""

    def __init__(self) -> None:
        self._env: ArrayEnv | None = None
        # A runner has one CPU, and on so few rows further threads would only spin.
        threadpoolctl.threadpool_limits(1, "blas")

    def warm_up(self, config: Config) -> None:
        warm_up(config.model)

    def start_trial(
        self, problem: Problem, config: Config, index: int = 0, steps: int = 0
    ) -> Spaces:
        """Become runner `index` in a trial that has `steps` behind it."""
        self.close()
        problem.user_files.refresh()
        self._env = problem.configured(config.scenario).make_env(index)
        self._model, self._user_files, self._observations = (
            config.model,
            problem.user_files,
            problem.step_info,
        )
        self._random = np.random.default_rng([config.seed, index, steps])
        self._seeds = training_seeds(self._random)
        # Staggered, the runners put every part of the episode into every batch.
        self._step = self._begin_episode(stagger(index))
        self._recording = RolloutBuffer(self._step)
        self._start_afresh()
        return self._env.spaces

    def sample(self, weights: Weights | None, steps: int) -> Sample:
        """Hand over `steps` more steps, with those that `collect` has gathered."""
        self.collect(weights, steps)
        started, cpu_s = time.perf_counter(), time.process_time()
        (rollout, self._recording), seconds = self._recording.close(), dict(self._seconds)
        seconds["observation"] += time.perf_counter() - started
        cpu_s = self._cpu_s + time.process_time() - cpu_s
        sample = Sample(rollout, seconds, cpu_s, os.getpid(), self._metrics)
        self._start_afresh()
        return sample

    def collect(self, weights: Weights | None, steps: int) -> None:
        """Without `weights`, the policy stays as it is."""
        assert self._env is not None
        env, recording, step, clock = self._env, self._recording, self._step, time.perf_counter
        started, cpu_s, simulated_s = clock(), time.process_time(), env.simulation_s
        with self._user_files.entered():
            if weights is not None:
                self._policy = Policy(weights, self._model, self._user_files.find)
            policy, actions = self._policy, self._policy.actions
            inference_s = clock() - started
            for _ in range(steps):
                if step.truncated:
                    recording.begin_episode(step := self._begin_episode())
                before, acting = clock(), step.acting
                agents = step.agents[acting]
                states = self._memory.get(agents, policy.state_size)
                logits, later_states = policy.forward_step(step.observations[acting], states)
                self._memory.set(agents, later_states)
                drawn = actions.sample(logits, self._random)
                wishes = actions.for_env(drawn)
                inference_s += clock() - before
                recording.add(logits, drawn, states, step := env.step(wishes))
                self._count(step)
        self._step, simulation_s = step, env.simulation_s - simulated_s
        self._seconds["simulation"] += simulation_s
        self._seconds["inference"] += inference_s
        self._seconds["observation"] += clock() - started - simulation_s - inference_s
        self._cpu_s += time.process_time() - cpu_s

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
            self._env = None

    def _begin_episode(self, start: float = 0.0) -> Step:
        assert self._env is not None
        self._memory = RecurrentState()
        self._return, self._length, self._is_whole = 0.0, 0, not start
        return self._env.reset(next(self._seeds), start=start)

    def _count(self, step: Step) -> None:
        reward, numbers = self._observations(self._env, step)
        self._metrics.add(numbers)
        self._return += reward
        self._length += 1
        if step.truncated and self._is_whole:
            self._metrics.add({"episode_return": self._return, "episode_length": self._length})

    def _start_afresh(self) -> None:
        self._metrics = Means()
        self._seconds: dict[str, float] = defaultdict(float)
        self._cpu_s = 0.0


def stagger(index: int) -> float:
    """Where in the episode a runner starts: 0, 1/2, 1/4, 3/4, 1/8 and so on.

    However many runners take part, they are then spread evenly (van der Corput's sequence).
    """
    bits = f"{index:b}"
    return int(bits[::-1], 2) / 2 ** len(bits)
