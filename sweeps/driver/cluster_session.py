"""This module connects one sweep to a Ray cluster, and runs its trials and episodes there.

Ray starts only when there is work to do. Ray, and the modules that import it, are imported inside
functions, because the environment must be set up before Ray is imported.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sweeps.cluster.autoscaling import AutoscalerRequest, missing_resources, with_room_for_episodes
from sweeps.cluster.connect import (
    SweepRegistry,
    cluster_address,
    connected,
    has_autoscaler,
    live_nodes,
)
from sweeps.cluster.cpu_allocator import CpuAllocator
from sweeps.cluster.nodes import Node
from sweeps.cluster.planner import Plan, make_plan, may_share_gpus
from sweeps.cluster.profiling import UtilizationMeter, probe
from sweeps.cluster.scheduler import TrialScheduler
from sweeps.cluster.sharing import Claim, learner_needs, learners_at_once
from sweeps.cluster.slots import Slots
from sweeps.driver.preflight import CheckedSweep
from sweeps.driver.stop_requests import TERMINATED, Stopped, StopRequests
from sweeps.driver.trial_queue import TrialQueue
from sweeps.driver.waiting import WaitReporter, nodes_needed, room_needed
from sweeps.errors import BadInput
from sweeps.storage.result import Usage

if TYPE_CHECKING:
    from sweeps.cluster.tune_adapter import TuneAdapter

_POLL_S = 0.1
_NODE_POLL_S = 1.0
_SHARE_EVERY_S = 0.5
_AUTOSCALER_REPORT_S = 12.0
"""On a cluster that has just started, the autoscaler's first report may take this long."""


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
        self._autoscaler, self._may_grow, self._shared_at = AutoscalerRequest(), False, 0.0
        self._waiting = WaitReporter(checked.folder)
        self._meter = UtilizationMeter()
        self._adapter: TuneAdapter | None = None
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

        self.callback(self._waiting.report, None)
        self._registry = SweepRegistry(shared=self._address is not None)
        claim = self._first_claim(trials)
        nodes = self._wait_for_nodes(claim, trials, check_stop)
        dry_run, trainer = self._checked.dry_run_result, self._checked.trainer
        # Through the object store, the problem and its files are sent to each node only once.
        self._problem_ref: Any = ray.put(self._checked.problem)
        config = dry_run.config(self._checked.definition)
        on_gpu = may_share_gpus(nodes, self._resources, trials)
        costs = probe(trainer, self._problem_ref, config, dry_run.inspection, on_gpu, check_stop)
        self.episode_s = costs.episode_s
        self._registry.announce(claim)
        self._slots = Slots(self._resources, costs, self._registry.get_view, claim=claim)
        self._allocator = CpuAllocator(self._slots, self._registry.unreserved_cpus, self._may_grow)
        self.evaluators = EvaluatorPool(
            self._problem_ref, trainer, config, self._allocator, self._meter
        )
        self.plan = self._slots.plan(trials, strict=not self._may_grow)
        return self.plan

    def train(self, queue: TrialQueue, later: Iterator[TrialQueue]) -> None:
        """Run the trials of `queue` with Ray Tune, and then those of each `later` queue."""
        from sweeps.cluster.tune_adapter import TuneAdapter

        scheduler = TrialScheduler(queue, later, self._slots, self._allocator, self._resources)
        self.evaluators.prepare(self._initial_evaluators())

        def tick() -> None:
            self._tick()
            self.evaluators.poll()
            self._share_cluster()

        trainer = self._checked.trainer
        self._adapter = TuneAdapter(scheduler, self._problem_ref, trainer, self._meter, tick)
        self._adapter.run()
        self._adapter = None

    def finish_episodes(self, is_enough: Callable[[], bool] = lambda: False) -> None:
        """Wait until all requested episodes have ended, or until `is_enough` returns True."""
        while self.plan is not None and not (self.evaluators.is_done or is_enough()):
            self._meter.start()
            self._tick()
            self._slots.claim = replace(self._slots.claim, is_training=False, is_queued=False)
            self._slots.refresh(0)
            if self._adapter:  # Tune's loop is waiting for the next round of the finals.
                self._adapter.release_idle_trials()
            self._share_cluster()
            self.evaluators.poll(_POLL_S)

    def usage(self) -> Usage | None:
        """Return how busy the cluster has been so far, or None if it was never started."""
        if self.plan is None:
            return None
        return self._meter.usage(list(self._slots.seen_nodes.values()), time.time())

    def _first_claim(self, trials: int) -> Claim:
        """Return the claim with which a sweep of this many trials joins the cluster."""
        learners = learners_at_once(self._resources, trials)
        name = self._checked.folder.name_with_owner
        return Claim(name, time.time(), learners, *learner_needs(self._resources))

    def _wait_for_nodes(
        self, claim: Claim, trials: int, check_stop: Callable[[], None]
    ) -> list[Node]:
        """Wait until one of the sweep's `trials` fits on the cluster, and return the live nodes.

        Meanwhile the autoscaler is asked for what the `claim` lacks. `BadInput` is raised if the
        trials do not fit and no further node can be expected, which is when the cluster has CPUs
        and no autoscaler. `check_stop` raises if the sweep is to stop.
        """
        decide_by = time.monotonic() + _AUTOSCALER_REPORT_S
        expects_nodes = not any(node.cpus for node in live_nodes())
        while True:
            nodes, others, _ = self._registry.get_view()
            may_grow = self._address is not None and has_autoscaler()
            self._may_grow = bool(may_grow)
            self._request_nodes(claim, others, nodes)
            try:
                make_plan(nodes, self._resources, trials, strict=not may_grow)
            except BadInput:
                if may_grow or expects_nodes:
                    self._waiting.report(nodes_needed(claim, self._may_grow), at_once=True)
                elif may_grow is not None or time.monotonic() > decide_by:
                    raise
            else:
                self._waiting.report(None)
                return list(nodes)
            check_stop()
            time.sleep(_NODE_POLL_S)

    def _share_cluster(self) -> None:
        """Publish the sweep's claim, ask for the nodes that it lacks, and say if it is queued."""
        slots, claim = self._slots, self._slots.claim
        if slots.is_private or time.monotonic() - self._shared_at < _SHARE_EVERY_S:
            return
        self._shared_at = time.monotonic()
        self._registry.announce(claim)
        claim = with_room_for_episodes(claim, slots.nodes)
        if claim.learners and claim.is_queued and not slots.ahead_in_queue():
            # The autoscaler counts the trial that is waiting for its resources already.
            claim = replace(claim, learners=claim.learners - self._resources.learners)
        earlier = [other for other in slots.others if other.joined_at < claim.joined_at]
        self._request_nodes(claim, earlier, slots.nodes)
        if (slot := slots.smallest) is None and claim.learners:
            self._waiting.report(nodes_needed(claim, self._may_grow))
        elif slot and claim.is_queued:
            self._waiting.report(room_needed(slot, slots.others, slots.ahead_in_queue()))
        else:
            self._waiting.report(None)

    def _request_nodes(self, claim: Claim, earlier: Sequence[Claim], nodes: Sequence[Node]) -> None:
        """Ask the autoscaler for what `claim` lacks on the nodes beside the `earlier` sweeps."""
        if self._address is not None:
            missing = missing_resources(claim, earlier, nodes, self._resources.learners)
            self._autoscaler.update(missing, nodes)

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
