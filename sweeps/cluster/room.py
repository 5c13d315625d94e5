"""How many learners, with how many runners, each node has room for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sweeps.cluster.nodes import Node
from sweeps.config.schema import ClusterConfig
from sweeps.ppo.trainer import Costs


@dataclass(frozen=True)
class Room:
    """`sharers` is how many learners may share a GPU, where the request leaves that open."""

    nodes: Sequence[Node]
    request: ClusterConfig
    costs: Costs
    sharers: int = 1

    @property
    def width(self) -> int:
        """The fewest CPUs for a learner and its runners."""
        return 1 + (self.request.runners or 0) // self.request.learners

    @property
    def trials(self) -> int:
        """The most at once."""
        return sum(map(self.learners, self.nodes)) // self.request.learners

    def learners(self, node: Node) -> int:
        count = int(min(node.cpus // self.width, node.memory_gb / self.memory_gb(1, self.width)))
        if gpus := self.gpus(node):
            return min(count, node.gpus * int(1 / gpus))
        request, gpu_nodes = self.request, self._gpu_nodes
        asked = request.runners, request.concurrent_trials, request.gpus_per_trial
        if gpu_nodes and asked == (None, None, None):
            # As wide as the trials on GPUs, or these would be the last to finish by far.
            width = min(each.cpus // (each.gpus * self.sharers) for each in gpu_nodes)
            return min(count, max(1, node.cpus // max(1, width)))
        return count

    def gpus(self, node: Node) -> float:
        """The least that a learner there gets."""
        request = self.request
        if request.gpus_per_trial is not None:
            return in_rays_units(request.gpus_per_trial / request.learners)
        if request.learners > 1:  # They keep in step, so they all get a GPU or none does.
            return float(bool(self._gpu_nodes))
        return in_rays_units(1 / self.sharers) if node.gpus else 0.0

    def gpus_of_each(self, node: Node, learners: int) -> float:
        """With so many on the node. Unless the request says otherwise, they share all of it."""
        if self.request.gpus_per_trial is not None or not self.gpus(node) or not node.gpus:
            return self.gpus(node)
        return in_rays_units(1 / max(1, math.ceil(learners / node.gpus)))

    def cpus(self, node: Node, learners: int) -> int:
        """What so many learners use of the node together."""
        if self.request.runners is not None or not learners:
            return learners * self.width
        return max(learners, int(min(node.cpus, self.cpus_in_memory(node, learners))))

    def cpus_in_memory(self, node: Node, learners: int) -> float:
        return (node.memory_gb - self.memory_gb(learners, 0)) / self.costs.runner_gb

    def memory_gb(self, learners: int, cpus: int) -> float:
        """Each CPU has a runner, and each learner at least one evaluator."""
        return learners * self.costs.learning_gb + (cpus + learners) * self.costs.runner_gb

    @property
    def _gpu_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node.gpus and node.cpus]


def in_rays_units(gpus: float) -> float:
    return math.floor(gpus * 1e4) / 1e4
