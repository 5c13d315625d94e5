"""The plan of a running sweep, made again as nodes and other sweeps come and go."""

import dataclasses
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import ray

from sweeps.cluster.connect import live_nodes
from sweeps.cluster.plan import Plan, Slot, make_plan
from sweeps.config.schema import ClusterConfig
from sweeps.errors import BadInput

_LOOK_EVERY_S = 2.0
_PRESENCE = "sweep-"


class _Presence:
    """A named actor that dies with its driver, by which sweeps see one another."""


class Slots:
    def __init__(self, request: ClusterConfig, shared: bool, tell: Callable[[str], None]) -> None:
        self._request, self._tell = request, tell
        self._name = f"{_PRESENCE}{uuid.uuid4().hex}"
        self._presence = (
            ray.remote(_Presence).options(name=self._name, num_cpus=0, max_restarts=-1).remote()
            if shared
            else None
        )
        self._seen: Any = None
        self._looked = 0.0
        self._slots: tuple[Slot, ...] = ()
        self.pinned = False

    def plan(self, trials: int) -> Plan:
        """Raises if the request does not fit the cluster."""
        self._seen = nodes, sweeps = self._look()
        plan = make_plan(nodes, self._request, trials)
        self._adopt(trials)
        if len(sweeps) == 1:
            return plan
        shared = f"The rest is left to {len(sweeps) - 1} other sweep(s) on this cluster."
        return dataclasses.replace(plan, slots=self._slots, idle=(shared,))

    def replan(self, trials: int) -> None:
        """For a new stage, which has a number of trials of its own."""
        self._adopt(trials)

    def refresh(self, trials: int) -> None:
        if time.monotonic() - self._looked >= _LOOK_EVERY_S and (now := self._look()) != self._seen:
            self._seen = now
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

    def _look(self) -> Any:
        self._looked = time.monotonic()
        names = ray.util.list_named_actors() if self._presence else []
        return live_nodes(), sorted({self._name, *(n for n in names if n.startswith(_PRESENCE))})

    def _adopt(self, trials: int) -> bool:
        nodes, sweeps = self._seen
        try:
            # As if all sweeps were like this one, of which it then takes its part.
            request = self._request
            if request.concurrent_trials:
                together = request.concurrent_trials * len(sweeps)
                request = dataclasses.replace(request, concurrent_trials=together)
            plan = make_plan(nodes, request, trials * len(sweeps), strict=False)
        except BadInput as error:
            self._slots = ()
            self._tell(f"Waiting for nodes to join, since those left cannot fit a trial. {error}")
            return False
        self._slots = plan.slots[sweeps.index(self._name) :: len(sweeps)] or plan.slots[:1]
        self.pinned = plan.pinned
        return True

    def _tell_change(self) -> None:
        nodes, sweeps = self._seen
        others = f", shared with {len(sweeps) - 1} other sweep(s)" if len(sweeps) > 1 else ""
        self._tell(
            f"The cluster has {len(nodes)} node(s){others}: {len(self._slots)} trial(s) at once."
        )
