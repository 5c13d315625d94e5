"""This module divides a learner's sampling among its runners, whose number may change."""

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

R = TypeVar("R")


class IterationSpec(NamedTuple):
    """An IterationSpec tells one learner how many steps to sample in one training iteration.

    It also gives its steps for the next iteration, the fraction of the trial's budget that is used,
    and whether to stop sampling early once most other learners have finished.
    """

    steps: int
    """The learner's part of this iteration's batch."""
    next_steps: int
    """The learner's part of the next iteration's batch, or 0 if there is none."""
    progress: float
    """The fraction of the trial's budget of steps that has been used."""
    may_be_preempted: bool
    """Whether the learner stops sampling early once most other learners have finished."""


class PendingBatch(NamedTuple):
    """A PendingBatch is a batch that the remote runners have started to sample."""

    weights: Weights
    steps: int
    local_steps: int
    """The part of `steps` that the local runner has yet to take."""
    calls: list[Future[tuple[Sample, BusyInterval]]]


class EnvRunnerGroup:
    """An EnvRunnerGroup manages the runners of one learner, which serve one trial after another.

    The local runner lives in the learner's process, and each remote runner in a Ray actor. All
    counts, `num_samplers` among them, include the local runner.
    """

    def __init__(self, rank: int, num_learners: int, num_samplers: int) -> None:
        self._rank, self._num_learners, self._local = rank, num_learners, create(EnvRunner)
        # The learner holds the whole bundle's CPUs on behalf of its runners.
        self._remote = [ActorHandle(EnvRunner, in_bundle(rank)) for _ in range(num_samplers - 1)]
        self._busy_intervals: list[BusyInterval] = []

    @property
    def num_processes(self) -> int:
        """Return the number of runners that exist, whether or not this trial uses them."""
        return 1 + len(self._remote)

    @property
    def num_started(self) -> int:
        """Return the number of runners that have been told to start this trial."""
        return 1 + len(self._ready) + len(self._joining)

    @property
    def num_joining(self) -> int:
        """Return the number of runners that have been told to start this trial but are not ready.

        They are still building their environments, or simulating up to their starting points in
        mid-episode.
        """
        return len(self._joining)

    @property
    def num_sampling(self) -> int:
        """Return the number of runners that sample now, the one in this process included.

        These are the runners that have reached their starting point in their first episode, up to
        the limit `num_samplers`.
        """
        return min(self.num_samplers, 1 + len(self._ready))

    def start_trial(
        self, problem: Problem, config: Config, steps: int, num_samplers: int
    ) -> Spaces:
        """Start a trial on the runners, and return its observation and action spaces.

        The trial has trained for `steps` so far, and `num_samplers` runners may sample. The call
        does not wait for the remote runners to reach their starting points in mid-episode. They
        join later, through `add_ready_runners`.
        """
        self._problem, self._config, self._steps = ray.put(problem), config, steps
        self._ready: list[ActorHandle[EnvRunner]] = []
        self._joining: dict[Future[tuple[Spaces, BusyInterval]], ActorHandle[EnvRunner]] = {}
        get_all([runner.call(EnvRunner.warm_up, config) for runner in self._remote], "runner")
        self.set_num_samplers(num_samplers)
        return self._call_local(lambda local: local.start_trial(problem, config, self._rank, steps))

    def set_num_samplers(self, num_samplers: int) -> None:
        """Set how many runners may sample, and start more runners if necessary.

        A runner beyond this number pauses in mid-episode. A new runner joins when it is ready.
        """
        self.num_samplers = num_samplers
        while (position := self.num_started) < num_samplers:
            if position == self.num_processes:
                self._remote.append(ActorHandle(EnvRunner, in_bundle(self._rank)))
                self._remote[-1].call(EnvRunner.warm_up, self._config)
            runner, index = self._remote[position - 1], position * self._num_learners + self._rank
            call = runner.call_timed(
                EnvRunner.start_trial, self._problem, self._config, index, self._steps
            )
            self._joining[call] = runner

    def add_ready_runners(self, timeout_s: float = 0.0) -> None:
        """Wait up to `timeout_s` for runners that are starting a trial, and mark those now ready.

        A runner is ready to sample once it has reached its starting point in its first episode.
        """
        if calls := list(self._joining):
            ended, _ = ray.wait(calls, num_returns=len(calls), timeout=timeout_s)
            self._results(ended)
            self._ready += [self._joining.pop(call) for call in ended]
            self._ready.sort(key=self._remote.index)

    def start_batch(
        self, weights: Weights, steps: int, local_step_deficit: float = 0.0
    ) -> PendingBatch:
        """Divide `steps` among the runners, and start the remote ones sampling.

        The local runner gets `local_step_deficit` fewer steps than each remote runner, and takes
        them in `finish_batch`.
        """
        remote = self._ready[: self.num_sampling - 1]
        local_steps, *parts = divide_steps(steps, self.num_sampling, local_step_deficit)
        calls = [
            runner.call_timed(EnvRunner.sample, weights, part)
            for runner, part in zip(remote, parts, strict=True)
            if part
        ]
        return PendingBatch(weights, steps, local_steps, calls)

    def finish_batch(self, batch: PendingBatch) -> list[Sample]:
        """Sample the local runner's part of a batch, and return the samples of all runners."""
        weights, steps = batch.weights, batch.local_steps
        local = [self._call_local(lambda runner: runner.sample(weights, steps))] if steps else []
        return [*local, *self._results(batch.calls)]

    def foreach_runner(
        self,
        method: Callable[[EnvRunner, Weights | None, int], R],
        weights: Weights | None,
        parts: Sequence[int],
    ) -> list[R]:
        """Call `method(runner, weights, steps)` on several runners at once, and return the results.

        `parts` holds the number of steps for each runner. The runner in this process takes the
        first.
        """
        remote = zip(self._ready, parts[1:], strict=False)
        calls = [runner.call_timed(method, weights, part) for runner, part in remote]
        return [self._call_local(lambda r: method(r, weights, parts[0])), *self._results(calls)]

    def request_placements(self) -> list[Future[dict[str, Any]]]:
        """Ask each remote runner for its node and process id, and return the futures."""
        return [
            each.call(lambda _: {"node": node_id(), "pid": os.getpid()}) for each in self._remote
        ]

    def take_busy_intervals(self) -> list[BusyInterval]:
        """Return the intervals in which the runners have been busy since the last call."""
        intervals, self._busy_intervals = self._busy_intervals, []
        return intervals

    def close(self) -> None:
        """Close the local runner, and kill the actors of the remote ones."""
        self._local.close()
        for runner in self._remote:
            runner.kill()

    def _call_local(self, call: Callable[[EnvRunner], R]) -> R:
        """Call a function on the local runner, and record how long it was busy."""
        result, interval = timed(call, self._local)
        self._busy_intervals.append(interval)
        return result

    def _results(self, calls: Sequence[Future[tuple[R, BusyInterval]]]) -> list[R]:
        """Wait for the results of timed remote calls, and record how long each runner was busy."""
        results = get_all(calls, "runner")
        self._busy_intervals += [interval for _, interval in results]
        return [result for result, _ in results]


def divide_steps(steps: int, num_samplers: int, local_step_deficit: float) -> list[int]:
    """Divide `steps` among `num_samplers` runners, and return the steps of each.

    The first runner is the local one, and gets about `local_step_deficit` fewer than the others.
    """
    if num_samplers == 1 or not local_step_deficit:
        return split_evenly(steps, num_samplers)
    first = max(0, round((steps - (num_samplers - 1) * local_step_deficit) / num_samplers))
    return [first, *split_evenly(steps - first, num_samplers - 1)]
