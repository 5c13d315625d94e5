"""Who uses each node's CPUs at this moment: runners, evaluations, or the scoring of rivals.

A trial reserves its slot's CPUs from Ray, but seldom keeps them all busy. So each report gets an
answer with the number of processes that it may sample with, and episodes take what that leaves.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sweeps.cluster.planner import Slot
from sweeps.cluster.slots import Slots
from sweeps.training.messages import LearnerLoad, TrialReport
from sweeps.training.trainer import min_samplers

_MOSTLY = 0.5
"""A CPU counts as idle once this much of it is."""
_OVERBOOKED = 0.5
"""Runners pause for updates, and several trials' pauses often coincide. So evaluations fill the
mean of the pauses and this part of it again. While none pauses, the system shares out the CPUs."""
_WORTH_WIDENING = 1 / 3
"""Runners that work less of the time than this are waiting for their learner, and more of them
would gain little."""


@dataclass
class _Allocation:
    """One learner on its node. A resting one has a width of 0."""

    node: str
    reserved: int
    min_samplers: int
    num_samplers: int = 1
    busy: float = 0.0


class CpuAllocator:
    """`unreserved` gives the CPUs that no one on a shared cluster has reserved, by node."""

    def __init__(self, slots: Slots, unreserved: Callable[[], Mapping[str, float] | None]) -> None:
        self._slots, self._unreserved = slots, unreserved
        self._allocations: dict[str, list[_Allocation]] = {}
        self.episodes: Counter[str] = Counter()
        """Those running on each node."""
        self.urgent = 0
        """The evaluations' episodes that wait for a CPU."""
        self.overdue = 0
        """Those of them that have waited for `patience_s`."""
        self.trials_wait = False

    def allocate(self, attempt: str, slot: Slot, report: TrialReport, is_fixed: bool) -> list[int]:
        """The width of each of the trial's learners, until its next report."""
        allocations = self._allocations[attempt] = [
            _Allocation(load.node, share.cpus, share.cpus if is_fixed else min_samplers(share.cpus))
            for share, load in zip(slot, report.loads, strict=True)
        ]
        for allocation, load in zip(allocations, report.loads, strict=True):
            allocation.num_samplers = (
                allocation.reserved if is_fixed else self._num_samplers(allocation, load, report)
            )
            allocation.busy = _busy_with(allocation.num_samplers, load)
        return [allocation.num_samplers for allocation in allocations]

    @property
    def patience_s(self) -> float:
        """How long an evaluation waits for an idle CPU before training has to make room."""
        return self._slots.costs.episode_s

    def mark_idle(self, attempt: str) -> None:
        """It has stopped training, and keeps its processes for the next trial."""
        for allocation in self._allocations.get(attempt, ()):
            allocation.num_samplers, allocation.busy = 0, 0.0

    def release(self, attempt: str) -> None:
        self._allocations.pop(attempt, None)

    @property
    def is_behind(self) -> bool:
        """More evaluations wait than all the CPUs could run at once.

        A smaller backlog is welcome: it fills the CPUs until a new trial has weights to evaluate.
        """
        return self.urgent > sum(node.cpus for node in self._slots.nodes)

    def has_lost_a_node(self, attempt: str) -> bool:
        alive = {node.id for node in self._slots.nodes}
        return any(
            allocation.node not in alive for allocation in self._allocations.get(attempt, ())
        )

    def transfer(self, attempt: str, reused: str) -> None:
        self._allocations[reused] = self._allocations.pop(attempt, [])
        for allocation in self._allocations[reused]:
            allocation.num_samplers = allocation.busy = allocation.min_samplers

    def node_for_episode(self, is_urgent: bool) -> str | None:
        """The idlest node that may start one now."""
        nodes = [node.id for node in self._slots.nodes if node.cpus]
        nodes = [node for node in nodes if self.episodes[node] < self._evaluators(node)]
        if is_urgent:
            nodes = [n for n in nodes if self.idle(n) >= _MOSTLY or self._must_share(n)]
        else:
            # One at a time runs in any case, so that the baselines are known early.
            alone = not self.episodes.total()
            nodes = [n for n in nodes if self.idle(n) >= _MOSTLY or alone]
        return max(nodes, key=self.idle, default=None)

    def idle(self, node: str) -> float:
        paused = sum(
            allocation.num_samplers - allocation.busy
            for allocation in self._on(node)
            if allocation.busy
        )
        busy = sum(allocation.busy for allocation in self._on(node)) + self.episodes[node]
        return self._cpus(node) - busy + _OVERBOOKED * paused

    def _on(self, node: str) -> list[_Allocation]:
        return [
            allocation
            for allocations in self._allocations.values()
            for allocation in allocations
            if allocation.node == node
        ]

    def _cpus(self, node: str) -> float:
        """What this sweep has reserved there, and its part of what no one has."""
        cpus = next((each.cpus for each in self._slots.nodes if each.id == node), 0)
        if (unreserved := self._unreserved()) is None:
            return cpus
        reserved = sum(allocation.reserved for allocation in self._on(node))
        return min(cpus, reserved + unreserved.get(node, 0) / self._slots.sweeps)

    def _evaluators(self, node: str) -> float:
        if node not in self._slots.every_node:  # It has joined since the last look.
            return 1
        return self._slots.evaluators(
            node, beside_trials=bool(self._allocations) or self.trials_wait
        )

    def _num_samplers(self, allocation: _Allocation, load: LearnerLoad, report: TrialReport) -> int:
        """What it has reserved, unless evaluations are overdue, and what no one else wants."""
        node, idle = allocation.node, self.idle(allocation.node)

        def fits(num_samplers: int) -> bool:
            busy = _busy_with(num_samplers, load) - _MOSTLY
            if num_samplers > allocation.reserved:
                return busy <= idle - self._part(self.urgent, node)
            return not self.overdue or busy <= idle - self._part(self.overdue, node)

        sampler_counts = range(
            allocation.min_samplers + 1, self._max_samplers(allocation, load, report) + 1
        )
        return max(filter(fits, sampler_counts), default=allocation.min_samplers)

    def _part(self, episodes: int, node: str) -> float:
        """The node's part of so many waiting episodes."""
        total = max(1, sum(each.cpus for each in self._slots.nodes))
        part = math.ceil(episodes * self._cpus(node) / total)
        return max(0, min(part, self._evaluators(node) - self.episodes[node]))

    def _must_share(self, node: str) -> bool:
        """Where training cannot narrow at all, evaluations share its CPUs through the system.

        Otherwise no result would arrive before the training was over, too late for pruning.
        """
        can_narrow = any(
            allocation.min_samplers < allocation.reserved for allocation in self._on(node)
        )
        return not can_narrow and self.episodes[node] <= self._cpus(node) // 2

    def _fair_part(self, node: str) -> float:
        """Of the node's CPUs, for each learner that is training there."""
        return self._cpus(node) / max(
            1, sum(bool(allocation.num_samplers) for allocation in self._on(node))
        )

    def _max_samplers(self, allocation: _Allocation, load: LearnerLoad, report: TrialReport) -> int:
        """A further runner must have time to earn back its start."""
        costs = self._slots.costs
        if report.learners:
            return allocation.reserved
        if report.checkpoint is None:  # Its runners are still on their way.
            return load.num_samplers
        most = load.begun
        if load.num_samplers == 1 or (load.busy - 1) / (load.num_samplers - 1) >= _WORTH_WIDENING:
            if report.left_s > 2 * (costs.join_s + costs.process_s):
                most = max(load.processes, 2 * load.num_samplers)
            elif report.left_s > 2 * costs.join_s:
                most = load.processes
        if self.trials_wait:
            return min(most, allocation.reserved)
        in_memory = allocation.reserved + self._slots.further_runners(allocation.node)
        return int(
            min(most, max(allocation.reserved, min(self._fair_part(allocation.node), in_memory)))
        )


def _busy_with(num_samplers: int, load: LearnerLoad) -> float:
    """A further process is taken to be busy until it has been measured."""
    return (
        min(num_samplers, load.busy)
        if num_samplers <= load.num_samplers
        else load.busy + num_samplers - load.num_samplers
    )
