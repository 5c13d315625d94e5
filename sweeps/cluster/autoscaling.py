"""This module asks Ray's autoscaler for the nodes that a sweep's trials lack.

The request is a set of pending placement groups, which no present node may hold. Unlike a call of
`request_resources`, these die with the driver, and add to the requests of other sweeps. A cluster
without an autoscaler ignores them.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

from sweeps.cluster.nodes import Node
from sweeps.cluster.sharing import Claim

ResourceRequest = dict[str, float]
DEFAULT_CPUS_PER_LEARNER = 4
"""The CPUs to request for a learner and its runners when `cluster.runners` is unset."""
_MAX_GROUPS = 64
"""How many trials' resources are requested at a time. More are requested as nodes join."""


def with_room_for_episodes(claim: Claim, nodes: Sequence[Node]) -> Claim:
    """Return the claim, or one for a single CPU if the sweep only scores and no node has a CPU."""
    if claim.learners is None and not any(node.cpus for node in nodes):
        return dataclasses.replace(claim, learners=1, cpus=1, gpus=None)
    return claim


def missing_resources(
    own: Claim, earlier: Sequence[Claim], nodes: Sequence[Node], learners_per_trial: int
) -> list[list[ResourceRequest]]:
    """Return the bundles that the sweep `own` lacks on these nodes, as a list for each trial.

    What the `earlier` sweeps can use is set aside first, so that all sweeps together ask for no
    more than they need. A learner's CPUs and GPU form one bundle, because the autoscaler places
    each bundle by itself. GPUs cost more, so they are requested only if the trials must have them.
    If neither GPUs nor `cluster.runners` are set, CPUs are requested singly, to fit any node.
    """
    cpus = own.cpus or DEFAULT_CPUS_PER_LEARNER
    bundle: ResourceRequest = {"CPU": cpus}
    per_learner = 1
    if own.gpus:
        bundle["GPU"] = math.floor(own.gpus * 1e4) / 1e4  # That is Ray's resolution.
        room = sum(min(node.cpus // cpus, node.gpus * int(1 / own.gpus)) for node in nodes)
        taken = sum((each.learners or 0) * (each.gpus or 0) for each in earlier) / own.gpus
    else:
        if own.cpus is None:
            bundle, per_learner, cpus = {"CPU": 1}, cpus, 1
        room = sum(node.cpus // cpus for node in nodes)
        taken = (
            sum((c.learners or 0) * (c.cpus or DEFAULT_CPUS_PER_LEARNER) for c in earlier) / cpus
        )
    missing = (own.learners or 0) * per_learner - max(0, math.floor(room - taken))
    per_trial = learners_per_trial * per_learner
    starts = itertools.islice(range(0, missing, per_trial), _MAX_GROUPS)
    return [[bundle] * min(per_trial, missing - start) for start in starts]


class AutoscalerRequest:
    """An AutoscalerRequest holds the placement groups that ask the autoscaler for more nodes.

    There is a group for each trial, since the autoscaler adds no node for a group that it cannot
    hold in full.
    """

    def __init__(self) -> None:
        self._groups: list[tuple[list[ResourceRequest], Any]] = []
        self._node_ids: list[str] = []

    def update(self, wanted: Sequence[list[ResourceRequest]], nodes: Sequence[Node]) -> None:
        """Ask for the `wanted` bundles on nodes other than these, in place of the last request.

        A node that has joined since may hold some of the groups, which this frees for the trials.
        """
        import ray  # Ray must not be imported before its environment is set up.

        node_ids = [node.id for node in nodes]
        kept = 0
        if node_ids == self._node_ids:
            pairs = zip(self._groups, wanted, strict=False)
            kept = len(list(itertools.takewhile(lambda pair: pair[0][0] == pair[1], pairs)))
        while len(self._groups) > kept:
            ray.util.remove_placement_group(self._groups.pop()[1])
        self._node_ids = node_ids
        for bundles in wanted[kept:]:
            elsewhere = [{"ray.io/node-id": f"!in({','.join(node_ids)})"}] * len(bundles)
            group = ray.util.placement_group(bundles, bundle_label_selector=elsewhere)
            self._groups.append((bundles, group))
