"""Greedy evaluation, in a process of its own because the runners' simulators are mid-episode."""

import os
from typing import Any

from sweeps.problems import Problem
from sweeps.training.messages import Episode
from sweeps.training.policy import Policy


def run_episode(problem: Problem, method: str, episode: Episode) -> tuple[Any, float]:
    """What the problem's `method` makes of an episode, and the CPU seconds that it took."""
    started = sum(os.times()[:4])  # SUMO may run as a child process.
    config, own = episode.config, problem.own
    own.refresh()
    with own.entered():
        policy = Policy(episode.weights, config.model, own.find) if episode.weights else None
        run = getattr(problem.configured(config.scenario), method)
        outcome = run(policy or episode.name, episode.seed)
    return outcome, sum(os.times()[:4]) - started


class Evaluator:
    run = staticmethod(run_episode)
