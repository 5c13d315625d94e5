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
from sweeps.training.messages import Load, Report
from sweeps.training.trainer import narrowest

_MOSTLY = 0.5
"""A CPU counts as idle once this much of it is."""
_OVERBOOKED = 0.5
"""Runners pause for updates, and several trials' pauses often coincide. So evaluations fill the
mean of the pauses and this part of it again. While none pauses, the system shares out the CPUs."""
_WORTH_WIDENING = 1 / 3
"""Runners that work less of the time than this are waiting for their learner, and more of them
would gain little."""


@dataclass
class _Seat:
    """One learner on its node. A resting one has a width of 0."""

    node: str
    reserved: int
    narrowest: int
    width: int = 1
    busy: float = 0.0


class Roster:
    """`unreserved` gives the CPUs that no one on a shared cluster has reserved, by node."""

    def __init__(self, slots: Slots, unreserved: Callable[[], Mapping[str, float] | None]) -> None:
        self._slots, self._unreserved = slots, unreserved
        self._seats: dict[str, list[_Seat]] = {}
        self.episodes: Counter[str] = Counter()
        """Those running on each node."""
        self.urgent = 0
        """The evaluations' episodes that wait for a CPU."""
        self.overdue = 0
        """Those of them that have waited for `patience_s`."""
        self.trials_wait = False

    def allow(self, attempt: str, slot: Slot, report: Report, is_fixed: bool) -> list[int]:
        """The width of each of the trial's learners, until its next report."""
        seats = self._seats[attempt] = [
            _Seat(load.node, share.cpus, share.cpus if is_fixed else narrowest(share.cpus))
            for share, load in zip(slot, report.loads, strict=True)
        ]
        for seat, load in zip(seats, report.loads, strict=True):
            seat.width = seat.reserved if is_fixed else self._width(seat, load, report)
            seat.busy = _busy_with(seat.width, load)
        return [seat.width for seat in seats]

    @property
    def patience_s(self) -> float:
        """How long an evaluation waits for an idle CPU before training has to make room."""
        return self._slots.costs.episode_s

    def rest(self, attempt: str) -> None:
        """It has stopped training, and keeps its processes for the next trial."""
        for seat in self._seats.get(attempt, ()):
            seat.width, seat.busy = 0, 0.0

    def leave(self, attempt: str) -> None:
        self._seats.pop(attempt, None)

    @property
    def is_behind(self) -> bool:
        """More evaluations wait than all the CPUs could run at once.

        A smaller backlog is welcome: it fills the CPUs until a new trial has weights to evaluate.
        """
        return self.urgent > sum(node.cpus for node in self._slots.nodes)

    def has_lost_a_node(self, attempt: str) -> bool:
        alive = {node.id for node in self._slots.nodes}
        return any(seat.node not in alive for seat in self._seats.get(attempt, ()))

    def hand_over(self, attempt: str, heir: str) -> None:
        self._seats[heir] = self._seats.pop(attempt, [])
        for seat in self._seats[heir]:
            seat.width = seat.busy = seat.narrowest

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
        paused = sum(seat.width - seat.busy for seat in self._on(node) if seat.busy)
        busy = sum(seat.busy for seat in self._on(node)) + self.episodes[node]
        return self._cpus(node) - busy + _OVERBOOKED * paused

    def _on(self, node: str) -> list[_Seat]:
        return [seat for seats in self._seats.values() for seat in seats if seat.node == node]

    def _cpus(self, node: str) -> float:
        """What this sweep has reserved there, and its part of what no one has."""
        cpus = next((each.cpus for each in self._slots.nodes if each.id == node), 0)
        if (unreserved := self._unreserved()) is None:
            return cpus
        reserved = sum(seat.reserved for seat in self._on(node))
        return min(cpus, reserved + unreserved.get(node, 0) / self._slots.sweeps)

    def _evaluators(self, node: str) -> float:
        if node not in self._slots.every_node:  # It has joined since the last look.
            return 1
        return self._slots.evaluators(node, beside_trials=bool(self._seats) or self.trials_wait)

    def _width(self, seat: _Seat, load: Load, report: Report) -> int:
        """What it has reserved, unless evaluations are overdue, and what no one else wants."""
        node, idle = seat.node, self.idle(seat.node)

        def fits(width: int) -> bool:
            busy = _busy_with(width, load) - _MOSTLY
            if width > seat.reserved:
                return busy <= idle - self._part(self.urgent, node)
            return not self.overdue or busy <= idle - self._part(self.overdue, node)

        widths = range(seat.narrowest + 1, self._widest(seat, load, report) + 1)
        return max(filter(fits, widths), default=seat.narrowest)

    def _part(self, episodes: int, node: str) -> float:
        """The node's part of so many waiting episodes."""
        total = max(1, sum(each.cpus for each in self._slots.nodes))
        part = math.ceil(episodes * self._cpus(node) / total)
        return max(0, min(part, self._evaluators(node) - self.episodes[node]))

    def _must_share(self, node: str) -> bool:
        """Where training cannot narrow at all, evaluations share its CPUs through the system.

        Otherwise no result would arrive before the training was over, too late for pruning.
        """
        can_narrow = any(seat.narrowest < seat.reserved for seat in self._on(node))
        return not can_narrow and self.episodes[node] <= self._cpus(node) // 2

    def _fair_part(self, node: str) -> float:
        """Of the node's CPUs, for each learner that is training there."""
        return self._cpus(node) / max(1, sum(bool(seat.width) for seat in self._on(node)))

    def _widest(self, seat: _Seat, load: Load, report: Report) -> int:
        """A further runner must have time to earn back its start."""
        costs = self._slots.costs
        if report.learners:
            return seat.reserved
        if report.checkpoint is None:  # Its runners are still on their way.
            return load.width
        most = load.begun
        if load.width == 1 or (load.busy - 1) / (load.width - 1) >= _WORTH_WIDENING:
            if report.left_s > 2 * (costs.join_s + costs.process_s):
                most = max(load.processes, 2 * load.width)
            elif report.left_s > 2 * costs.join_s:
                most = load.processes
        if self.trials_wait:
            return min(most, seat.reserved)
        in_memory = seat.reserved + self._slots.further_runners(seat.node)
        return int(min(most, max(seat.reserved, min(self._fair_part(seat.node), in_memory))))


def _busy_with(width: int, load: Load) -> float:
    """A further process is taken to be busy until it has been measured."""
    return min(width, load.busy) if width <= load.width else load.busy + width - load.width
