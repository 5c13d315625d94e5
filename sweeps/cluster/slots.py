"""This module keeps a running sweep's plan up to date as nodes and other sweeps come and go."""

import dataclasses
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sweeps.cluster.nodes import Node
from sweeps.cluster.planner import Plan, Slot, make_plan
from sweeps.cluster.sharing import Claim, TurnTaking, fair_shares, learners_at_once, slot_owners
from sweeps.config.schema import ClusterConfig
from sweeps.errors import BadInput
from sweeps.training.trainer import Costs

logger = logging.getLogger(__name__)

REFRESH_EVERY_S = 2.0
_UNNAMED = Claim()


class ClusterView(NamedTuple):
    """A ClusterView holds a cluster's live nodes, and the claims of the other sweeps on them."""

    nodes: tuple[Node, ...]
    others: tuple[Claim, ...] = ()
    unreserved: Mapping[str, Mapping[str, float]] | None = None
    """Ray's free resources by node id, or None if the sweep has started Ray for itself."""


class Slots:
    """A Slots object holds the slots that a sweep may use, and replans when the cluster changes.

    A slot holds the resources for one trial at a time. `get_view` returns the cluster's present
    state. Sweeps that share a cluster divide its slots by the rules in `sharing.py`, and `claim`
    introduces this sweep to the others.
    """

    def __init__(
        self,
        cluster: ClusterConfig,
        costs: Costs,
        get_view: Callable[[], ClusterView],
        clock: Callable[[], float] = time.monotonic,
        claim: Claim = _UNNAMED,
    ) -> None:
        self._cluster, self._get_view, self._clock = cluster, get_view, clock
        self._view, self._refreshed_at = get_view(), clock()
        self._slots: tuple[Slot, ...] = ()
        self._plan: Plan | None = None
        self._planned_for: object = None
        self._turns = TurnTaking()
        self.costs, self.claim = costs, claim
        self.seen_nodes = {node.id: node for node in self.nodes}
        """Every node that the sweep has seen, by id, including nodes that have left."""

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Return the nodes that were alive at the last refresh."""
        return self._view.nodes

    @property
    def others(self) -> tuple[Claim, ...]:
        """Return the claims of the other sweeps on the cluster, as of the last refresh."""
        return self._view.others

    @property
    def sweeps(self) -> int:
        """Return the number of sweeps on the cluster, including this one."""
        return 1 + len(self.others)

    @property
    def is_private(self) -> bool:
        """Return whether the sweep has started Ray for itself, so that nothing else can use it."""
        return self._view.unreserved is None

    @property
    def smallest(self) -> Slot | None:
        """Return the smallest of the sweep's slots, or None if no trial fits on the nodes."""
        return self._slots[-1] if self._slots else None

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

    def plan(self, trials: int, strict: bool = True) -> Plan:
        """Divide the cluster among this many trials for the first time, and return that plan.

        Raise `BadInput` if no trial fits, or with `strict` if `cluster.concurrent_trials` do not.
        """
        plan = make_plan(self.nodes, self._cluster, trials, self.costs, strict)
        self.replan(trials)
        if self.sweeps == 1:
            return plan
        shared = f"The rest is left to {self.sweeps - 1} other sweep(s) on this cluster."
        return dataclasses.replace(plan, slots=self._slots, idle=(shared,), expected=None)

    def replan(self, trials: int) -> None:
        """Plan again for a new stage, such as the finals, which has its own number of trials."""
        self._claim_for(trials)
        self._update_plan(trials)

    def refresh(self, trials: int) -> None:
        """Divide the cluster among `trials` trials again if its nodes or the shares have changed.

        `trials` is 0 while the sweep only scores episodes. The cluster is checked at most every
        `REFRESH_EVERY_S` seconds.
        """
        if self._clock() - self._refreshed_at < REFRESH_EVERY_S:
            return
        self._refreshed_at = self._clock()
        before = len(self.nodes), len(self)
        self._view = self._get_view()
        self._claim_for(trials)
        if (self.nodes, self._shares()) != self._planned_for:
            self.seen_nodes |= {node.id: node for node in self.nodes}
            self._update_plan(max(1, trials))
            if self._slots and (len(self.nodes), len(self)) != before:
                self._log_change()

    def ahead_in_queue(self) -> list[Claim]:
        """Return the queued sweeps that must start a trial before this sweep may start another."""
        if not (self.others and self._plan):
            return []
        free = (each.get("GPU", 0) for each in (self._view.unreserved or {}).values())
        return self._turns.ahead(self.claim, self.others, max(free, default=0), self._clock())

    def free(self, taken: Sequence[Slot]) -> Slot | None:
        """Return a slot (one trial's resources) that is not `taken`, or None if all are in use.

        Of pinned slots, one whose nodes have room is preferred. A trial that Ray placed freely, or
        that belongs to another sweep, may be on a node that the plan has given to this sweep.
        """
        sizes = Counter(map(_size, self._slots))
        sizes.subtract(map(_size, taken))
        if self._plan is None or sizes.total() <= 0:
            return None
        if not self.pinned:
            return next(slot for slot in self._slots if sizes[_size(slot)] > 0)
        left = Counter(self._plan.slots) - Counter(taken)
        slots = [s for s in (*self._slots, *self._plan.slots) if left[s] and sizes[_size(s)] > 0]
        return next(filter(self.has_room, slots), slots[0])

    def has_room(self, slot: Slot) -> bool:
        """Return whether a pinned slot's nodes had its resources free at the last refresh."""
        if (unreserved := self._view.unreserved) is None:
            return True
        return all(
            sum(each.cpus for each in slot if each.node == node) <= free.get("CPU", 0)
            and sum(each.reserved_gpus for each in slot if each.node == node) <= free.get("GPU", 0)
            for node, free in ((each.node, unreserved.get(each.node, {})) for each in slot)
        )

    def offers(self, slot: Slot) -> bool:
        """Return whether this sweep may still use a slot (one trial's resources), or its equal."""
        is_planned = self._plan is not None and (not self.pinned or slot in self._plan.slots)
        return is_planned and _size(slot) in map(_size, self._slots)

    def is_surplus(self, slot: Slot, taken: Sequence[Slot]) -> bool:
        """Return whether the sweep has `taken` more slots than its share, or more of this size."""
        held, allowed = (list(map(_size, each)).count(_size(slot)) for each in (taken, self._slots))
        return len(taken) > len(self) or held > allowed

    def _claim_for(self, trials: int) -> None:
        learners = learners_at_once(self._cluster, trials) or None
        self.claim = dataclasses.replace(self.claim, learners=learners)

    def _shares(self) -> tuple[tuple[float, ...], int]:
        """Return each sweep's fraction of the cluster, and this sweep's index among them."""
        rank = sum(other.joined_at < self.claim.joined_at for other in self.others)
        return fair_shares(self.claim, self.others, self.nodes), rank

    def _update_plan(self, trials: int) -> None:
        """Divide the live nodes among trials again, and keep this sweep's share of the slots.

        The plan is made as if the trials of every sweep on the cluster were like this one's.
        """
        shares, rank = self._shares()
        had_room = self._planned_for is None or self._slots
        self._planned_for = self.nodes, (shares, rank)

        def in_all_sweeps(count: int) -> int:
            return math.ceil(round(count / (shares[rank] or 1), 6))

        cluster = self._cluster
        if cluster.concurrent_trials:
            at_once = in_all_sweeps(cluster.concurrent_trials)
            cluster = dataclasses.replace(cluster, concurrent_trials=at_once)
        try:
            plan = make_plan(self.nodes, cluster, in_all_sweeps(trials), self.costs, strict=False)
        except BadInput as error:
            self._slots = ()
            if had_room and self.claim.learners:
                logger.info(
                    f"Waiting for nodes to join: no trial fits on the present ones. {error}"
                )
            return
        owners = slot_owners(shares, len(plan.slots))
        own = tuple(slot for slot, owner in zip(plan.slots, owners, strict=True) if owner == rank)
        self._slots, self._plan = own or plan.slots[:1], plan

    def _log_change(self) -> None:
        others = f", shared with {self.sweeps - 1} other sweep(s)" if self.others else ""
        logger.info(
            f"The cluster has {len(self.nodes)} node(s){others}: {len(self)} trial(s) at once."
        )


def _size(slot: Slot) -> tuple[tuple[int, float], ...]:
    """Return the CPUs and GPUs that each of a slot's learners reserves."""
    return tuple((bundle.cpus, bundle.reserved_gpus) for bundle in slot)
