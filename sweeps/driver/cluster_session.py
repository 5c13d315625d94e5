"""This module connects one sweep to a Ray cluster, and runs its trials and episodes there.

Ray starts only when there is work to do. Ray, and the modules that import it, are imported inside
functions, because the environment must be set up before Ray is imported.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from sweeps.cluster.autoscaling import AutoscalerRequest, ResourceRequest
from sweeps.cluster.connect import SweepRegistry, cluster_address, connected, live_nodes
from sweeps.cluster.cpu_allocator import CpuAllocator
from sweeps.cluster.planner import Plan, make_plan, may_share_gpus
from sweeps.cluster.profiling import UtilizationMeter, probe
from sweeps.cluster.scheduler import TrialScheduler
from sweeps.cluster.slots import Slots
from sweeps.driver.preflight import CheckedSweep
from sweeps.driver.stop_requests import TERMINATED, Stopped, StopRequests
from sweeps.driver.trial_queue import TrialQueue
from sweeps.errors import BadInput
from sweeps.storage.result import Usage

logger = logging.getLogger(__name__)

_POLL_S = 0.1
_NODE_POLL_S = 1.0


class ClusterSession(contextlib.ExitStack):
    """A ClusterSession holds a sweep's connection to Ray, its resource plan and its evaluators.

    It is a context manager, and disconnects on exit. While it waits for trials or episodes, it
    calls `tick` over and over, so that the driver can report progress or raise to stop the sweep.
    """

    def __init__(self, checked: CheckedSweep, tick: Callable[[], None]) -> None:
        super().__init__()
        self._checked, self._tick = checked, tick
        self._resources = checked.trainer.resources(checked.definition.config)
        self._address = cluster_address(self._resources.address)
        self._autoscaler = AutoscalerRequest(self._resources, self._request_resources)
        self._meter = UtilizationMeter()
        self.plan: Plan | None = None
        """The resource plan, which is None until `start` has been called."""
        self.episode_s = 0.0
        """The time that one episode took when the costs were measured for the plan."""

    def start(self, trials: int, stop: StopRequests, check_stop: Callable[[], None]) -> Plan:
        """Start or join Ray, measure a trial's costs, and plan the resources for `trials` trials.

        The plan is returned, and kept as `self.plan`. The signal handlers of `stop` are installed
        again, since Ray replaces one of them. `check_stop` is called during the waits, and raises
        if the sweep is to stop.
        """
        try:
            self.enter_context(connected(self._address))
        except SystemExit:  # Ray's own handler raises this on a SIGTERM during its start.
            raise Stopped("Stopped by SIGTERM", TERMINATED) from None
        finally:
            stop.install()
        import ray

        from sweeps.cluster.evaluator_pool import EvaluatorPool

        self.callback(self._autoscaler.withdraw)
        self._wait_for_cpus(trials, check_stop)
        nodes, dry_run, trainer = live_nodes(), self._checked.dry_run_result, self._checked.trainer
        make_plan(nodes, self._resources, trials)  # This raises at once if a trial can never fit.
        # Through the object store, the problem and its files are sent to each node only once.
        self._problem_ref: Any = ray.put(self._checked.problem)
        config = dry_run.config(self._checked.definition)
        on_gpu = may_share_gpus(nodes, self._resources, trials)
        costs = probe(trainer, self._problem_ref, config, dry_run.inspection, on_gpu, check_stop)
        self.episode_s = costs.episode_s
        registry = SweepRegistry(shared=self._address is not None)
        self._slots = Slots(self._resources, costs, registry.get_view)
        self._allocator = CpuAllocator(self._slots, registry.unreserved_cpus)
        self.evaluators = EvaluatorPool(
            self._problem_ref, trainer, config, self._allocator, self._meter
        )
        self.plan = self._slots.plan(trials)
        return self.plan

    def train(self, queue: TrialQueue, later: Iterator[TrialQueue]) -> None:
        """Run the trials of `queue` with Ray Tune, and then those of each `later` queue."""
        from sweeps.cluster.tune_adapter import TuneAdapter

        scheduler = TrialScheduler(queue, later, self._slots, self._allocator, self._resources)
        self.evaluators.prepare(self._initial_evaluators())

        def tick() -> None:
            self._tick()
            self.evaluators.poll()
            self._autoscaler.update(max(1, scheduler.remaining), self._slots.nodes)

        TuneAdapter(scheduler, self._problem_ref, self._checked.trainer, self._meter, tick).run()

    def finish_episodes(self, is_enough: Callable[[], bool] = lambda: False) -> None:
        """Wait until all requested episodes have ended, or until `is_enough` returns True."""
        while self.plan is not None and not (self.evaluators.is_done or is_enough()):
            self._meter.start()
            self._tick()
            self._slots.refresh(1)
            self.evaluators.poll(_POLL_S)

    def usage(self) -> Usage | None:
        """Return how busy the cluster has been so far, or None if it was never started."""
        if self.plan is None:
            return None
        return self._meter.usage(list(self._slots.seen_nodes.values()), time.time())

    def _wait_for_cpus(self, trials: int, check_stop: Callable[[], None]) -> None:
        """Ask the autoscaler for nodes for `trials` trials, and wait if no node has a CPU yet.

        The head of an autoscaling cluster often has no CPUs, and other nodes start only on request.
        The wait ends once the cluster can hold a trial, or when `check_stop` raises to stop the
        sweep.
        """
        self._autoscaler.update(trials, nodes := live_nodes())
        if any(node.cpus for node in nodes):
            return
        logger.info(
            "No node has a CPU yet, so the sweep waits for nodes to join. An autoscaler has been "
            "asked for them; without one, run `ray start --address HEAD:6379` on a machine."
        )
        while True:
            with contextlib.suppress(BadInput):
                make_plan(nodes := live_nodes(), self._resources, trials)
                return
            self._autoscaler.update(trials, nodes)
            check_stop()
            time.sleep(_NODE_POLL_S)

    def _request_resources(self, bundles: list[ResourceRequest]) -> None:
        """Send a resource request to Ray's autoscaler, unless the sweep started its own Ray."""
        from ray.autoscaler.sdk import request_resources

        if self._address is not None:
            request_resources(bundles=bundles)

    def _initial_evaluators(self) -> dict[str, int]:
        """Return, by node id, how many episode-running processes to start before the trials begin.

        They are enough for two evaluations of every running trial, as far as CPUs and memory allow.
        """
        slots, episodes = self._slots, self._checked.definition.config.evaluation.episodes
        all_cpus = max(1, sum(node.cpus for node in slots.nodes))
        fraction = min(1.0, 2 * len(slots) * episodes / all_cpus) / slots.sweeps
        return {
            n.id: int(min(fraction * n.cpus, slots.evaluators(n.id, True))) for n in slots.nodes
        }
