"""How trials share the nodes. A pure function, which never changes the experiment itself."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sweeps.cluster.nodes import Node
from sweeps.config.schema import ClusterConfig
from sweeps.errors import BadInput
from sweeps.training.shares import Share, share_out

# Measured on the built-in arterial, with a margin. A learner's includes its evaluator.
LEARNER_GB = 0.9
RUNNER_GB = 0.3

Slot = tuple[Share, ...]
"""Room for one trial at a time: a share for each of its learners."""


@dataclass(frozen=True)
class Plan:
    nodes: tuple[Node, ...]
    slots: tuple[Slot, ...]
    pinned: bool
    """The slots differ, or memory is short, so each must go to its own node. Else Ray chooses."""
    idle: tuple[str, ...]
    """What is left unused and why, with the override that would use it."""

    def to_json(self) -> dict[str, Any]:
        shares = [share for slot in self.slots for share in slot]
        names = {node.id: node.name for node in self.nodes}
        first = self.slots[0]
        return {
            "concurrent_trials": len(self.slots),
            "trial": {
                **_sum(first),
                "runners": sum(share.runners for share in first),
                "learners": len(first),
            },
            "used": _sum(shares),
            "total": _sum(self.nodes),
            "slots": [
                [
                    {"node": names[share.node], **_sum([share]), "runners": share.runners}
                    for share in slot
                ]
                for slot in self.slots
            ],
            "idle": list(self.idle),
        }


def make_plan(
    nodes: Sequence[Node], request: ClusterConfig, trials: int, strict: bool = True
) -> Plan:
    """Raises if the request cannot fit. Unless `strict`, fewer trials at once will do."""
    check_request(request)
    learners = request.learners
    room = _room(nodes, request)
    most = sum(count for count, _ in room.values()) // learners
    wanted = min(trials, request.concurrent_trials or trials)
    if most == 0 or (strict and request.concurrent_trials and most < wanted):
        raise BadInput(_why_not(nodes, request, wanted if most else 1, most))

    counts: Counter[Node] = Counter()
    for _ in range(min(most, wanted) * learners):
        # GPUs first, and then wherever the learner gets the most CPUs.
        open_nodes = (node for node in nodes if counts[node] < room[node][0])
        counts[max(open_nodes, key=lambda n: (room[n][1] > 0, n.cpus / (counts[n] + 1)))] += 1
    shares = [
        Share(node.id, cpus, room[node][1])
        for node, count in counts.items()
        for cpus in share_out(_usable_cpus(node, count, request), count)
    ]
    slots = [tuple(shares[start : start + learners]) for start in range(0, len(shares), learners)]
    slots.sort(key=lambda slot: (-slot[0].gpus, -sum(share.cpus for share in slot)))
    unlike = len({(share.cpus, share.gpus) for share in shares}) > 1
    short = any(_cpus_in_memory(node, max(1, counts[node])) < node.cpus for node in nodes)
    idle = [_why_idle(node, counts[node], room[node][1], request, wanted, trials) for node in nodes]
    return Plan(tuple(nodes), tuple(slots), unlike or short, tuple(filter(None, idle)))


def check_request(request: ClusterConfig) -> None:
    """Refuse what no cluster could give."""
    gpus, learners = request.gpus_per_trial or 0, request.learners
    if gpus > learners:
        raise BadInput(
            f"cluster.gpus_per_trial is {gpus:g}, but a learner uses one GPU and the trial has "
            f"{learners}. To train one policy on {math.ceil(gpus)} GPUs, on one node or several, "
            f"set cluster.learners={math.ceil(gpus)} instead."
        )
    if 0 < gpus / learners < 0.01:
        raise BadInput(f"cluster.gpus_per_trial is {gpus:g}. Give a learner 0.01 or more, or 0.")
    if request.runners and request.runners % learners:
        raise BadInput(
            f"cluster.runners={request.runners} cannot be shared evenly by {learners} learners. "
            f"Set cluster.runners={math.ceil(request.runners / learners) * learners}."
        )


def _width(request: ClusterConfig) -> int:
    """The fewest CPUs for a learner and its runners."""
    return 1 + (request.runners or 0) // request.learners


def _room(nodes: Sequence[Node], request: ClusterConfig) -> dict[Node, tuple[int, float]]:
    """How many learners each node can hold, and the GPUs that each would get."""
    width = _width(request)
    gpu_nodes = [node for node in nodes if node.gpus and node.cpus]
    room = {}
    for node in nodes:
        count = int(
            min(node.cpus // width, node.memory_gb / (LEARNER_GB + (width - 1) * RUNNER_GB))
        )
        if request.gpus_per_trial is not None:
            gpus = math.floor(request.gpus_per_trial / request.learners * 1e4) / 1e4
        else:
            # Learners of one policy keep in step, so they all get a GPU or none does.
            gpus = float(bool(node.gpus or (gpu_nodes and request.learners > 1)))
        if gpus:
            count = min(count, node.gpus * int(1 / gpus))
        elif (
            gpu_nodes
            and (request.runners, request.concurrent_trials, request.gpus_per_trial) == (None,) * 3
        ):
            # As wide as the trials on GPUs, or these would be the last to finish by far.
            count = min(
                count, max(1, node.cpus // max(1, min(n.cpus // n.gpus for n in gpu_nodes)))
            )
        room[node] = (count, gpus)
    return room


def _cpus_in_memory(node: Node, learners: int) -> float:
    return learners + (node.memory_gb - learners * LEARNER_GB) / RUNNER_GB


def _usable_cpus(node: Node, learners: int, request: ClusterConfig) -> int:
    if request.runners is not None or not learners:
        return learners * _width(request)
    return max(learners, int(min(node.cpus, _cpus_in_memory(node, learners))))


def _why_not(nodes: Sequence[Node], request: ClusterConfig, wanted: int, most: int) -> str:
    total, width, learners = _sum(nodes), _width(request), request.learners
    largest = max((node.cpus for node in nodes), default=0)
    has = f"The cluster has {total['cpus']} CPUs and {total['gpus']} GPUs on {len(nodes)} node(s)."
    if not largest:
        return f"No node has a CPU to offer. {has} Start a node with `ray start --num-cpus N`."
    if width > largest:
        return (
            f"A trial needs {width} CPUs on one node, and the largest has {largest}. "
            f"Set cluster.runners={(largest - 1) * learners} or less."
        )
    gpus = request.gpus_per_trial
    gpus = learners * bool(total["gpus"]) if gpus is None else gpus
    cpus = wanted * width * learners
    need = f"{wanted} trial(s) at once need {cpus} CPUs and {wanted * gpus:g} GPUs"
    ways = [f"cluster.concurrent_trials={most}"] if most else []
    if wanted * gpus > total["gpus"]:
        per_gpu = math.ceil(wanted * learners / total["gpus"]) if total["gpus"] else math.inf
        ways.append(f"cluster.gpus_per_trial={math.floor(100 / per_gpu) * learners / 100:g}")
    elif cpus <= total["cpus"]:
        memory_gb = LEARNER_GB + (width - 1) * RUNNER_GB
        need += f", with {memory_gb:.1f} GB and {width} CPUs on one node for each learner"
    ways += ["fewer cluster.runners"] * (width > 1) + ["fewer cluster.learners"] * (learners > 1)
    way_out = ", or ".join(ways) or "cluster.gpus_per_trial=0, or free some memory"
    return f"{need}. {has} Set {way_out}."


def _why_idle(
    node: Node, learners: int, gpus: float, request: ClusterConfig, wanted: int, trials: int
) -> str | None:
    idle_cpus = node.cpus - _usable_cpus(node, learners, request)
    idle_gpus = round(node.gpus - learners * gpus, 2)
    if not idle_cpus and not idle_gpus:
        return None
    full = learners == _room([node], request)[node][0]
    if node.cpus <= learners:
        why = "each learner needs a CPU. Start the node with more (`ray start --num-cpus`)"
    elif _cpus_in_memory(node, max(1, learners)) < node.cpus:
        why = f"its {node.memory_gb:.1f} GB of memory hold no more processes"
    elif request.gpus_per_trial == 0 and idle_gpus:
        why = "cluster.gpus_per_trial=0. Leave it unset to use the GPUs"
    elif gpus and not node.gpus:
        why = "it has no GPU. cluster.gpus_per_trial=0 would use every node"
    elif request.runners is not None and idle_cpus:
        why = f"cluster.runners={request.runners}. Leave it unset to use every CPU"
    elif full:
        why = "no further learner fits. Leave cluster.gpus_per_trial and cluster.learners unset"
    elif wanted < trials:
        why = f"cluster.concurrent_trials={wanted}. Leave it unset to run more trials"
    else:
        why = (
            f"{trials} trial(s) with {request.learners} learner(s) each leave it over. "
            "Raise budget.trials, or change cluster.learners"
        )
    return f"{node.name}: {idle_cpus} CPUs and {idle_gpus:g} GPUs idle: {why}."


def _sum(holders: Sequence[Share] | Sequence[Node]) -> dict[str, Any]:
    gpus = round(sum(holder.gpus for holder in holders), 3)
    return {
        "cpus": sum(holder.cpus for holder in holders),
        "gpus": int(gpus) if gpus == int(gpus) else gpus,
    }
