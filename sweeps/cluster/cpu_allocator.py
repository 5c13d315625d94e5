"""This module divides each node's CPUs between training and the episodes that evaluators run.

A trial reserves its slot's CPUs from Ray, but seldom keeps them all busy. It reports about once a
second, and the driver answers with the number of samplers that each of its learners may use. A
sampler is a process that samples the environment: the learner itself, or one of its runners.
Episodes use the CPUs that this leaves idle. The rules are:

- Training gets its slot's CPUs, and never waits for the result of an evaluation.
- The episodes of trials' evaluations are urgent. They get any idle CPU, on any node.
- Runners pause while their learner updates, and the pauses of several trials often coincide. The
  paused time therefore counts one and a half times as idle CPU time.
- Once urgent episodes have waited for as long as an episode takes, training gives up to half of its
  CPUs to them.
- A trial with one CPU, or with a fixed `cluster.runners`, cannot give up any. On a node that has
  only such trials, urgent episodes run on the same CPUs as the training.
- The next trial gets the slot of a trial that has stopped training, unless more urgent episodes are
  waiting than the cluster has CPUs.
- Other episodes, such as those of the baselines, their tuning and the finals' scoring, get the CPUs
  that are still idle. If no episode is running at all, one starts even without an idle CPU.
- When no trial is waiting for a slot, the last trials get extra runners on their node, if they will
  train for long enough to make up for the time that a runner takes to start.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sweeps.cluster.planner import Slot
from sweeps.cluster.slots import Slots
from sweeps.training.messages import LearnerLoad, TrialReport
from sweeps.training.trainer import min_samplers

_IDLE_THRESHOLD = 0.5
"""A CPU counts as idle when at least this fraction of it is idle."""
_OVERBOOKING = 0.5
"""Episodes fill the mean time for which runners pause, and this fraction of it again.

Runners pause for updates, and several trials' pauses often coincide. While no runner pauses, the
operating system divides the CPUs among the processes.
"""
_MIN_RUNNER_UTILIZATION = 1 / 3
"""A learner gets extra runners only if its runners work at least this fraction of the time.

Below that, they mostly wait for the learner, and more of them would gain little.
"""


@dataclass
class _Allocation:
    """An allocation records how many CPUs one learner has reserved on its node, and keeps busy.

    It also holds the learner's present and smallest numbers of samplers, the processes that step
    the environment. An idle learner has no samplers.
    """

    node: str
    reserved: int
    min_samplers: int
    num_samplers: int = 1
    busy: float = 0.0
    """The mean number of CPUs that its samplers are expected to keep busy."""


class CpuAllocator:
    """A CpuAllocator decides how many samplers each learner uses, and where episodes run.

    `unreserved` returns the CPUs that nothing has reserved, by node id, or None if the cluster is
    not shared. With `packs_episodes`, episodes fill as few nodes as they can, so that an autoscaler
    can remove the others. An `attempt` is Tune's id for one try at a trial.
    """

    def __init__(
        self,
        slots: Slots,
        unreserved: Callable[[], Mapping[str, float] | None],
        packs_episodes: bool = False,
    ) -> None:
        self._slots, self._unreserved, self._packs_episodes = slots, unreserved, packs_episodes
        self._allocations: dict[str, list[_Allocation]] = {}
        self._by_node: dict[str, list[_Allocation]] | None = None
        """The same allocations by node id, or None if they have changed since it was built."""
        self.episodes: Counter[str] = Counter()
        """The number of running episodes, by node id. The evaluator pool keeps it up to date."""
        self.urgent = 0
        """The number of urgent episodes that are waiting for a CPU."""
        self.overdue = 0
        """The number of urgent episodes that have waited for `max_wait_s` or longer."""
        self.trials_are_waiting = False
        """Whether a trial is waiting for a slot. The scheduler keeps it up to date."""

    def allocate(self, attempt: str, slot: Slot, report: TrialReport, is_fixed: bool) -> list[int]:
        """Allocate CPUs to a trial until its next report, and return each learner's sampler count.

        A sampler is a process that steps the environment. With `is_fixed`, each learner always
        samples with all the CPUs that `slot` reserves for it. `attempt` is Tune's id for this try
        at the trial, and `report` gives each learner's node and load.
        """
        reserved = [bundle.cpus for bundle in slot]
        allocations = self._allocations[attempt] = [
            _Allocation(load.node, cpus, cpus if is_fixed else min_samplers(cpus))
            for cpus, load in zip(reserved, report.loads, strict=True)
        ]
        self._by_node = None
        for allocation, load in zip(allocations, report.loads, strict=True):
            if is_fixed:
                allocation.num_samplers = allocation.reserved
            else:
                allocation.num_samplers = self._choose_num_samplers(allocation, load, report)
            allocation.busy = _busy_cpus(allocation.num_samplers, load)
        return [allocation.num_samplers for allocation in allocations]

    @property
    def max_wait_s(self) -> float:
        """Return how long a trial's evaluation waits for a CPU before training gives one up."""
        return self._slots.costs.episode_s

    def mark_idle(self, attempt: str) -> None:
        """Count the CPUs of an attempt (one try at a trial) as idle, as it has stopped training.

        The attempt keeps its reservation and its processes for the next trial.
        """
        for allocation in self._allocations.get(attempt, ()):
            allocation.num_samplers, allocation.busy = 0, 0.0

    def release(self, attempt: str) -> None:
        """Forget the CPUs of an attempt (one try at a trial) that has given up its reservation."""
        self._allocations.pop(attempt, None)
        self._by_node = None

    @property
    def is_behind(self) -> bool:
        """Return whether more of the trials' evaluation episodes wait than the cluster has CPUs.

        A smaller backlog is useful: it fills the CPUs until a new trial has weights to evaluate.
        """
        return self.urgent > sum(node.cpus for node in self._slots.nodes)

    def has_lost_a_node(self, attempt: str) -> bool:
        """Return whether any of an attempt's learners is on a node that has left the cluster."""
        alive = {node.id for node in self._slots.nodes}
        return any(each.node not in alive for each in self._allocations.get(attempt, ()))

    def transfer(self, old_attempt: str, new_attempt: str) -> None:
        """Pass the CPUs of a trial that has stopped to the trial that reuses its processes."""
        self._allocations[new_attempt] = self._allocations.pop(old_attempt, [])
        for allocation in self._allocations[new_attempt]:
            allocation.num_samplers = allocation.busy = allocation.min_samplers

    def node_for_episode(self, is_urgent: bool) -> str | None:
        """Return the id of the best node that may start an episode, or None if none may.

        `is_urgent` marks an episode of a trial's evaluation, which may share busy CPUs where no
        learner can give one up. Other episodes need an idle CPU, unless no episode is running.
        """
        nodes = [node.id for node in self._slots.nodes if node.cpus]
        nodes = [node for node in nodes if self.episodes[node] < self._max_evaluators(node)]
        # One non-urgent episode may run with no idle CPU, so that the baselines are known early.
        none_running = not self.episodes.total()

        def may_start(node: str) -> bool:
            is_idle = self.idle_cpus(node) >= _IDLE_THRESHOLD
            return is_idle or (self._must_share(node) if is_urgent else none_running)

        candidates = list(filter(may_start, nodes))
        if self._packs_episodes:
            idle = [node for node in candidates if self.idle_cpus(node) >= _IDLE_THRESHOLD]
            if idle:
                return min(idle, key=lambda node: (self.may_leave(node), self.idle_cpus(node)))
        return max(candidates, key=self.idle_cpus, default=None)

    def may_leave(self, node: str) -> bool:
        """Return whether a node is part of a shared cluster, and has none of the sweep's trials."""
        return not (self._slots.is_private or self._allocations_on(node))

    def idle_cpus(self, node: str) -> float:
        """Return how many of a node's CPUs neither training nor an episode keeps busy.

        The time for which runners pause during updates counts one and a half times as idle.
        """
        allocations = self._allocations_on(node)
        paused = sum(each.num_samplers - each.busy for each in allocations if each.busy)
        busy = sum(each.busy for each in allocations) + self.episodes[node]
        return self._available_cpus(node) - busy + _OVERBOOKING * paused

    def _allocations_on(self, node: str) -> list[_Allocation]:
        if self._by_node is None:
            self._by_node = defaultdict(list)
            for allocation in itertools.chain.from_iterable(self._allocations.values()):
                self._by_node[allocation.node].append(allocation)
        return self._by_node[node]

    def _available_cpus(self, node: str) -> float:
        """Return how many of a node's CPUs this sweep may use.

        On a shared cluster, these are the CPUs that it has reserved and an equal part of the CPUs
        that nothing has reserved.
        """
        cpus = next((each.cpus for each in self._slots.nodes if each.id == node), 0)
        if (unreserved := self._unreserved()) is None:
            return cpus
        reserved = sum(allocation.reserved for allocation in self._allocations_on(node))
        return min(cpus, reserved + unreserved.get(node, 0) / self._slots.sweeps)

    def _max_evaluators(self, node: str) -> float:
        """Return how many evaluators fit in a node's memory at present."""
        if node not in self._slots.seen_nodes:  # It joined after the last refresh.
            return 1
        beside_trials = bool(self._allocations) or self.trials_are_waiting
        return self._slots.evaluators(node, beside_trials=beside_trials)

    def _choose_num_samplers(
        self, allocation: _Allocation, load: LearnerLoad, report: TrialReport
    ) -> int:
        """Return the largest number of sampling processes that a learner can have at present.

        The learner gets its reserved CPUs unless evaluation episodes have waited too long. Beyond
        those, it gets only idle CPUs that no trial's evaluation is waiting for. `allocation` has
        the learner's node and reserved CPUs, `load` says how busy its processes are, and `report`
        is its trial's latest report.
        """
        node, idle = allocation.node, self.idle_cpus(allocation.node)

        def fits(num_samplers: int) -> bool:
            busy = _busy_cpus(num_samplers, load) - _IDLE_THRESHOLD
            if num_samplers > allocation.reserved:
                return busy <= idle - self._episodes_for_node(self.urgent, node)
            return not self.overdue or busy <= idle - self._episodes_for_node(self.overdue, node)

        max_samplers = self._max_samplers(allocation, load, report)
        sampler_counts = range(allocation.min_samplers + 1, max_samplers + 1)
        return max(filter(fits, sampler_counts), default=allocation.min_samplers)

    def _episodes_for_node(self, episodes: int, node: str) -> float:
        """Return how many of `episodes` waiting evaluation episodes one node should take.

        The node's share is in proportion to the CPUs that this sweep may use there, and is capped
        by the number of further evaluators that fit in its memory.
        """
        total = max(1, sum(each.cpus for each in self._slots.nodes))
        count = math.ceil(episodes * self._available_cpus(node) / total)
        return max(0, min(count, self._max_evaluators(node) - self.episodes[node]))

    def _must_share(self, node: str) -> bool:
        """Return whether a trial's evaluation episode may start on a node's busy CPUs.

        That is allowed, for a limited number of episodes, where no learner can give up a CPU.
        Otherwise no score would arrive until the training was over, which is too late for pruning.
        """
        allocations = self._allocations_on(node)
        can_free_cpus = any(each.min_samplers < each.reserved for each in allocations)
        return not can_free_cpus and self.episodes[node] <= self._available_cpus(node) // 2

    def _fair_cpus(self, node: str) -> float:
        """Return a node's CPUs divided by the number of learners that are training there."""
        training = sum(bool(allocation.num_samplers) for allocation in self._allocations_on(node))
        return self._available_cpus(node) / max(1, training)

    def _max_samplers(self, allocation: _Allocation, load: LearnerLoad, report: TrialReport) -> int:
        """Return the most sampling processes worth giving a learner, however many CPUs are idle.

        An extra runner is worth starting only if the trial will train for more than twice as long
        as the runner takes to start. `report` gives the trial's remaining time, and `load` says how
        busy its runners are. While other trials are queued, the result is at most the CPUs reserved
        in `allocation`, unless the runners are still starting.
        """
        costs = self._slots.costs
        if report.learners:
            return allocation.reserved
        if report.checkpoint is None:  # Its runners have not reached their starting points yet.
            return load.num_samplers
        limit = load.begun
        runners = load.num_samplers - 1
        if runners == 0 or (load.busy - 1) / runners >= _MIN_RUNNER_UTILIZATION:
            if report.left_s > 2 * (costs.join_s + costs.process_s):
                limit = max(load.processes, 2 * load.num_samplers)
            elif report.left_s > 2 * costs.join_s:
                limit = load.processes
        if self.trials_are_waiting:
            return min(limit, allocation.reserved)
        memory_limit = allocation.reserved + self._slots.max_extra_runners(allocation.node)
        fair_share = min(self._fair_cpus(allocation.node), memory_limit)
        return int(min(limit, max(allocation.reserved, fair_share)))


def _busy_cpus(num_samplers: int, load: LearnerLoad) -> float:
    """Estimate how many CPUs a learner would keep busy with this many sampling processes.

    `load` has its present number of samplers, and how many CPUs they keep busy. An added sampler
    counts as fully busy until it has been measured.
    """
    if num_samplers <= load.num_samplers:
        return min(num_samplers, load.busy)
    return load.busy + num_samplers - load.num_samplers
