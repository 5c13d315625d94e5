"""The cluster as one sweep uses it. Ray starts only when there is work to do."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from sweeps.cluster.connect import cluster_address, connected
from sweeps.cluster.plan import Plan
from sweeps.config.schema import ClusterConfig
from sweeps.driver.stopping import Stopped, StopWatch
from sweeps.problems import Problem
from sweeps.search.stage import Stage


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

    def start(self, trials: int, stop: StopWatch) -> Plan:
        address = cluster_address(self._request.address)
        try:
            self.enter_context(connected(address))
        except SystemExit:  # What Ray's own handler makes of a SIGTERM while it starts.
            raise Stopped("Stopped by SIGTERM", 143) from None
        finally:
            stop.install()
        import ray

        from sweeps.cluster.episodes import Episodes
        from sweeps.cluster.slots import Slots

        self._started = time.monotonic()
        # In the object store, the problem and its files reach each node once.
        self._shipped: Any = ray.put(self._problem)
        self.episodes = Episodes(self._shipped, self._request.stall_minutes, self._tell)
        self._slots = Slots(self._request, address is not None, self._tell)
        self.plan = self._slots.plan(trials)
        return self.plan

    def train(self, stage: Stage) -> None:
        if stage.remaining:
            from sweeps.cluster.dispatch import Dispatcher

            self._slots.replan(stage.remaining)
            stall = self._request.stall_minutes
            Dispatcher(
                stage, self._shipped, self._slots, stall, self._tick_and_poll, self._tell
            ).run()

    def _tick_and_poll(self) -> None:
        self._tick()
        self.episodes.poll()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started
