"""Running single episodes: beside the trials while there are any, and then on every CPU."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.cluster.connect import live_nodes
from sweeps.errors import SweepFailed
from sweeps.training.evaluator import run_episode
from sweeps.training.messages import Episode
from traffic_env.simulator import SimulatorDied

_PATIENCE_S = 60.0
# Beside the trials, each episode is one more process in a node's memory.
_CPUS_PER_EPISODE = 4

Done = Callable[[Episode, Any], None]


class _Order(NamedTuple):
    method: str
    episode: Episode
    done: Done


class Episodes:
    """`done` gets what the problem's `method` makes of an episode, within `poll` or `finish`."""

    def __init__(self, problem: Any, stall_minutes: float, tell: Callable[[str], None]) -> None:
        self._problem, self._stall_minutes, self._tell = problem, stall_minutes, tell
        self._task = ray.remote(retry_exceptions=[SimulatorDied], max_retries=3)(run_episode)
        self._queued: deque[_Order] = deque()
        self._running: dict[Any, _Order] = {}
        self._known: set[tuple[str, str, int]] = set()
        self._turns = itertools.count()
        self._room = 1
        self.cpu_s = 0.0

    def add(self, method: str, episodes: Sequence[Episode], done: Done) -> None:
        for episode in episodes:
            if (key := (method, episode.name, episode.seed)) not in self._known:
                self._known.add(key)
                self._queued.append(_Order(method, episode, done))

    def poll(self) -> None:
        """Trials hold every CPU but leave gaps in its time, so these episodes reserve none."""
        self._collect(0)
        if self._queued and len(self._running) < self._room:
            nodes = live_nodes()
            places = [node.id for node in nodes for _ in range(0, node.cpus, _CPUS_PER_EPISODE)]
            self._room = max(1, len(places))
            while self._queued and len(self._running) < len(places):
                place = NodeAffinitySchedulingStrategy(
                    places[next(self._turns) % len(places)], True
                )
                self._start(num_cpus=0, scheduling_strategy=place)

    def finish(self, tick: Callable[[], None]) -> None:
        while self._queued:
            self._start(num_cpus=1)
        heard, told = time.monotonic(), False
        while self._running:
            left = len(self._running)
            self._collect(0.2)
            tick()
            heard = heard if len(self._running) == left else time.monotonic()
            silent_s = time.monotonic() - heard
            if silent_s > 60 * self._stall_minutes:
                raise SweepFailed(
                    f"No episode ended within {self._stall_minutes:g} minutes. If they are only "
                    "slow, raise cluster.stall_minutes. The same command resumes."
                )
            if silent_s > _PATIENCE_S and not told:
                told, total, free = True, ray.cluster_resources(), ray.available_resources()
                self._tell(
                    f"Waiting for {left} episodes, each of which needs a CPU. The cluster has "
                    f"{total.get('CPU', 0):g}, of which {free.get('CPU', 0):g} are free."
                )

    def _start(self, **options: Any) -> None:
        order = self._queued.popleft()
        call = self._task.options(**options).remote(self._problem, order.method, order.episode)
        self._running[call] = order

    def _collect(self, timeout_s: float) -> None:
        while self._running and (ended := ray.wait(list(self._running), timeout=timeout_s)[0]):
            _, episode, done = self._running.pop(ended[0])
            try:
                outcome, cpu_s = ray.get(ended[0])
            except RayError as error:
                cause = error.cause if isinstance(error, RayTaskError) else error
                raise SweepFailed(
                    f"The episode of {episode.name} on seed {episode.seed} failed: {cause}"
                ) from error
            self.cpu_s += cpu_s
            done(episode, outcome)
            timeout_s = 0
