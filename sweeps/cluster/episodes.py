"""Running single episodes, on whichever CPUs of the cluster are free."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from sweeps.errors import SweepFailed
from sweeps.problems import Problem
from sweeps.training.messages import Episode
from sweeps.training.policy import Policy
from traffic_env.simulator import SimulatorDied

_PATIENCE_S = 60.0


def run_episodes(
    problem: Any,
    method: str,
    episodes: Sequence[Episode],
    stall_minutes: float,
    tick: Callable[[], None],
    tell: Callable[[str], None],
) -> Iterator[tuple[Episode, Any, float]]:
    """Yields what the problem's `method` makes of each episode, and the CPU seconds it took."""
    task = ray.remote(_run).options(retry_exceptions=[SimulatorDied], max_retries=3)
    waiting = {task.remote(problem, method, episode): episode for episode in episodes}
    heard, told = time.monotonic(), False
    while waiting:
        tick()
        silent_s = time.monotonic() - heard
        if silent_s > 60 * stall_minutes:
            raise SweepFailed(
                f"No episode ended within {stall_minutes:g} minutes. If they are only slow, raise "
                "cluster.stall_minutes. The same command resumes."
            )
        if silent_s > _PATIENCE_S and not told:
            told, total, free = True, ray.cluster_resources(), ray.available_resources()
            tell(
                f"Waiting for {len(waiting)} episodes, each of which needs a CPU. The cluster has "
                f"{total.get('CPU', 0):g}, of which {free.get('CPU', 0):g} are free."
            )
        for done in ray.wait(list(waiting), timeout=0.2)[0]:
            heard = time.monotonic()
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
