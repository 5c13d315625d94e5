"""Scoring single episodes, on whichever CPUs of the cluster are free."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from sweeps.errors import SweepFailed
from sweeps.problems import Problem, Scores
from sweeps.training.evaluator import Evaluator
from sweeps.training.messages import Episode
from traffic_env.simulator import SimulatorDied


def score_all(
    problem: Any, episodes: Sequence[Episode], tick: Callable[[], None]
) -> Iterator[tuple[Episode, Scores, float]]:
    task = ray.remote(_score).options(retry_exceptions=[SimulatorDied], max_retries=3)
    waiting = {task.remote(problem, episode): episode for episode in episodes}
    while waiting:
        tick()
        for done in ray.wait(list(waiting), timeout=0.2)[0]:
            episode = waiting.pop(done)
            try:
                yield episode, *ray.get(done)
            except RayError as error:
                cause = error.cause if isinstance(error, RayTaskError) else error
                raise SweepFailed(
                    f"Scoring {episode.name} on seed {episode.seed} failed: {cause}"
                ) from error


def _score(problem: Problem, episode: Episode) -> tuple[Scores, float]:
    """An episode's measures, and the CPU seconds that it took."""
    if episode.weights is None:
        started = sum(os.times()[:4])  # SUMO may run as a child process.
        return problem.score(episode.name, episode.seed), sum(os.times()[:4]) - started
    return Evaluator().score(problem, episode.config, episode.weights, episode.seed)
