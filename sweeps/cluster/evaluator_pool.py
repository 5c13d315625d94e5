"""This module runs episodes in evaluator actors, wherever the CPU allocator finds a CPU."""

import functools
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.cluster.cpu_allocator import CpuAllocator
from sweeps.cluster.profiling import UtilizationMeter
from sweeps.cluster.scheduler import KEEP_IDLE_S, START_UP_S
from sweeps.cluster.slots import REFRESH_EVERY_S
from sweeps.config.schema import Config
from sweeps.training.actors import ActorHandle, Future, fault_of
from sweeps.training.evaluator import EpisodeRequest, Evaluator
from sweeps.training.messages import BusyInterval, Fault
from sweeps.training.trainer import Trainer

_RETRIES = 3
_RETRY_DELAY_S = 2 * REFRESH_EVERY_S
"""The wait before a lost episode is retried. An immediate retry would go to the same dead node."""
_KILL_UNWANTED_AFTER_S = 2.0
"""An episode that has become unwanted may run on for this long. Ending it sooner would not pay,
because its process must be killed and replaced."""


@dataclass
class _Attempt:
    """An attempt tracks one try at a requested episode: its node, its evaluator and its times.

    `losses` counts the earlier tries whose process or node died.
    """

    request: EpisodeRequest
    losses: int = 0
    queued_at: float = field(default_factory=time.monotonic)
    node: str = ""
    evaluator: ActorHandle[Evaluator] = field(init=False)
    started: float = 0.0
    unwanted_since: float | None = None


class EvaluatorPool:
    """An EvaluatorPool queues episode requests, and runs them in evaluators that it reuses.

    A request's `done` or `failed` is called from within `poll`, unless the request has become
    unwanted. An episode whose process or node dies is retried up to three times.
    """

    def __init__(
        self,
        problem: Any,
        trainer: Trainer,
        config: Config,
        allocator: CpuAllocator,
        meter: UtilizationMeter,
    ) -> None:
        self._problem, self._config = problem, config
        self._allocator, self._meter = allocator, meter
        self._new_evaluator = functools.partial(Evaluator, trainer)
        self._queued: dict[bool, deque[_Attempt]] = {True: deque(), False: deque()}
        """The episodes that are waiting for a CPU, by whether they are urgent."""
        self._retrying: deque[_Attempt] = deque()
        self._running: dict[Future[Any], _Attempt] = {}
        self._idle: dict[str, list[ActorHandle[Evaluator]]] = defaultdict(list)
        self._used_at: dict[str, float] = {}
        """When an evaluator last became idle, by node id."""
        self._warming: dict[Future[Any], tuple[str, ActorHandle[Evaluator]]] = {}

    @property
    def is_done(self) -> bool:
        """Return whether every episode that is still wanted has finished."""
        waiting = (*self._queued[True], *self._queued[False], *self._retrying)
        attempts = (*waiting, *self._running.values())
        return not any(attempt.request.is_wanted() for attempt in attempts)

    def prepare(self, evaluators: Mapping[str, int]) -> None:
        """Start evaluator actors ahead of need, so that they start up while the trials do.

        `evaluators` gives the number to start on each node, by node id.
        """
        for node, count in evaluators.items():
            for _ in range(count):
                self._spawn(node)

    def add(self, request: EpisodeRequest) -> None:
        """Queue an episode. A later `poll` starts it."""
        self._queued[request.is_urgent].append(_Attempt(request))
        self._allocator.urgent = len(self._queued[True])

    def poll(self, timeout_s: float = 0.0) -> None:
        """Deliver the results of finished episodes, and start queued ones where CPUs allow.

        This waits up to `timeout_s` for a result. It also kills unwanted and hung episodes, and
        tells the allocator how many urgent episodes are still waiting.
        """
        for call in _finished_calls([*self._running, *self._warming], timeout_s):
            if call in self._warming:
                self._mark_ready(call)
            else:
                self._collect(call)
        self._kill_unwanted_and_hung()
        self._leave_unused_nodes()
        while self._retrying and time.monotonic() > self._retrying[0].queued_at + _RETRY_DELAY_S:
            attempt = self._retrying.popleft()
            self._queued[attempt.request.is_urgent].appendleft(attempt)
        self._queued[True] = deque(a for a in self._queued[True] if a.request.is_wanted())
        for is_urgent, queued in self._queued.items():
            while queued and (node := self._allocator.node_for_episode(is_urgent)):
                self._start(queued.popleft(), node)
        waiting, due = self._queued[True], time.monotonic() - self._allocator.max_wait_s
        self._allocator.urgent = len(waiting)
        self._allocator.overdue = sum(attempt.queued_at <= due for attempt in waiting)

    def _spawn(self, node: str) -> None:
        """Start a new evaluator on a node, and let it warm up in the background."""
        scheduling = NodeAffinitySchedulingStrategy(node, soft=False)
        evaluator = ActorHandle(self._new_evaluator, scheduling)
        self._warming[evaluator.call(Evaluator.warm_up, self._config)] = node, evaluator

    def _mark_ready(self, call: Future[Any]) -> None:
        """Add an evaluator actor to its node's idle ones, now that its warm-up `call` has ended."""
        node, evaluator = self._warming.pop(call)
        self._idle[node].append(evaluator)
        self._used_at[node] = time.monotonic()

    def _start(self, attempt: _Attempt, node: str) -> None:
        """Start an episode on a node, in a new evaluator if none is available there."""
        if not self._idle[node]:
            if all(where != node for where, _ in self._warming.values()):
                self._spawn(node)
            # Use an evaluator that is still warming up. Ray queues the episode behind that call.
            self._mark_ready(next(c for c, (where, _) in self._warming.items() if where == node))
        attempt.node, attempt.evaluator, attempt.started = node, self._idle[node].pop(), time.time()
        run, episode = attempt.request.run, attempt.request.episode
        call = attempt.evaluator.call_timed(Evaluator.run, self._problem, run, episode)
        self._running[call] = attempt
        self._allocator.episodes[node] += 1

    def _collect(self, call: Future[Any]) -> None:
        """Deliver the result of a finished episode, or handle its failure."""
        attempt = self._pop_running(call)
        try:
            result, work = ray.get(call)
        except RayError as error:
            print(error)  # This puts the traceback into the log.
            attempt.evaluator.kill()
            self._on_fault(attempt, fault_of(error, f"the node {attempt.node[:6]}"))
            return
        self._idle[attempt.node].append(attempt.evaluator)
        self._meter.add([work])
        if attempt.request.is_wanted():
            attempt.request.done(result)

    def _on_fault(self, attempt: _Attempt, fault: Fault) -> None:
        """Queue an episode again if its process or node died and it has retries left.

        Otherwise pass the fault to the request's `failed`, if the episode is still wanted.
        """
        request = attempt.request
        if fault.lost and attempt.losses < _RETRIES:
            self._retrying.append(_Attempt(request, attempt.losses + 1))
        elif request.is_wanted():
            request.failed(fault)

    def _kill_unwanted_and_hung(self) -> None:
        """Kill the evaluator actors whose episodes are no longer needed or have run too long.

        An episode that has run too long is reported to its requester as failed.
        """
        now, minutes = time.time(), max(self._config.cluster.stall_minutes, START_UP_S / 60)
        for call, attempt in list(self._running.items()):
            if not attempt.request.is_wanted():
                attempt.unwanted_since = attempt.unwanted_since or now
                if now - attempt.unwanted_since > _KILL_UNWANTED_AFTER_S:
                    self._pop_running(call).evaluator.kill()
                    self._meter.add([BusyInterval(attempt.node, attempt.started, now)])
            elif now - attempt.started > 60 * minutes:
                self._pop_running(call).evaluator.kill()
                hung = (
                    f"It hung: an episode did not end within {minutes:g} minutes. If it is only "
                    "slow, raise cluster.stall_minutes."
                )
                attempt.request.failed(Fault(hung, lost=True))

    def _leave_unused_nodes(self) -> None:
        """End the idle evaluators on each node that the sweep has not used for a while.

        An autoscaler removes no node that has an actor, even one that reserves nothing.
        """
        now = time.monotonic()
        for node in [node for node, at in self._used_at.items() if now - at > KEEP_IDLE_S]:
            if self._allocator.may_leave(node):
                del self._used_at[node]
                for evaluator in self._idle.pop(node, ()):
                    evaluator.kill()
            else:
                self._used_at[node] = now

    def _pop_running(self, call: Future[Any]) -> _Attempt:
        """Stop counting an actor call as a running episode, and return the record of that try."""
        attempt = self._running.pop(call)
        self._allocator.episodes[attempt.node] -= 1
        self._used_at[attempt.node] = time.monotonic()
        return attempt


def _finished_calls(calls: list[Future[Any]], timeout_s: float) -> list[Future[Any]]:
    """Wait up to `timeout_s` for one of the calls to finish, and return all that have finished."""
    if not calls:
        time.sleep(timeout_s)
        return []
    ray.wait(calls, timeout=timeout_s)
    return ray.wait(calls, num_returns=len(calls), timeout=0)[0]
