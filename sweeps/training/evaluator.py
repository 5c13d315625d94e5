"""Whole episodes, in a process of their own because the runners' simulators are mid-episode."""

import os
import time

import threadpoolctl

from sweeps.config.schema import Config
from sweeps.problems import Problem
from sweeps.training.messages import Episode, Outcome
from sweeps.training.policy import Policy, warm_up


class Evaluator:
    def __init__(self) -> None:
        threadpoolctl.threadpool_limits(1, "blas")

    def warm_up(self, config: Config) -> None:
        warm_up(config.model)

    def run(self, problem: Problem, method: str, episode: Episode) -> Outcome:
        started, cpu_s = time.perf_counter(), _cpu_s()
        config, own = episode.config, problem.own
        own.refresh()
        with own.entered():
            policy = Policy(episode.weights, config.model, own.find) if episode.weights else None
            run = getattr(problem.configured(config.scenario).tuned(episode.tuned or {}), method)
            value = run(policy or episode.name, episode.seed)
        return Outcome(value, time.perf_counter() - started, _cpu_s() - cpu_s)


def _cpu_s() -> float:
    return sum(os.times()[:4])  # SUMO may run as a child process.
