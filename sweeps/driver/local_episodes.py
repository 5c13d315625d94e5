"""Scoring episodes on all of this machine's CPUs, with no Ray."""

import multiprocessing
import signal
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from sweeps.cluster import allotment
from sweeps.errors import SweepFailed
from sweeps.problems import Problem, Scores
from sweeps.training.evaluator import Evaluator, score_episode
from sweeps.training.messages import Episode


def score_all(episodes: Sequence[tuple[Problem, Episode]]) -> list[Scores]:
    workers = min(len(episodes), allotment.cpus())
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


def _score(job: tuple[Problem, Episode]) -> Scores:
    problem, episode = job
    return Evaluator().run(problem, score_episode, episode).value
