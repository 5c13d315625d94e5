"""This module keeps a running sweep's plan up to date as nodes and other sweeps come and go."""

import dataclasses
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from sweeps.cluster.nodes import Node
from sweeps.cluster.planner import Plan, Slot, make_plan
from sweeps.config.schema import ClusterConfig
from sweeps.errors import BadInput
from sweeps.training.trainer import Costs

logger = logging.getLogger(__name__)

REFRESH_EVERY_S = 2.0


class ClusterView(NamedTuple):
    """A ClusterView holds a cluster's live nodes, and the number of sweeps that share them."""

    nodes: tuple[Node, ...]
    sweeps: int = 1
    rank: int = 0
    """The index of this sweep among the sweeps on the cluster."""


class Slots:
    """A Slots object holds the slots that a sweep may use, and replans when the cluster changes.

    A slot holds the resources for one trial at a time. `get_view` returns the cluster's present
    state. Sweeps that share a cluster divide its slots equally.
    """

    def __init__(
        self,
        cluster: ClusterConfig,
        costs: Costs,
        get_view: Callable[[], ClusterView],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._cluster, self._get_view, self._clock = cluster, get_view, clock
        self._view, self._refreshed_at = get_view(), clock()
        self._slots: tuple[Slot, ...] = ()
        self._plan: Plan | None = None
        self.costs = costs
        self.seen_nodes = {node.id: node for node in self.nodes}
        """Every node that the sweep has seen, by id, including nodes that have left."""

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Return the nodes that were alive at the last refresh."""
        return self._view.nodes

    @property
    def sweeps(self) -> int:
        """Return the number of sweeps on the cluster, including this one."""
        return self._view.sweeps

    @property
    def pinned(self) -> bool:
        """Return whether each learner must run on its planned node, not where Ray chooses."""
        return self._plan is not None and self._plan.pinned

    def evaluators(self, node: str, beside_trials: bool) -> float:
        """Return how many of this sweep's evaluators fit in a node's memory, and at least 1.

        `beside_trials` says that trials use the node too. There is then one evaluator for each
        learner, and further ones get half of the memory that the trials leave spare.
        """
        if self._plan is None or not beside_trials or not self._plan.learners.get(node):
            limit = self.seen_nodes[node].memory_gb / self.costs.runner_gb
        else:
            limit = self._plan.learners[node] + self._plan.spare_processes[node] / 2
        return max(1.0, limit / self.sweeps - 0.5)

    def max_extra_runners(self, node: str) -> float:
        """Return how many runners each learner on a node has memory for beyond its planned ones.

        Extra runners get half of the node's spare memory, and evaluators get the other half.
        """
        if self._plan is None or node not in self._plan.spare_processes:
            return 0
        return self._plan.spare_processes[node] / 2 / max(1, self._plan.learners[node])

    def plan(self, trials: int) -> Plan:
        """Divide the cluster among this many trials for the first time, and return that plan.

        Raise `BadInput` if the trials do not fit.
        """
        nodes, sweeps, _ = self._view
        plan = make_plan(nodes, self._cluster, trials, self.costs)
        self._update_plan(trials)
        if sweeps == 1:
            return plan
        shared = f"The rest is left to {sweeps - 1} other sweep(s) on this cluster."
        return dataclasses.replace(plan, slots=self._slots, idle=(shared,), expected=None)

    def replan(self, trials: int) -> None:
        """Plan again for a new stage, such as the finals, which has its own number of trials."""
        self._update_plan(trials)

    def refresh(self, trials: int) -> None:
        """Divide the cluster among `trials` trials again if its nodes or its sweeps have changed.

        The cluster is checked at most every `REFRESH_EVERY_S` seconds.
        """
        if self._clock() - self._refreshed_at < REFRESH_EVERY_S:
            return
        self._refreshed_at = self._clock()
        if (view := self._get_view()) != self._view:
            self._view = view
            self.seen_nodes |= {node.id: node for node in view.nodes}
            if self._update_plan(max(1, trials)):
                self._log_change()

    def free(self, taken: Iterable[Slot]) -> Slot | None:
        """Return a slot (one trial's resources) that is not `taken`, or None if all are in use."""
        left = Counter(map(self._shape, self._slots))
        left.subtract(map(self._shape, taken))
        if left.total() <= 0:
            return None
        return next(slot for slot in self._slots if left[self._shape(slot)] > 0)

    def offers(self, slot: Slot) -> bool:
        """Return whether this sweep may still use a slot (one trial's resources), or its equal."""
        return self._shape(slot) in map(self._shape, self._slots)

    def _shape(self, slot: Slot) -> Any:
        """Return a key that is equal for interchangeable slots, each one trial's resources.

        The key has the CPUs and GPUs, and also the nodes if trials are pinned to them.
        """
        return slot if self.pinned else tuple((bundle.cpus, bundle.gpus) for bundle in slot)

    def _update_plan(self, trials: int) -> bool:
        """Divide the live nodes among trials again, and return whether any trial fits.

        If several sweeps share the cluster, this sweep keeps only its share of the result.
        """
        nodes, sweeps, rank = self._view
        try:
            # Plan as if every sweep on the cluster were like this one, then take this one's slots.
            cluster = self._cluster
            if cluster.concurrent_trials:
                total_trials = cluster.concurrent_trials * sweeps
                cluster = dataclasses.replace(cluster, concurrent_trials=total_trials)
            plan = make_plan(nodes, cluster, trials * sweeps, self.costs, strict=False)
        except BadInput as error:
            self._slots = ()
            logger.info(f"Waiting for nodes to join: no trial fits on the remaining ones. {error}")
            return False
        self._slots = plan.slots[rank::sweeps] or plan.slots[:1]
        self._plan = plan
        return True

    def _log_change(self) -> None:
        nodes, sweeps, _ = self._view
        others = f", shared with {sweeps - 1} other sweep(s)" if sweeps > 1 else ""
        logger.info(
            f"The cluster has {len(nodes)} node(s){others}: {len(self._slots)} trial(s) at once."
        )
