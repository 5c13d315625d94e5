"""This module runs whole episodes of a policy or a baseline, to score or record them.

During a sweep, each `Evaluator` is in a process of its own, because the runners' simulators are in
the middle of their training episodes. `score_all` scores episodes on this machine without Ray.
"""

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
    """An Episode says which controller to run, on which traffic seed and with which config."""

    name: str
    seed: int
    config: Config
    weights: Weights | None = None
    """The weights of the policy to run. If they are None, `name` is the baseline to run."""
    tuned: dict[str, Any] | None = None
    """The parameters of a tuned baseline."""


class EpisodeResult(NamedTuple):
    """An EpisodeResult holds what a `RunEpisode` function returned, and the time that it took."""

    value: Any
    wall_s: float
    cpu_s: float


@dataclass(frozen=True)
class EpisodeRequest:
    """An EpisodeRequest asks for an episode to be run with a function such as `score_episode`.

    `done` is called with the result, or `failed` with the fault. Neither is called once `is_wanted`
    returns False.
    """

    run: RunEpisode[Any]
    episode: Episode
    done: Callable[[EpisodeResult], None]
    failed: Callable[[Fault], None]
    is_urgent: bool = False
    """Whether a trial's pruning or score depends on it, so that training gives up CPUs for it."""
    is_wanted: Callable[[], bool] = lambda: True


def required_episode(
    run: RunEpisode[Any], episode: Episode, done: Callable[[EpisodeResult], None]
) -> EpisodeRequest:
    """Return a request for an episode whose failure ends the sweep with `SweepFailed`."""

    def failed(fault: Fault) -> None:
        message = f"The episode of {episode.name} on seed {episode.seed} failed: {fault.error}"
        raise SweepFailed(message)

    return EpisodeRequest(run, episode, done, failed)


class Evaluator:
    """An Evaluator runs one episode after another in its process, with one BLAS thread."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        threadpoolctl.threadpool_limits(1, "blas")

    def warm_up(self, config: Config) -> None:
        """Import what the trainer's controllers need, so that the first episode does not wait."""
        self._trainer.warm_up(config)

    def run(self, problem: Problem, run: RunEpisode[Any], episode: Episode) -> EpisodeResult:
        """Run one episode of the scenario `problem` in this process, and return its timed result.

        `episode` gives the traffic seed, the config that is applied to `problem`, and the
        controller: a policy's weights, or a baseline's name and tuned values. `run` is the function
        that plays the episode, such as `score_episode`. The result holds what `run` returned, with
        the wall time and the CPU time, which include loading the policy.
        """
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
    """Run one episode of a policy or a named baseline on a traffic seed, and return its scores."""
    return problem.score(controller, seed)


def watch_episode(problem: Problem, controller: str | Controller, seed: int) -> EpisodeRecorder:
    """Run a policy or a named baseline on a traffic seed, and record it for the report's road map.

    `problem` is the scenario, which must be `Watchable`.
    """
    assert isinstance(problem, Watchable)
    return problem.watch(controller, seed)


def demonstrate_episode(problem: Problem, baseline: str | Controller, seed: int) -> Demonstration:
    """Run a baseline on the traffic `seed`, and return its observations and actions to imitate.

    `problem` must be a scenario of traffic signals, and `baseline` a baseline's name.
    """
    assert isinstance(problem, HasSignalPrograms) and isinstance(baseline, str)
    return problem.demonstrate(baseline, seed)


def score_all(episodes: Sequence[tuple[Problem, Trainer, Episode]], cpus: int) -> list[Scores]:
    """Score episodes in up to `cpus` local processes, without Ray, and return the scores in order.

    Each episode comes with the scenario that it runs in, and the trainer that loads its weights.
    """
    workers = min(len(episodes), cpus)
    if workers == 1:
        return list(map(_score, episodes))
    # On Ctrl-C the workers end at once, and print no traceback.
    pool = ProcessPoolExecutor(
        workers,
        multiprocessing.get_context("spawn"),
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        return list(pool.map(_score, episodes))
    except BrokenProcessPool:
        raise SweepFailed(
            "A process died during an episode. If memory ran out, run fewer at once, as with "
            "`taskset -c 0 sweeps evaluate`."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _score(task: tuple[Problem, Trainer, Episode]) -> Scores:
    """Run the episode of `task` in its scenario, in this process, and return its measures."""
    problem, trainer, episode = task
    return Evaluator(trainer).run(problem, score_episode, episode).value


def _cpu_s() -> float:
    return sum(os.times()[:4])  # SUMO may run as a child process.
