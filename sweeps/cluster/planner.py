"""How trials share the nodes. A pure function, which never changes the experiment itself.

How many learners, with how many runners, each node has room for.

How long a stage's trials are expected to take in given slots. A pure function.

Why a request cannot fit, and why a plan leaves something idle, with the way out.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sweeps.cluster.nodes import Node
from sweeps.config.schema import ClusterConfig
from sweeps.errors import BadInput
from sweeps.storage.result import Expected, LearnerResources, PlanSummary, Resources, TrialResources
from sweeps.training.trainer import Bundle, Costs, split_evenly


@dataclass(frozen=True)
class NodeCapacity:
    """`learners_per_gpu` is how many learners may share a GPU, where the request leaves that open."""

    nodes: Sequence[Node]
    request: ClusterConfig
    costs: Costs
    learners_per_gpu: int = 1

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
            width = min(each.cpus // (each.gpus * self.learners_per_gpu) for each in gpu_nodes)
            return min(count, max(1, node.cpus // max(1, width)))
        return count

    def gpus(self, node: Node) -> float:
        """The least that a learner there gets."""
        request = self.request
        if request.gpus_per_trial is not None:
            return in_rays_units(request.gpus_per_trial / request.learners)
        if request.learners > 1:  # They keep in step, so they all get a GPU or none does.
            return float(bool(self._gpu_nodes))
        return in_rays_units(1 / self.learners_per_gpu) if node.gpus else 0.0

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


UNMEASURED = Costs()
_SHARED_WIDTH = 2
"""The fewest CPUs of a trial that shares its GPU unasked: a learner and a runner."""
_SEVERAL_RUNNERS = 2
_TOO_NARROW = 1.25
"""A shape that leaves trials without several runners must end sooner by this factor."""
_AS_GOOD = 1.02
"""Within this factor of the soonest end, fewer trials at once are better: each then learns from
more of the others."""

Slot = tuple[Bundle, ...]
"""Room for one trial at a time: a share for each of its learners."""


@dataclass(frozen=True)
class Plan:
    nodes: tuple[Node, ...]
    slots: tuple[Slot, ...]
    pinned: bool
    """The slots differ, or memory is short, so each must go to its own node. Else Ray chooses."""
    idle: tuple[str, ...]
    """What is left unused and why, with the override that would use it."""
    expected: Expected | None
    learners: Mapping[str, int]
    """On each node, by its id."""
    spare: Mapping[str, float]
    """The further runners or evaluators that each node's memory would hold."""

    def summary(self) -> PlanSummary:
        names, first = {node.id: node.name for node in self.nodes}, self.slots[0]
        runners = sum(share.runners for share in first)

        def of_learner(share: Bundle) -> LearnerResources:
            resources = vars(_sum([share]))
            return LearnerResources(**resources, node=names[share.node], runners=share.runners)

        return PlanSummary(
            concurrent_trials=len(self.slots),
            trial=TrialResources(**vars(_sum(first)), runners=runners, learners=len(first)),
            used=_sum([share for slot in self.slots for share in slot]),
            total=_sum(self.nodes),
            slots=tuple(tuple(map(of_learner, slot)) for slot in self.slots),
            idle=self.idle,
            expected=self.expected,
        )


def make_plan(
    nodes: Sequence[Node],
    request: ClusterConfig,
    trials: int,
    costs: Costs = UNMEASURED,
    strict: bool = True,
) -> Plan:
    """Raises if the request cannot fit. Unless `strict`, fewer trials at once will do."""
    check_request(request)
    wanted = min(trials, request.concurrent_trials or trials)
    capacities = list(_capacities(nodes, request, costs, wanted))
    if request.concurrent_trials:
        capacities = [
            next((capacity for capacity in capacities if capacity.trials >= wanted), capacities[-1])
        ]
    most = capacities[-1].trials
    if most == 0 or (strict and request.concurrent_trials and most < wanted):
        raise BadInput(why_not(capacities[-1], wanted if most else 1))
    plans = [_fill(capacity, wanted, trials) for capacity in capacities]
    times = list(map(_weighed_s, plans))
    return next(
        p for p, wall_s in zip(plans, times, strict=True) if wall_s <= _AS_GOOD * min(times)
    )


def may_share_gpus(nodes: Sequence[Node], request: ClusterConfig, trials: int) -> bool:
    """Whether the plan depends on what an update costs."""
    wanted = min(trials, request.concurrent_trials or trials)
    return len(list(_capacities(nodes, request, UNMEASURED, wanted))) > 1


def _weighed_s(plan: Plan) -> float:
    if plan.expected is None:
        return 0.0
    is_narrow = any(slot[0].gpus and slot[0].runners < _SEVERAL_RUNNERS for slot in plan.slots)
    return plan.expected.wall_s * (_TOO_NARROW if is_narrow else 1.0)


def _capacities(
    nodes: Sequence[Node], request: ClusterConfig, costs: Costs, wanted: int
) -> Iterator[NodeCapacity]:
    """One learner on each GPU, then two, and so on while that lets more of the trials run."""
    yield (capacity := NodeCapacity(nodes, request, costs))
    if request.gpus_per_trial is not None or request.learners > 1:
        return
    is_given = request.runners is not None or request.concurrent_trials
    width = capacity.width if is_given else _SHARED_WIDTH
    most = min(
        (node.cpus // (node.gpus * width) for node in nodes if node.gpus and node.cpus), default=1
    )
    for learners_per_gpu in range(2, most + 1):
        if capacity.trials >= wanted or learners_per_gpu * costs.gpu_memory_share > 1:
            return
        yield (capacity := NodeCapacity(nodes, request, costs, learners_per_gpu))


def _fill(capacity: NodeCapacity, wanted: int, trials: int) -> Plan:
    nodes, learners = capacity.nodes, capacity.request.learners
    places = {node: capacity.learners(node) for node in nodes}
    counts: Counter[Node] = Counter()

    def merit(node: Node) -> tuple[bool, bool, float]:
        """A GPU of its own, then part of one, and then the most CPUs."""
        has_gpu = capacity.gpus(node) > 0
        return has_gpu and counts[node] < node.gpus, has_gpu, node.cpus / (counts[node] + 1)

    for _ in range(min(capacity.trials, wanted) * learners):
        counts[max((node for node in nodes if counts[node] < places[node]), key=merit)] += 1
    shares = [
        Bundle(node.id, cpus, capacity.gpus_of_each(node, count))
        for node, count in counts.items()
        for cpus in split_evenly(capacity.cpus(node, count), count)
    ]
    slots = [tuple(shares[start : start + learners]) for start in range(0, len(shares), learners)]
    slots.sort(key=lambda slot: (-slot[0].gpus, -sum(share.cpus for share in slot)))
    unlike = len({(share.cpus, share.gpus) for share in shares}) > 1
    short = any(capacity.cpus_in_memory(node, max(1, counts[node])) < node.cpus for node in nodes)
    return Plan(
        tuple(nodes),
        tuple(slots),
        pinned=unlike or short,
        idle=idle_lines(capacity, counts, wanted, trials),
        expected=expect(nodes, slots, trials, capacity.costs),
        learners={node.id: counts[node] for node in nodes},
        spare={
            n.id: capacity.cpus_in_memory(n, counts[n]) - capacity.cpus(n, counts[n]) for n in nodes
        },
    )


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


def _sum(holders: Sequence[Bundle] | Sequence[Node]) -> Resources:
    gpus = round(sum(holder.gpus for holder in holders), 3)
    return Resources(
        sum(holder.cpus for holder in holders), int(gpus) if gpus == int(gpus) else gpus
    )


_EXCHANGE_S = 0.002
"""What sending weights to a runner, and taking its rollout back, costs the two."""


def expect(
    nodes: Sequence[Node], slots: Sequence[Sequence[Bundle]], trials: int, costs: Costs
) -> Expected | None:
    """None unless an update has been measured.

    It is the longest of three times: all the work on all CPUs, the learning on the GPUs, and the
    trials one after another in their slots.
    """
    if costs.learning_s is None:
        return None
    ends = [(0.0, index) for index in range(len(slots))]
    work_s, overhead_s, on_gpus = 0.0, 0.0, 0
    for _ in range(trials):
        start_s, index = heapq.heappop(ends)
        slot = slots[index]
        cpus = sum(share.cpus for share in slot)
        heapq.heappush(ends, (start_s + _trial_s(cpus, len(slot), costs), index))
        work_s += (
            costs.sampling_s + costs.learning_s + costs.evaluation_s + cpus * _join_s(cpus, costs)
        )
        overhead_s += (cpus - 1) * costs.updates * _EXCHANGE_S
        on_gpus += slot[0].gpus > 0
    bounds = [(work_s + overhead_s) / sum(node.cpus for node in nodes), max(ends)[0]]
    if cards := sum(node.gpus for node in nodes if node.cpus):
        bounds.append(on_gpus * costs.gpu_s / cards)
    wall_s = max(bounds) + costs.episode_s  # The last weights are evaluated after all that.
    return Expected(wall_s, work_s / wall_s, min(cards, on_gpus * costs.learning_s / wall_s))


def _trial_s(cpus: int, learners: int, costs: Costs) -> float:
    """From its start to its last update, on CPUs of its own."""
    learning_s = (costs.learning_s or 0.0) / learners
    if costs.samples_ahead:
        training_s = max(learning_s, (costs.sampling_s + learners * learning_s) / cpus)
    else:
        training_s = learning_s + costs.sampling_s / cpus
    exchanges_s = (cpus / learners - 1) * costs.updates * _EXCHANGE_S / 2
    return 2 * _join_s(cpus, costs) + training_s + exchanges_s  # It waits for the last to join.


def _join_s(cpus: int, costs: Costs) -> float:
    """The mean over a trial's runners, of which the first starts at the beginning."""
    return costs.join_s * (cpus - 1) / cpus


def why_not(capacity: NodeCapacity, wanted: int) -> str:
    """`wanted` trials at once do not fit."""
    nodes, width, learners = capacity.nodes, capacity.width, capacity.request.learners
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
    cpus, gpus = wanted * width * learners, wanted * learners * max(map(capacity.gpus, nodes))
    need = f"{wanted} trial(s) at once need {cpus} CPUs and {round(gpus, 2):g} GPUs"
    ways = [f"cluster.concurrent_trials={capacity.trials}"] if capacity.trials else []
    if gpus > all_gpus:
        per_gpu = math.ceil(wanted * learners / all_gpus) if all_gpus else math.inf
        ways.append(f"cluster.gpus_per_trial={math.floor(100 / per_gpu) * learners / 100:g}")
    elif cpus <= all_cpus:
        memory_gb = capacity.memory_gb(1, width)
        need += f", with {memory_gb:.1f} GB and {width} CPUs on one node for each learner"
    if width > 1:
        ways.append("fewer cluster.runners")
    if learners > 1:
        ways.append("fewer cluster.learners")
    way_out = ", or ".join(ways) or "cluster.gpus_per_trial=0, or free some memory"
    return f"{need}. {has} Set {way_out}."


def idle_lines(
    capacity: NodeCapacity, counts: Mapping[Node, int], wanted: int, trials: int
) -> tuple[str, ...]:
    """`counts` has the learners on each node. Nodes that are idle alike share a line."""
    names: dict[str, list[str]] = defaultdict(list)
    for node in capacity.nodes:
        learners = counts.get(node, 0)
        cpus = node.cpus - capacity.cpus(node, learners)
        gpus = round(node.gpus - learners * capacity.gpus_of_each(node, learners), 2)
        if cpus or gpus:
            why = _why_idle(capacity, node, learners, wanted, trials)
            names[f"{cpus} CPUs and {gpus:g} GPUs idle: {why}."].append(node.name)
    return tuple(
        f"{alike[0]}: {line}" if len(alike) == 1 else f"On each of {len(alike)} nodes, {line}"
        for line, alike in names.items()
    )


def _why_idle(capacity: NodeCapacity, node: Node, learners: int, wanted: int, trials: int) -> str:
    request = capacity.request
    if node.cpus <= learners:
        return "each learner needs a CPU. Start the node with more (`ray start --num-cpus`)"
    if capacity.cpus_in_memory(node, max(1, learners)) < node.cpus:
        return (
            f"its {node.memory_gb:.1f} GB of memory hold no more runners of "
            f"{capacity.costs.runner_gb:.1f} GB"
        )
    if request.gpus_per_trial == 0 and node.gpus:
        return "cluster.gpus_per_trial=0. Leave it unset to use the GPUs"
    if capacity.gpus(node) and not node.gpus:
        return "it has no GPU. cluster.gpus_per_trial=0 would use every node"
    if request.runners is not None and learners and capacity.cpus(node, learners) < node.cpus:
        return f"cluster.runners={request.runners}. Leave it unset to use every CPU"
    if learners == capacity.learners(node):
        return "no further learner fits. Leave cluster.gpus_per_trial and cluster.learners unset"
    if wanted < trials:
        return f"cluster.concurrent_trials={wanted}. Leave it unset to run more trials"
    why = f"{trials} trial(s) with {request.learners} learner(s) each leave it over"
    usable = [each for each in capacity.nodes if each.cpus]
    spread = (sum(each.gpus for each in usable) or len(usable)) // trials
    if spread > request.learners:
        return f"{why}. cluster.learners={spread} would spread each trial over more of the cluster"
    return f"{why}. Raise budget.trials"
