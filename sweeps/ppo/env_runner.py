"""This module samples an environment with a policy, and records the steps as arrays."""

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
    """A Sample holds the steps that one runner sampled, their metrics, and the time they took."""

    rollout: Rollout
    seconds: dict[str, float]
    """The wall time spent on `simulation`, `inference` and `observation`."""
    cpu_s: float
    pid: int
    metrics: Means
    """The means over the whole episodes that ended, and of the environment's step info."""


class EnvRunner:
    """An EnvRunner steps one environment with a policy, and returns the steps as rollouts.

    Each step takes one forward pass for all agents. A runner serves one trial after another, and
    `start_trial` discards the state of the previous one.
    """

    def __init__(self) -> None:
        self._env: ArrayEnv | None = None
        # A runner has one CPU, and on so few rows further threads would only spin.
        threadpoolctl.threadpool_limits(1, "blas")

    def warm_up(self, config: Config) -> None:
        """Import torch ahead of sampling, if the config's model needs it."""
        warm_up(config.model)

    def start_trial(
        self, problem: Problem, config: Config, index: int = 0, steps: int = 0
    ) -> Spaces:
        """Create a trial's environment, begin its first episode, and return its spaces.

        `index` is this runner's number in the trial, and `steps` is how far the trial has trained.
        Both go into the runner's random seed.
        """
        self.close()
        problem.user_files.refresh()
        self._env = problem.configured(config.scenario).make_env(index)
        self._model_config = config.model
        self._user_files = problem.user_files
        self._step_info = problem.step_info
        self._random = np.random.default_rng([config.seed, index, steps])
        self._seeds = training_seeds(self._random)
        # The runners start at different points, so that every batch covers the whole episode.
        with self._user_files.entered():
            self._step = self._begin_episode(staggered_start(index))
        self._buffer = RolloutBuffer(self._step)
        self._reset_metrics()
        return self._env.spaces

    def sample(self, weights: Weights | None, steps: int) -> Sample:
        """Take `steps` environment steps, and return them with any that `collect` has buffered.

        The policy acts with `weights`, or with the weights that it was given last if that is None.
        """
        self.collect(weights, steps)
        started, cpu_s = time.perf_counter(), time.process_time()
        (rollout, self._buffer), seconds = self._buffer.close(), dict(self._seconds)
        seconds["observation"] += time.perf_counter() - started
        cpu_s = self._cpu_s + time.process_time() - cpu_s
        sample = Sample(rollout, seconds, cpu_s, os.getpid(), self._metrics)
        self._reset_metrics()
        return sample

    def collect(self, weights: Weights | None, steps: int) -> None:
        """Take `steps` steps, and buffer them for the next call of `sample`.

        If `weights` is None, the runner keeps acting with the weights that it was given last.
        """
        assert self._env is not None
        env, buffer, step, clock = self._env, self._buffer, self._step, time.perf_counter
        started, cpu_s, simulated_s = clock(), time.process_time(), env.simulation_s
        with self._user_files.entered():
            if weights is not None:
                self._policy = Policy(weights, self._model_config, self._user_files.find)
            policy, actions = self._policy, self._policy.actions
            inference_s = clock() - started
            for _ in range(steps):
                if step.truncated:
                    buffer.begin_episode(step := self._begin_episode())
                before, acting = clock(), step.acting
                agents = step.agents[acting]
                states = self._recurrent_state.get(agents, policy.state_size)
                logits, next_states = policy.forward_step(step.observations[acting], states)
                self._recurrent_state.set(agents, next_states)
                sampled = actions.sample(logits, self._random)
                env_actions = actions.for_env(sampled)
                inference_s += clock() - before
                buffer.add(logits, sampled, states, step := env.step(env_actions))
                self._record_metrics(step)
        self._step, simulation_s = step, env.simulation_s - simulated_s
        self._seconds["simulation"] += simulation_s
        self._seconds["inference"] += inference_s
        self._seconds["observation"] += clock() - started - simulation_s - inference_s
        self._cpu_s += time.process_time() - cpu_s

    def close(self) -> None:
        """Close the environment, if there is one."""
        if self._env is not None:
            self._env.close()
            self._env = None

    def _begin_episode(self, start: float = 0.0) -> Step:
        """Reset the environment with the next seed, skipping the fraction `start` of an episode."""
        assert self._env is not None
        self._recurrent_state = RecurrentState()
        self._return, self._length, self._is_whole_episode = 0.0, 0, not start
        return self._env.reset(next(self._seeds), start=start)

    def _record_metrics(self, step: Step) -> None:
        """Record a step's info, and the return and length of a whole episode that ends with it."""
        reward, numbers = self._step_info(self._env, step)
        self._metrics.add(numbers)
        self._return += reward
        self._length += 1
        if step.truncated and self._is_whole_episode:
            self._metrics.add({"episode_return": self._return, "episode_length": self._length})

    def _reset_metrics(self) -> None:
        """Clear the metrics and the timers for the next sample."""
        self._metrics = Means()
        self._seconds: dict[str, float] = defaultdict(float)
        self._cpu_s = 0.0


def staggered_start(index: int) -> float:
    """Return the fraction of its first episode that the runner with this index skips.

    The fractions are 0, 1/2, 1/4, 3/4, 1/8 and so on (van der Corput's sequence), so any number of
    runners are spread evenly over the episode.
    """
    bits = f"{index:b}"
    return int(bits[::-1], 2) / 2 ** len(bits)
