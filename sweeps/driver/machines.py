"""The cluster as one sweep uses it. Ray starts only when there is work to do."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sweeps.cluster.connect import cluster_address, connected
from sweeps.cluster.plan import Plan
from sweeps.config.schema import ClusterConfig
from sweeps.driver.stopping import Stopped, StopWatch
from sweeps.problems import Problem
from sweeps.search.stage import Stage
from sweeps.training.messages import Episode


class Machines(contextlib.ExitStack):
    """Ray's modules are imported late throughout: the environment must be set up before them."""

    def __init__(
        self,
        request: ClusterConfig,
        problem: Problem,
        tick: Callable[[], None],
        tell: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._request, self._problem, self._tick, self._tell = request, problem, tick, tell
        self.plan: Plan | None = None
        self.episodes_cpu_s = 0.0

    def start(self, trials: int, stop: StopWatch) -> Plan:
        address = cluster_address(self._request.address)
        try:
            self.enter_context(connected(address))
        except SystemExit:  # What Ray's own handler makes of a SIGTERM while it starts.
            raise Stopped("Stopped by SIGTERM", 143) from None
        finally:
            stop.install()
        import ray

        from sweeps.cluster.slots import Slots

        self._started = time.monotonic()
        # In the object store, the problem and its files reach each node once.
        self._shipped: Any = ray.put(self._problem)
        self._slots = Slots(self._request, address is not None, self._tell)
        self.plan = self._slots.plan(trials)
        return self.plan

    def train(self, stage: Stage) -> None:
        if stage.remaining:
            from sweeps.cluster.dispatch import Dispatcher

            self._slots.replan(stage.remaining)
            stall = self._request.stall_minutes
            Dispatcher(stage, self._shipped, self._slots, stall, self._tick, self._tell).run()

    def run(self, method: str, episodes: Sequence[Episode]) -> Iterator[tuple[Episode, Any]]:
        from sweeps.cluster.episodes import run_episodes

        stall = self._request.stall_minutes
        ended = run_episodes(self._shipped, method, episodes, stall, self._tick, self._tell)
        for episode, outcome, cpu_s in ended:
            self.episodes_cpu_s += cpu_s
            yield episode, outcome

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started
