"""Whole episodes, in a process of their own because the runners' simulators are mid-episode."""

import os
import time
from typing import Any

import threadpoolctl

from sweeps.config.schema import Config
from sweeps.models.inference import Policy, warm_up
from sweeps.problems import Act, Problem, Scores
from sweeps.problems.signals import SignalsProblem
from sweeps.training.messages import Episode, Outcome, RunEpisode
from traffic_env.signals.onlooker import Demonstration
from traffic_env.watching import Watcher


class Evaluator:
    def __init__(self) -> None:
        threadpoolctl.threadpool_limits(1, "blas")

    def warm_up(self, config: Config) -> None:
        warm_up(config.model)

    def run(self, problem: Problem, run: RunEpisode[Any], episode: Episode) -> Outcome:
        started, cpu_s = time.perf_counter(), _cpu_s()
        config, own = episode.config, problem.own
        own.refresh()
        with own.entered():
            policy = Policy(episode.weights, config.model, own.find) if episode.weights else None
            problem = problem.configured(config.scenario).tuned(episode.tuned or {})
            value = run(problem, policy or episode.name, episode.seed)
        return Outcome(value, time.perf_counter() - started, _cpu_s() - cpu_s)


def score_episode(problem: Problem, controller: str | Act, seed: int) -> Scores:
    """Run an episode, and return its measures."""
    return problem.score(controller, seed)


def watch_episode(problem: Problem, controller: str | Act, seed: int) -> Watcher:
    """Run an episode, and return the recording that the report draws from."""
    return problem.watch(controller, seed)


def demonstrate_episode(problem: Problem, baseline: str | Act, seed: int) -> Demonstration:
    """Run an episode of a baseline, and return its observations and actions."""
    assert isinstance(problem, SignalsProblem) and isinstance(baseline, str)
    return problem.demonstrate(baseline, seed)


def _cpu_s() -> float:
    return sum(os.times()[:4])  # SUMO may run as a child process.
