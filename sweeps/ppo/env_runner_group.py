"""A learner's runners: one in its own process, and as many others as it is allowed at the time."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import ray

from sweeps.config.schema import Config
from sweeps.ppo.env_runner import EnvRunner, Sample
from sweeps.problems import Problem
from sweeps.storage.checkpoints import Weights
from sweeps.training.actors import ActorHandle, Future, create, get_all, in_bundle, node_id, timed
from sweeps.training.messages import BusyInterval
from sweeps.training.trainer import split_evenly
from traffic_env.arrays import Spaces


class IterationSpec(NamedTuple):
    """One learner's part in one iteration."""

    steps: int
    next_steps: int
    """Its part in the iteration after this one, or 0."""
    progress: float
    may_be_preempted: bool


R = TypeVar("R")


class PendingBatch(NamedTuple):
    """Steps that the other runners are already taking, and those left to the learner's own."""

    weights: Weights
    steps: int
    own_steps: int
    calls: list[Future[tuple[Sample, BusyInterval]]]


class EnvRunnerGroup:
    """Their processes serve one trial after another. A `num_samplers` counts the learner's own too."""

    def __init__(self, rank: int, learners: int, num_samplers: int) -> None:
        self._rank, self._learners, self._own = rank, learners, create(EnvRunner)
        # The learner holds the whole bundle's CPUs on behalf of its runners.
        self._others = [ActorHandle(EnvRunner, in_bundle(rank)) for _ in range(num_samplers - 1)]
        self._work: list[BusyInterval] = []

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
        return min(self.num_samplers, 1 + len(self._ready))

    def start_trial(
        self, problem: Problem, config: Config, steps: int, num_samplers: int
    ) -> Spaces:
        """Take up a trial that has `steps` behind it. The others join in their own time."""
        self._problem, self._config, self._steps = ray.put(problem), config, steps
        self._ready: list[ActorHandle[EnvRunner]] = []
        self._joining: dict[Future[tuple[Spaces, BusyInterval]], ActorHandle[EnvRunner]] = {}
        get_all([other.call(EnvRunner.warm_up, config) for other in self._others], "runner")
        self.set_num_samplers(num_samplers)
        return self._here(lambda own: own.start_trial(problem, config, self._rank, steps))

    def set_num_samplers(self, num_samplers: int) -> None:
        """A runner beyond the width pauses in mid-episode. A further one joins when it is ready."""
        self.num_samplers = num_samplers
        while (place := self.begun) < num_samplers:
            if place == self.processes:
                self._others.append(ActorHandle(EnvRunner, in_bundle(self._rank)))
                self._others[-1].call(EnvRunner.warm_up, self._config)
            other, index = self._others[place - 1], place * self._learners + self._rank
            call = other.call_timed(
                EnvRunner.start_trial, self._problem, self._config, index, self._steps
            )
            self._joining[call] = other

    def add_ready_runners(self, timeout_s: float = 0.0) -> None:
        """Take in those that have reached their starting points by then."""
        if calls := list(self._joining):
            ended, _ = ray.wait(calls, num_returns=len(calls), timeout=timeout_s)
            self._results(ended)
            self._ready += [self._joining.pop(call) for call in ended]
            self._ready.sort(key=self._others.index)

    def start_batch(
        self, weights: Weights, steps: int, local_step_deficit: float = 0.0
    ) -> PendingBatch:
        """The learner's own runner takes `local_step_deficit` steps fewer than each of the others."""
        others = self._ready[: self.sampling - 1]
        own_steps, *parts = divide(steps, self.sampling, local_step_deficit)
        calls = [
            other.call_timed(EnvRunner.sample, weights, part)
            for other, part in zip(others, parts, strict=True)
            if part
        ]
        return PendingBatch(weights, steps, own_steps, calls)

    def finish_batch(self, batch: PendingBatch) -> list[Sample]:
        weights, steps = batch.weights, batch.own_steps
        own = [self._here(lambda own: own.sample(weights, steps))] if steps else []
        return [*own, *self._results(batch.calls)]

    def foreach_runner(
        self,
        method: Callable[[EnvRunner, Weights | None, int], R],
        weights: Weights | None,
        parts: Sequence[int],
    ) -> list[R]:
        """Call the first runners with a number of steps each, and wait for them all."""
        others = zip(self._ready, parts[1:], strict=False)
        calls = [other.call_timed(method, weights, part) for other, part in others]
        return [self._here(lambda own: method(own, weights, parts[0])), *self._results(calls)]

    def request_placements(self) -> list[Future[dict[str, Any]]]:
        return [
            other.call(lambda _: {"node": node_id(), "pid": os.getpid()}) for other in self._others
        ]

    def take_work(self) -> list[BusyInterval]:
        work, self._work = self._work, []
        return work

    def close(self) -> None:
        self._own.close()
        for other in self._others:
            other.kill()

    def _here(self, call: Callable[[EnvRunner], R]) -> R:
        answer, work = timed(call, self._own)
        self._work.append(work)
        return answer

    def _results(self, calls: Sequence[Future[tuple[R, BusyInterval]]]) -> list[R]:
        results = get_all(calls, "runner")
        self._work += [work for _, work in results]
        return [answer for answer, _ in results]


def divide(steps: int, num_samplers: int, local_step_deficit: float) -> list[int]:
    """Each runner's steps. The first has about `local_step_deficit` fewer than the others."""
    if num_samplers == 1 or not local_step_deficit:
        return split_evenly(steps, num_samplers)
    first = max(0, round((steps - (num_samplers - 1) * local_step_deficit) / num_samplers))
    return [first, *split_evenly(steps - first, num_samplers - 1)]
