"""A learner's runners: one in its own process, and as many others as it is allowed at the time."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import ray

from sweeps.config.schema import Config
from sweeps.ppo.env_runner import Runner, Sample
from sweeps.problems import Problem
from sweeps.storage.checkpoints import Weights
from sweeps.training.actors import ActorHandle, Future, create, get_all, in_bundle, node_id, timed
from sweeps.training.messages import Work
from sweeps.training.trainer import share_out
from traffic_env.arrays import Spaces


class Turn(NamedTuple):
    """One learner's part in one iteration."""

    steps: int
    next_steps: int
    """Its part in the iteration after this one, or 0."""
    progress: float
    may_be_cut_off: bool


R = TypeVar("R")


class Batch(NamedTuple):
    """Steps that the other runners are already taking, and those left to the learner's own."""

    weights: Weights
    steps: int
    own_steps: int
    calls: list[Future[tuple[Sample, Work]]]


class Runners:
    """Their processes serve one trial after another. A `width` counts the learner's own too."""

    def __init__(self, rank: int, learners: int, width: int) -> None:
        self._rank, self._learners, self._own = rank, learners, create(Runner)
        # The learner holds the whole bundle's CPUs on behalf of its runners.
        self._others = [ActorHandle(Runner, in_bundle(rank)) for _ in range(width - 1)]
        self._work: list[Work] = []

    @property
    def processes(self) -> int:
        return 1 + len(self._others)

    @property
    def begun(self) -> int:
        return 1 + len(self._ready) + len(self._joining)

    @property
    def joining(self) -> int:
        return len(self._joining)

    @property
    def sampling(self) -> int:
        return min(self.width, 1 + len(self._ready))

    def begin(self, problem: Problem, config: Config, steps: int, width: int) -> Spaces:
        """Take up a trial that has `steps` behind it. The others join in their own time."""
        self._problem, self._config, self._steps = ray.put(problem), config, steps
        self._ready: list[ActorHandle[Runner]] = []
        self._joining: dict[Future[tuple[Spaces, Work]], ActorHandle[Runner]] = {}
        get_all([other.call(Runner.warm_up, config) for other in self._others], "runner")
        self.allow(width)
        return self._here(lambda own: own.begin(problem, config, self._rank, steps))

    def allow(self, width: int) -> None:
        """A runner beyond the width pauses in mid-episode. A further one joins when it is ready."""
        self.width = width
        while (place := self.begun) < width:
            if place == self.processes:
                self._others.append(ActorHandle(Runner, in_bundle(self._rank)))
                self._others[-1].call(Runner.warm_up, self._config)
            other, index = self._others[place - 1], place * self._learners + self._rank
            call = other.call_timed(Runner.begin, self._problem, self._config, index, self._steps)
            self._joining[call] = other

    def admit(self, timeout_s: float = 0.0) -> None:
        """Take in those that have reached their starting points by then."""
        if calls := list(self._joining):
            ended, _ = ray.wait(calls, num_returns=len(calls), timeout=timeout_s)
            self._results(ended)
            self._ready += [self._joining.pop(call) for call in ended]
            self._ready.sort(key=self._others.index)

    def order(self, weights: Weights, steps: int, handicap: float = 0.0) -> Batch:
        """The learner's own runner takes `handicap` steps fewer than each of the others."""
        others = self._ready[: self.sampling - 1]
        own_steps, *parts = divide(steps, self.sampling, handicap)
        calls = [
            other.call_timed(Runner.sample, weights, part)
            for other, part in zip(others, parts, strict=True)
            if part
        ]
        return Batch(weights, steps, own_steps, calls)

    def complete(self, batch: Batch) -> list[Sample]:
        weights, steps = batch.weights, batch.own_steps
        own = [self._here(lambda own: own.sample(weights, steps))] if steps else []
        return [*own, *self._results(batch.calls)]

    def together(
        self,
        method: Callable[[Runner, Weights | None, int], R],
        weights: Weights | None,
        parts: Sequence[int],
    ) -> list[R]:
        """Call the first runners with a number of steps each, and wait for them all."""
        others = zip(self._ready, parts[1:], strict=False)
        calls = [other.call_timed(method, weights, part) for other, part in others]
        return [self._here(lambda own: method(own, weights, parts[0])), *self._results(calls)]

    def ask_places(self) -> list[Future[dict[str, Any]]]:
        return [
            other.call(lambda _: {"node": node_id(), "pid": os.getpid()}) for other in self._others
        ]

    def hand_in_work(self) -> list[Work]:
        work, self._work = self._work, []
        return work

    def close(self) -> None:
        self._own.close()
        for other in self._others:
            other.kill()

    def _here(self, call: Callable[[Runner], R]) -> R:
        answer, work = timed(call, self._own)
        self._work.append(work)
        return answer

    def _results(self, calls: Sequence[Future[tuple[R, Work]]]) -> list[R]:
        results = get_all(calls, "runner")
        self._work += [work for _, work in results]
        return [answer for answer, _ in results]


def divide(steps: int, width: int, handicap: float) -> list[int]:
    """Each runner's steps. The first has about `handicap` fewer than the others."""
    if width == 1 or not handicap:
        return share_out(steps, width)
    first = max(0, round((steps - (width - 1) * handicap) / width))
    return [first, *share_out(steps - first, width - 1)]
