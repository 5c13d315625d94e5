"""Running single episodes, on whichever CPUs of the cluster are free."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from sweeps.errors import SweepFailed
from sweeps.problems import Problem
from sweeps.training.messages import Episode
from sweeps.training.policy import Policy
from traffic_env.simulator import SimulatorDied


def run_episodes(
    problem: Any, method: str, episodes: Sequence[Episode], tick: Callable[[], None]
) -> Iterator[tuple[Episode, Any, float]]:
    """Yields what the problem's `method` makes of each episode, and the CPU seconds it took."""
    task = ray.remote(_run).options(retry_exceptions=[SimulatorDied], max_retries=3)
    waiting = {task.remote(problem, method, episode): episode for episode in episodes}
    while waiting:
        tick()
        for done in ray.wait(list(waiting), timeout=0.2)[0]:
            episode = waiting.pop(done)
            try:
                outcome, cpu_s = ray.get(done)
            except RayError as error:
                cause = error.cause if isinstance(error, RayTaskError) else error
                raise SweepFailed(
                    f"The episode of {episode.name} on seed {episode.seed} failed: {cause}"
                ) from error
            yield episode, outcome, cpu_s


def _run(problem: Problem, method: str, episode: Episode) -> tuple[Any, float]:
    started = sum(os.times()[:4])  # SUMO may run as a child process.
    config = episode.config
    controller = Policy(episode.weights, config.model) if episode.weights else episode.name
    outcome = getattr(problem.configured(config.scenario), method)(controller, episode.seed)
    return outcome, sum(os.times()[:4]) - started
