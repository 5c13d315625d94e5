"""Whole episodes, in a process of their own because the runners' simulators are mid-episode.

Scoring episodes on all of this machine's CPUs, with no Ray.
"""

import functools
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import threadpoolctl

from sweeps.config.schema import Config
from sweeps.errors import SweepFailed
from sweeps.problems import Controller, Problem, Scores
from sweeps.problems.base import HasSignalPrograms, HasTunableBaselines, Watchable
from sweeps.storage.checkpoints import Weights
from sweeps.training.messages import Fault
from sweeps.training.trainer import Trainer
from traffic_env.recording import EpisodeRecorder
from traffic_env.signals.demonstrations import Demonstration

R = TypeVar("R")

RunEpisode = Callable[[Problem, str | Controller, int], R]
"""A function that runs one episode of a problem, with a controller and a traffic seed."""


class Episode(NamedTuple):
    name: str
    seed: int
    config: Config
    weights: Weights | None = None
    """Without weights, `name` is a baseline."""
    tuned: dict[str, Any] | None = None


class EpisodeResult(NamedTuple):
    """What the problem's method made of an episode, and what that took."""

    value: Any
    wall_s: float
    cpu_s: float


@dataclass(frozen=True)
class EpisodeRequest:
    """An episode to run with the function `run`, such as `score_episode`."""

    run: RunEpisode[Any]
    episode: Episode
    done: Callable[[EpisodeResult], None]
    failed: Callable[[Fault], None]
    is_urgent: bool = False
    """A trial's fate depends on it, so training makes room for it."""
    is_wanted: Callable[[], bool] = lambda: True


def required_episode(
    run: RunEpisode[R], episode: Episode, done: Callable[[R], None]
) -> EpisodeRequest:
    """An order without which the sweep cannot go on. `done` gets the outcome's value."""

    def failed(fault: Fault) -> None:
        raise SweepFailed(
            f"The episode of {episode.name} on seed {episode.seed} failed: {fault.error}"
        )

    return EpisodeRequest(run, episode, lambda outcome: done(outcome.value), failed)


class Evaluator:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        threadpoolctl.threadpool_limits(1, "blas")

    def warm_up(self, config: Config) -> None:
        self._trainer.warm_up(config)

    def run(self, problem: Problem, run: RunEpisode[Any], episode: Episode) -> EpisodeResult:
        started, cpu_s = time.perf_counter(), _cpu_s()
        config, user_files = episode.config, problem.user_files
        user_files.refresh()
        with user_files.entered():
            weights = episode.weights
            policy = self._trainer.load_controller(problem, config, weights) if weights else None
            problem = problem.configured(config.scenario)
            if episode.tuned and isinstance(problem, HasTunableBaselines):
                problem = problem.tuned(episode.tuned)
            value = run(problem, policy or episode.name, episode.seed)
        return EpisodeResult(value, time.perf_counter() - started, _cpu_s() - cpu_s)


def score_episode(problem: Problem, controller: str | Controller, seed: int) -> Scores:
    """Run an episode, and return its measures."""
    return problem.score(controller, seed)


def watch_episode(problem: Problem, controller: str | Controller, seed: int) -> EpisodeRecorder:
    """Run an episode, and return the recording that the report draws from."""
    assert isinstance(problem, Watchable)
    return problem.watch(controller, seed)


def demonstrate_episode(problem: Problem, baseline: str | Controller, seed: int) -> Demonstration:
    """Run an episode of a baseline, and return its observations and actions."""
    assert isinstance(problem, HasSignalPrograms) and isinstance(baseline, str)
    return problem.demonstrate(baseline, seed)


def _cpu_s() -> float:
    return sum(os.times()[:4])  # SUMO may run as a child process.


def score_all(
    episodes: Sequence[tuple[Problem, Episode]], trainer: Trainer, cpus: int
) -> list[Scores]:
    score = functools.partial(_score, trainer)
    workers = min(len(episodes), cpus)
    if workers == 1:
        return list(map(score, episodes))
    # On Ctrl-C the workers end at once, and print no traceback.
    pool = ProcessPoolExecutor(
        workers,
        multiprocessing.get_context("spawn"),
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        return list(pool.map(score, episodes))
    except BrokenProcessPool:
        raise SweepFailed(
            "A process died during an episode. If memory ran out, run fewer at once, as with "
            "`taskset -c 0 sweeps evaluate`."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _score(trainer: Trainer, job: tuple[Problem, Episode]) -> Scores:
    problem, episode = job
    return Evaluator(trainer).run(problem, score_episode, episode).value
