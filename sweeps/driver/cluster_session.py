"""The cluster as one sweep uses it. Ray starts only when there is work to do."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from sweeps.cluster.autoscaling import AutoscalerRequest, ResourceRequest
from sweeps.cluster.connect import cluster_address, connected, live_nodes
from sweeps.cluster.cpu_allocator import CpuAllocator
from sweeps.cluster.planner import Plan, make_plan, may_share_gpus
from sweeps.cluster.profiling import UtilizationMeter
from sweeps.cluster.scheduler import TrialScheduler
from sweeps.cluster.slots import Slots
from sweeps.driver.preflight import CheckedSweep
from sweeps.driver.stop_requests import TERMINATED, Stopped, StopRequests
from sweeps.driver.trial_queue import TrialQueue
from sweeps.errors import BadInput
from sweeps.storage.result import Usage

logger = logging.getLogger(__name__)

_POLL_S = 0.1
_LOOK_FOR_NODES_S = 1.0


class ClusterSession(contextlib.ExitStack):
    """Ray's modules are imported late throughout: the environment must be set up before them."""

    def __init__(
        self,
        checked: CheckedSweep,
        tick: Callable[[], None],
    ) -> None:
        super().__init__()
        self._checked, self._tick = checked, tick
        self._request = checked.trainer.resources(checked.definition.config)
        self._address = cluster_address(self._request.address)
        self._demand = AutoscalerRequest(self._request, self._ask_for)
        self._meter = UtilizationMeter()
        self.plan: Plan | None = None

    def start(self, trials: int, stop: StopRequests, check_stop: Callable[[], None]) -> Plan:
        try:
            self.enter_context(connected(self._address))
        except SystemExit:  # What Ray's own handler makes of a SIGTERM while it starts.
            raise Stopped("Stopped by SIGTERM", TERMINATED) from None
        finally:
            stop.install()
        import ray

        from sweeps.cluster.connect import SweepRegistry
        from sweeps.cluster.evaluator_pool import EvaluatorPool
        from sweeps.cluster.profiling import probe

        self.callback(self._demand.withdraw)
        self._wait_for_cpus(trials, check_stop)
        nodes, check, trainer = live_nodes(), self._checked.check, self._checked.trainer
        make_plan(nodes, self._request, trials)  # What can never fit is refused at once.
        # In the object store, the problem and its files reach each node once.
        self._shipped: Any = ray.put(self._checked.problem)
        config = check.config(self._checked.definition)
        on_gpu = may_share_gpus(nodes, self._request, trials)
        costs = probe(trainer, self._shipped, config, check.inspection, on_gpu, check_stop)
        registry = SweepRegistry(shared=self._address is not None)
        self._slots = Slots(self._request, costs, registry.look)
        self._allocator = CpuAllocator(self._slots, registry.unreserved_cpus)
        self.episodes = EvaluatorPool(self._shipped, trainer, config, self._allocator, self._meter)
        self.plan = self._slots.plan(trials)
        return self.plan

    def train(self, queue: TrialQueue, later: Iterator[TrialQueue]) -> None:
        from sweeps.cluster.tune_adapter import TuneAdapter

        scheduler = TrialScheduler(queue, later, self._slots, self._allocator, self._request)
        self.episodes.prepare(self._first_evaluators())

        def tick() -> None:
            self._tick()
            self.episodes.poll()
            self._demand.update(max(1, scheduler.remaining), self._slots.nodes)

        TuneAdapter(scheduler, self._shipped, self._checked.trainer, self._meter, tick).run()

    def finish_episodes(self, is_enough: Callable[[], bool] = lambda: False) -> None:
        while self.plan is not None and not (self.episodes.are_done or is_enough()):
            self._meter.start()
            self._tick()
            self._slots.refresh(1)
            self.episodes.poll(_POLL_S)

    def usage(self) -> Usage | None:
        if self.plan is None:
            return None
        return self._meter.usage(list(self._slots.every_node.values()), time.time())

    def _wait_for_cpus(self, trials: int, check_stop: Callable[[], None]) -> None:
        """The head of an autoscaling cluster often has none, until nodes are asked for."""
        self._demand.update(trials, nodes := live_nodes())
        if any(node.cpus for node in nodes):
            return
        logger.info(
            "No node has a CPU yet, so the sweep waits for nodes to join. An autoscaler has been "
            "asked for them; without one, run `ray start --address HEAD:6379` on a machine."
        )
        while True:
            with contextlib.suppress(BadInput):
                make_plan(nodes := live_nodes(), self._request, trials)
                return
            self._demand.update(trials, nodes)
            check_stop()
            time.sleep(_LOOK_FOR_NODES_S)

    def _ask_for(self, bundles: list[ResourceRequest]) -> None:
        from ray.autoscaler.sdk import request_resources

        if self._address is not None:
            request_resources(bundles=bundles)

    def _first_evaluators(self) -> dict[str, int]:
        """Enough for two evaluations of every running trial, spread over the nodes."""
        slots, episodes = self._slots, self._checked.definition.config.evaluation.episodes
        all_cpus = max(1, sum(node.cpus for node in slots.nodes))
        share = min(1.0, 2 * len(slots) * episodes / all_cpus) / slots.sweeps
        return {n.id: int(min(share * n.cpus, slots.evaluators(n.id, True))) for n in slots.nodes}
