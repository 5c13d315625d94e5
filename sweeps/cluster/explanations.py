"""Why a request cannot fit, and why a plan leaves something idle, with the way out."""

import math
from collections import defaultdict
from collections.abc import Mapping

from sweeps.cluster.nodes import Node
from sweeps.cluster.room import Room


def why_not(room: Room, wanted: int) -> str:
    """`wanted` trials at once do not fit."""
    nodes, width, learners = room.nodes, room.width, room.request.learners
    all_cpus, all_gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    largest = max((node.cpus for node in nodes), default=0)
    has = f"The cluster has {all_cpus} CPUs and {all_gpus} GPUs on {len(nodes)} node(s)."
    if not largest:
        return f"No node has a CPU to offer. {has} Start a node with `ray start --num-cpus N`."
    if width > largest:
        return (
            f"A trial needs {width} CPUs on one node, and the largest has {largest}. "
            f"Set cluster.runners={(largest - 1) * learners} or less."
        )
    cpus, gpus = wanted * width * learners, wanted * learners * max(map(room.gpus, nodes))
    need = f"{wanted} trial(s) at once need {cpus} CPUs and {round(gpus, 2):g} GPUs"
    ways = [f"cluster.concurrent_trials={room.trials}"] if room.trials else []
    if gpus > all_gpus:
        per_gpu = math.ceil(wanted * learners / all_gpus) if all_gpus else math.inf
        ways.append(f"cluster.gpus_per_trial={math.floor(100 / per_gpu) * learners / 100:g}")
    elif cpus <= all_cpus:
        memory_gb = room.memory_gb(1, width)
        need += f", with {memory_gb:.1f} GB and {width} CPUs on one node for each learner"
    if width > 1:
        ways.append("fewer cluster.runners")
    if learners > 1:
        ways.append("fewer cluster.learners")
    way_out = ", or ".join(ways) or "cluster.gpus_per_trial=0, or free some memory"
    return f"{need}. {has} Set {way_out}."


def idle_lines(room: Room, counts: Mapping[Node, int], wanted: int, trials: int) -> tuple[str, ...]:
    """`counts` has the learners on each node. Nodes that are idle alike share a line."""
    names: dict[str, list[str]] = defaultdict(list)
    for node in room.nodes:
        learners = counts.get(node, 0)
        cpus = node.cpus - room.cpus(node, learners)
        gpus = round(node.gpus - learners * room.gpus_of_each(node, learners), 2)
        if cpus or gpus:
            why = _why_idle(room, node, learners, wanted, trials)
            names[f"{cpus} CPUs and {gpus:g} GPUs idle: {why}."].append(node.name)
    return tuple(
        f"{alike[0]}: {line}" if len(alike) == 1 else f"On each of {len(alike)} nodes, {line}"
        for line, alike in names.items()
    )


def _why_idle(room: Room, node: Node, learners: int, wanted: int, trials: int) -> str:
    request = room.request
    if node.cpus <= learners:
        return "each learner needs a CPU. Start the node with more (`ray start --num-cpus`)"
    if room.cpus_in_memory(node, max(1, learners)) < node.cpus:
        return (
            f"its {node.memory_gb:.1f} GB of memory hold no more runners of "
            f"{room.costs.runner_gb:.1f} GB"
        )
    if request.gpus_per_trial == 0 and node.gpus:
        return "cluster.gpus_per_trial=0. Leave it unset to use the GPUs"
    if room.gpus(node) and not node.gpus:
        return "it has no GPU. cluster.gpus_per_trial=0 would use every node"
    if request.runners is not None and learners and room.cpus(node, learners) < node.cpus:
        return f"cluster.runners={request.runners}. Leave it unset to use every CPU"
    if learners == room.learners(node):
        return "no further learner fits. Leave cluster.gpus_per_trial and cluster.learners unset"
    if wanted < trials:
        return f"cluster.concurrent_trials={wanted}. Leave it unset to run more trials"
    why = f"{trials} trial(s) with {request.learners} learner(s) each leave it over"
    usable = [each for each in room.nodes if each.cpus]
    spread = (sum(each.gpus for each in usable) or len(usable)) // trials
    if spread > request.learners:
        return f"{why}. cluster.learners={spread} would spread each trial over more of the cluster"
    return f"{why}. Raise budget.trials"
