"""This module asks Ray's autoscaler for the CPUs and GPUs that a sweep can use.

A cluster without an autoscaler ignores the request.
"""

import math
import time
from collections.abc import Callable, Sequence

from sweeps.cluster.nodes import Node
from sweeps.config.schema import ClusterConfig

ResourceRequest = dict[str, int]
_DEFAULT_CPUS_PER_LEARNER = 4
"""The CPUs to request for a learner and its runners when `cluster.runners` is unset."""
_SCALE_UP_TIMEOUT_S = 600.0


def resource_requests(cluster: ClusterConfig, trials: int) -> list[ResourceRequest]:
    """Return the CPU and GPU bundles to ask of Ray's autoscaler for this many trials at once.

    Unless `cluster.runners` is set, CPUs are requested singly, so that they fit any kind of node.
    GPUs cost more, so they are requested only if the user has set `cluster.gpus_per_trial`.
    `cluster.concurrent_trials` caps the number of trials that are counted.
    """
    concurrent_trials = min(trials, cluster.concurrent_trials or trials)
    gpus = [{"GPU": 1}] * math.ceil(concurrent_trials * (cluster.gpus_per_trial or 0))
    learners = concurrent_trials * cluster.learners
    if cluster.runners is None:
        return gpus + [{"CPU": 1}] * (learners * _DEFAULT_CPUS_PER_LEARNER)
    return gpus + [{"CPU": 1 + cluster.runners // cluster.learners}] * learners


class AutoscalerRequest:
    """An AutoscalerRequest keeps the resources that a sweep asks for in step with its trials.

    `send` passes bundles to the autoscaler, where they replace the cluster's previous request.
    """

    def __init__(
        self,
        cluster: ClusterConfig,
        send: Callable[[list[ResourceRequest]], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._cluster, self._send, self._clock = cluster, send, clock
        self._requested: list[ResourceRequest] = []
        self._max_trials = math.inf
        self._cpus, self._waiting_since = 0, clock()

    def update(self, trials: int, nodes: Sequence[Node]) -> None:
        """Request resources for the `trials` that remain, if that differs from the last request.

        If the live `nodes` have had the same number of CPUs for ten minutes, and fewer than
        requested, resources are requested for only half as many trials from then on.
        """
        cpus, now = sum(node.cpus for node in nodes), self._clock()
        trials = int(min(trials, self._cluster.concurrent_trials or trials, self._max_trials))
        if cpus != self._cpus or cpus >= sum(bundle.get("CPU", 0) for bundle in self._requested):
            self._cpus, self._waiting_since = cpus, now
        elif now - self._waiting_since > _SCALE_UP_TIMEOUT_S:
            # Ray's autoscaler adds no node for a request that it can never meet in full.
            self._max_trials = trials = math.ceil(trials / 2)
            self._waiting_since = now
        if (bundles := resource_requests(self._cluster, trials)) != self._requested:
            self._requested = bundles
            self._send(bundles)

    def withdraw(self) -> None:
        """Cancel the request, so that the autoscaler may remove idle nodes."""
        if self._requested:
            self._requested = []
            self._send([])
