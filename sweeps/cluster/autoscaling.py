"""Asking an autoscaling cluster for what a sweep can use. Other clusters ignore the request."""

import math
import time
from collections.abc import Callable, Sequence

from sweeps.cluster.nodes import Node
from sweeps.config.schema import ClusterConfig

ResourceRequest = dict[str, int]
_USUAL_WIDTH = 4
_PATIENCE_S = 600.0


def resource_requests(request: ClusterConfig, trials: int) -> list[ResourceRequest]:
    """Single CPUs fit any kind of node. GPUs cost more, so only the user asks for them."""
    at_once = min(trials, request.concurrent_trials or trials)
    gpus = [{"GPU": 1}] * math.ceil(at_once * (request.gpus_per_trial or 0))
    if request.runners is None:
        return gpus + [{"CPU": 1}] * (at_once * request.learners * _USUAL_WIDTH)
    return gpus + [{"CPU": 1 + request.runners // request.learners}] * (at_once * request.learners)


class AutoscalerRequest:
    """`ask` replaces the cluster's standing request."""

    def __init__(
        self,
        request: ClusterConfig,
        ask: Callable[[list[ResourceRequest]], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._request, self._ask, self._clock = request, ask, clock
        self._asked: list[ResourceRequest] = []
        self._most_trials = math.inf
        self._cpus, self._since = 0, clock()

    def update(self, trials: int, nodes: Sequence[Node]) -> None:
        """`trials` are those that are left."""
        cpus, now = sum(node.cpus for node in nodes), self._clock()
        trials = int(min(trials, self._request.concurrent_trials or trials, self._most_trials))
        if cpus != self._cpus or cpus >= sum(bundle.get("CPU", 0) for bundle in self._asked):
            self._cpus, self._since = cpus, now
        elif now - self._since > _PATIENCE_S:
            # Ray's autoscaler adds nothing for a request that it could never meet in full.
            self._most_trials = trials = math.ceil(trials / 2)
            self._since = now
        if (bundles := resource_requests(self._request, trials)) != self._asked:
            self._asked = bundles
            self._ask(bundles)

    def withdraw(self) -> None:
        if self._asked:
            self._asked = []
            self._ask([])
