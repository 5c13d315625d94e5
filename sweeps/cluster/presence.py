"""How the sweeps on one cluster see its nodes and one another."""

import math
import time
import uuid

import ray
from ray._private.state import available_resources_per_node

from sweeps.cluster.connect import live_nodes
from sweeps.cluster.slots import View

_PREFIX = "sweep-"
_ASK_EVERY_S = 0.5


class _Marker:
    """A named actor that dies with its driver."""


class Presence:
    """Unless the cluster is `shared`, no other sweep can be on it."""

    def __init__(self, shared: bool) -> None:
        self._name = f"{_PREFIX}{uuid.uuid4().hex}"
        self._marker = None
        self._unreserved: dict[str, float] = {}
        self._asked = -math.inf
        if shared:
            marker = ray.remote(_Marker).options(name=self._name, num_cpus=0, max_restarts=-1)
            self._marker = marker.remote()

    def look(self) -> View:
        names = ray.util.list_named_actors() if self._marker else []
        sweeps = sorted({self._name, *(name for name in names if name.startswith(_PREFIX))})
        return View(tuple(live_nodes()), len(sweeps), sweeps.index(self._name))

    def unreserved_cpus(self) -> dict[str, float] | None:
        """On each node. None where the cluster is this sweep's alone."""
        if self._marker is None:
            return None
        if time.monotonic() - self._asked > _ASK_EVERY_S:
            free = available_resources_per_node()
            self._unreserved = {node: has.get("CPU", 0.0) for node, has in free.items()}
            self._asked = time.monotonic()
        return self._unreserved
