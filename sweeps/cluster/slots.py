"""The plan of a running sweep, made again as nodes and other sweeps come and go."""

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

LOOK_EVERY_S = 2.0


class ClusterView(NamedTuple):
    """The cluster as one sweep sees it."""

    nodes: tuple[Node, ...]
    sweeps: int = 1
    place: int = 0
    """Of this sweep among them."""


class Slots:
    def __init__(
        self,
        request: ClusterConfig,
        costs: Costs,
        look: Callable[[], ClusterView],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._request, self._look, self._clock = request, look, clock
        self._seen, self._looked = look(), clock()
        self._slots: tuple[Slot, ...] = ()
        self._plan: Plan | None = None
        self.costs = costs
        self.every_node = {node.id: node for node in self.nodes}
        """Also those that have left since."""

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self._seen.nodes

    @property
    def sweeps(self) -> int:
        return self._seen.sweeps

    @property
    def pinned(self) -> bool:
        return self._plan is not None and self._plan.pinned

    def evaluators(self, node: str, beside_trials: bool) -> float:
        """The most that fit in the node's memory. They get half of what the plan leaves of it."""
        if self._plan is None or not beside_trials or not self._plan.learners.get(node):
            most = self.every_node[node].memory_gb / self.costs.runner_gb
        else:
            most = self._plan.learners[node] + self._plan.spare[node] / 2
        return max(1.0, most / self.sweeps - 0.5)

    def further_runners(self, node: str) -> float:
        """Those that each learner there may add to its slot's, in the other half."""
        if self._plan is None or node not in self._plan.spare:
            return 0
        return self._plan.spare[node] / 2 / max(1, self._plan.learners[node])

    def plan(self, trials: int) -> Plan:
        """Raises if the request does not fit the cluster."""
        nodes, sweeps, _ = self._seen
        plan = make_plan(nodes, self._request, trials, self.costs)
        self._adopt(trials)
        if sweeps == 1:
            return plan
        shared = f"The rest is left to {sweeps - 1} other sweep(s) on this cluster."
        return dataclasses.replace(plan, slots=self._slots, idle=(shared,), expected=None)

    def replan(self, trials: int) -> None:
        """For a new stage, which has a number of trials of its own."""
        self._adopt(trials)

    def refresh(self, trials: int) -> None:
        if self._clock() - self._looked < LOOK_EVERY_S:
            return
        self._looked = self._clock()
        if (now := self._look()) != self._seen:
            self._seen = now
            self.every_node |= {node.id: node for node in now.nodes}
            if self._adopt(max(1, trials)):
                self._tell_change()

    def free(self, taken: Iterable[Slot]) -> Slot | None:
        left = Counter(map(self._shape, self._slots))
        left.subtract(map(self._shape, taken))
        if left.total() <= 0:
            return None
        return next(slot for slot in self._slots if left[self._shape(slot)] > 0)

    def offers(self, slot: Slot) -> bool:
        return self._shape(slot) in map(self._shape, self._slots)

    def _shape(self, slot: Slot) -> Any:
        return slot if self.pinned else tuple((share.cpus, share.gpus) for share in slot)

    def _adopt(self, trials: int) -> bool:
        nodes, sweeps, place = self._seen
        try:
            # As if all sweeps were like this one, of which it then takes its part.
            request = self._request
            if request.concurrent_trials:
                together = request.concurrent_trials * sweeps
                request = dataclasses.replace(request, concurrent_trials=together)
            plan = make_plan(nodes, request, trials * sweeps, self.costs, strict=False)
        except BadInput as error:
            self._slots = ()
            logger.info(f"Waiting for nodes to join, since those left cannot fit a trial. {error}")
            return False
        self._slots = plan.slots[place::sweeps] or plan.slots[:1]
        self._plan = plan
        return True

    def _tell_change(self) -> None:
        nodes, sweeps, _ = self._seen
        others = f", shared with {sweeps - 1} other sweep(s)" if sweeps > 1 else ""
        logger.info(
            f"The cluster has {len(nodes)} node(s){others}: {len(self._slots)} trial(s) at once."
        )
