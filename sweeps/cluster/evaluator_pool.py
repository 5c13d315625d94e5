"""Running single episodes on evaluators, wherever the roster finds a CPU for them."""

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
from sweeps.cluster.scheduler import START_UP_S
from sweeps.cluster.slots import LOOK_EVERY_S
from sweeps.config.schema import Config
from sweeps.training.actors import ActorHandle, Future, fault_of
from sweeps.training.evaluator import EpisodeRequest, Evaluator
from sweeps.training.messages import BusyInterval, Fault
from sweeps.training.trainer import Trainer

_RETRIES = 3
_PAUSE_S = 2 * LOOK_EVERY_S
"""Before a lost episode is tried again. At once, it would go to the same dead node each time."""
_NEW_PROCESS_S = 2.0
"""An episode that no one wants any more may run this long, since ending it costs its process."""


@dataclass
class _Attempt:
    request: EpisodeRequest
    losses: int = 0
    ordered: float = field(default_factory=time.monotonic)
    node: str = ""
    evaluator: ActorHandle[Evaluator] = field(init=False)
    started: float = 0.0
    unwanted_since: float | None = None


class EvaluatorPool:
    """Each order's `done` or `failed` is called within `poll`, unless it is no longer wanted."""

    def __init__(
        self,
        problem: Any,
        trainer: Trainer,
        config: Config,
        allocator: CpuAllocator,
        meter: UtilizationMeter,
    ) -> None:
        self._problem, self._config, self._allocator, self._meter = (
            problem,
            config,
            allocator,
            meter,
        )
        self._new_evaluator = functools.partial(Evaluator, trainer)
        self._queued: dict[bool, deque[_Attempt]] = {True: deque(), False: deque()}
        """By urgency."""
        self._paused: deque[_Attempt] = deque()
        self._running: dict[Future[Any], _Attempt] = {}
        self._idle: dict[str, list[ActorHandle[Evaluator]]] = defaultdict(list)
        self._warming: dict[Future[Any], tuple[str, ActorHandle[Evaluator]]] = {}

    @property
    def are_done(self) -> bool:
        waiting = (*self._queued[True], *self._queued[False], *self._paused)
        attempts = (*waiting, *self._running.values())
        return not any(attempt.request.is_wanted() for attempt in attempts)

    def prepare(self, evaluators: Mapping[str, int]) -> None:
        """Start so many on each node now, while the trials' own processes start."""
        for node, count in evaluators.items():
            for _ in range(count):
                self._spawn(node)

    def add(self, request: EpisodeRequest) -> None:
        self._queued[request.is_urgent].append(_Attempt(request))
        self._allocator.urgent = len(self._queued[True])

    def poll(self, timeout_s: float = 0.0) -> None:
        for call in _ended([*self._running, *self._warming], timeout_s):
            if call in self._warming:
                self._note_warm(call)
            else:
                self._collect(call)
        self._end_the_useless()
        while self._paused and time.monotonic() > self._paused[0].ordered + _PAUSE_S:
            attempt = self._paused.popleft()
            self._queued[attempt.request.is_urgent].appendleft(attempt)
        self._queued[True] = deque(a for a in self._queued[True] if a.request.is_wanted())
        for is_urgent, queued in self._queued.items():
            while queued and (node := self._allocator.node_for_episode(is_urgent)):
                self._start(queued.popleft(), node)
        waiting, due = self._queued[True], time.monotonic() - self._allocator.patience_s
        self._allocator.urgent = len(waiting)
        self._allocator.overdue = sum(attempt.ordered <= due for attempt in waiting)

    def _spawn(self, node: str) -> None:
        where = NodeAffinitySchedulingStrategy(node, soft=False)
        evaluator = ActorHandle(self._new_evaluator, where)
        self._warming[evaluator.call(Evaluator.warm_up, self._config)] = node, evaluator

    def _note_warm(self, call: Future[Any]) -> None:
        node, evaluator = self._warming.pop(call)
        self._idle[node].append(evaluator)

    def _start(self, attempt: _Attempt, node: str) -> None:
        if not self._idle[node]:
            if all(where != node for where, _ in self._warming.values()):
                self._spawn(node)
            # Its episode then waits in the evaluator's own queue.
            self._note_warm(next(c for c, (where, _) in self._warming.items() if where == node))
        attempt.node, attempt.evaluator, attempt.started = node, self._idle[node].pop(), time.time()
        request = attempt.request
        call = attempt.evaluator.call_timed(
            Evaluator.run, self._problem, request.run, request.episode
        )
        self._running[call] = attempt
        self._allocator.episodes[node] += 1

    def _collect(self, call: Future[Any]) -> None:
        attempt = self._take_off(call)
        try:
            outcome, work = ray.get(call)
        except RayError as error:
            print(error)  # Into the log, with its traceback.
            attempt.evaluator.kill()
            self._on_fault(attempt, fault_of(error, f"the node {attempt.node[:6]}"))
            return
        self._idle[attempt.node].append(attempt.evaluator)
        self._meter.add([work])
        if attempt.request.is_wanted():
            attempt.request.done(outcome)

    def _on_fault(self, attempt: _Attempt, fault: Fault) -> None:
        request = attempt.request
        if fault.lost and attempt.losses < _RETRIES:
            self._paused.append(_Attempt(request, attempt.losses + 1))
        elif request.is_wanted():
            request.failed(fault)

    def _end_the_useless(self) -> None:
        now, minutes = time.time(), max(self._config.cluster.stall_minutes, START_UP_S / 60)
        for call, attempt in list(self._running.items()):
            if not attempt.request.is_wanted():
                attempt.unwanted_since = attempt.unwanted_since or now
                if now - attempt.unwanted_since > _NEW_PROCESS_S:
                    self._take_off(call).evaluator.kill()
                    self._meter.add([BusyInterval(attempt.node, attempt.started, now)])
            elif now - attempt.started > 60 * minutes:
                self._take_off(call).evaluator.kill()
                hung = (
                    f"It hung: an episode did not end within {minutes:g} minutes. If it is only "
                    "slow, raise cluster.stall_minutes."
                )
                attempt.request.failed(Fault(hung, lost=True))

    def _take_off(self, call: Future[Any]) -> _Attempt:
        attempt = self._running.pop(call)
        self._allocator.episodes[attempt.node] -= 1
        return attempt


def _ended(calls: list[Future[Any]], timeout_s: float) -> list[Future[Any]]:
    """All that have ended, after waiting so long for the first."""
    if not calls:
        time.sleep(timeout_s)
        return []
    ray.wait(calls, timeout=timeout_s)
    return ray.wait(calls, num_returns=len(calls), timeout=0)[0]
