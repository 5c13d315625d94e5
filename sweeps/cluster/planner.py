"""This module plans how many trials run at once, and which CPUs and GPUs each of them gets.

It works out how many learners and runners fit on each node, estimates how long the trials would
take under each possible plan, and chooses the quickest. It also explains why a `cluster.*`
configuration cannot fit, or why a plan leaves resources idle, and what to change.

Everything here is a pure function, and a plan never changes the experiment itself.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sweeps.cluster.nodes import Node
from sweeps.config.schema import ClusterConfig
from sweeps.errors import BadInput
from sweeps.storage.result import (
    ExpectedUsage,
    LearnerResources,
    PlanSummary,
    Resources,
    TrialResources,
)
from sweeps.training.trainer import Bundle, Costs, split_evenly

_DEFAULT_COSTS = Costs()
_MIN_CPUS_ON_SHARED_GPU = 2
"""The fewest CPUs of a trial whose GPU the planner chooses to share: a learner and a runner."""
_FEW_RUNNERS = 2
_FEW_RUNNERS_PENALTY = 1.25
"""A plan in which a trial on a GPU has fewer than `_FEW_RUNNERS` runners is chosen only if it is
quicker by this factor."""
_TIE_FACTOR = 1.02
"""Plans within this factor of the quickest count as tied. The one with the fewest trials at once
then wins, since each new trial is chosen with more results of earlier trials."""
_EXCHANGE_S = 0.002
"""The CPU time that a learner and a runner together spend on exchanging weights and a rollout."""

Slot = tuple[Bundle, ...]
"""A slot holds the resources for one trial at a time: a bundle for each of its learners."""


@dataclass(frozen=True)
class Plan:
    """A Plan divides a cluster's nodes into slots, each of which runs one trial at a time.

    A slot is the CPUs and GPUs of one trial's learners and runners. The plan also says which
    resources stay idle and why, and how long the trials are expected to take.
    """

    nodes: tuple[Node, ...]
    slots: tuple[Slot, ...]
    pinned: bool
    """Whether each bundle must go to the node that it names, because the bundles differ, they
    share GPUs, or memory is short. Otherwise Ray chooses the nodes."""
    idle: tuple[str, ...]
    """Sentences that say which resources stay unused and why, and which override would use them."""
    expected: ExpectedUsage | None
    learners: Mapping[str, int]
    """The number of learners, by node id."""
    spare_processes: Mapping[str, float]
    """How many more runners or evaluators would fit in memory, by node id."""

    def summary(self) -> PlanSummary:
        """Return the plan in the form that is printed and stored in `result.json`."""
        names, first = {node.id: node.name for node in self.nodes}, self.slots[0]
        runners = sum(bundle.runners for bundle in first)

        def learner_resources(bundle: Bundle) -> LearnerResources:
            resources = vars(_total_resources([bundle]))
            return LearnerResources(**resources, node=names[bundle.node], runners=bundle.runners)

        reserved = [Bundle(b.node, b.cpus, b.reserved_gpus) for slot in self.slots for b in slot]
        per_trial = vars(_total_resources(first))
        return PlanSummary(
            concurrent_trials=len(self.slots),
            trial=TrialResources(**per_trial, runners=runners, learners=len(first)),
            used=_total_resources(reserved),
            total=_total_resources(self.nodes),
            slots=tuple(tuple(map(learner_resources, slot)) for slot in self.slots),
            idle=self.idle,
            expected=self.expected,
        )


def make_plan(
    nodes: Sequence[Node],
    cluster: ClusterConfig,
    trials: int,
    costs: Costs = _DEFAULT_COSTS,
    strict: bool = True,
) -> Plan:
    """Return the plan that is expected to finish this many trials soonest on these nodes.

    The plan says how many trials run at once, and with which CPUs and GPUs. `costs` has the time
    and memory that one trial needs. Raise `BadInput` if no trial fits. With `strict`, also raise it
    if fewer trials fit at once than `cluster.concurrent_trials` asks for.
    """
    check_cluster_config(cluster)
    wanted = min(trials, cluster.concurrent_trials or trials)
    capacities = list(_capacities(nodes, cluster, costs, wanted))
    if cluster.concurrent_trials:
        large_enough = (capacity for capacity in capacities if capacity.max_trials >= wanted)
        capacities = [next(large_enough, capacities[-1])]
    max_trials = capacities[-1].max_trials
    if max_trials == 0 or (strict and cluster.concurrent_trials and max_trials < wanted):
        raise BadInput(_explain_no_fit(capacities[-1], wanted if max_trials else 1))
    plans = [_build_plan(capacity, wanted, trials) for capacity in capacities]
    times = list(map(_penalized_wall_s, plans))
    tied_s = _TIE_FACTOR * min(times)
    return next(plan for plan, wall_s in zip(plans, times, strict=True) if wall_s <= tied_s)


def may_share_gpus(nodes: Sequence[Node], cluster: ClusterConfig, trials: int) -> bool:
    """Return whether several of these trials might have to share one GPU on these nodes.

    If so, the choice of a plan depends on the time and GPU memory that a training update needs.
    """
    wanted = min(trials, cluster.concurrent_trials or trials)
    return len(list(_capacities(nodes, cluster, _DEFAULT_COSTS, wanted))) > 1


def check_cluster_config(cluster: ClusterConfig) -> None:
    """Raise `BadInput` if no cluster could satisfy these `cluster.*` keys."""
    gpus, learners = cluster.gpus_per_trial or 0, cluster.learners
    if gpus > learners:
        raise BadInput(
            f"cluster.gpus_per_trial is {gpus:g}, but a learner uses one GPU and the trial has "
            f"{learners}. To train one policy on {math.ceil(gpus)} GPUs, on one node or several, "
            f"set cluster.learners={math.ceil(gpus)} instead."
        )
    if 0 < gpus / learners < 0.01:
        raise BadInput(
            f"cluster.gpus_per_trial is {gpus:g}. Set it to 0, or so that each learner gets "
            "0.01 or more of a GPU."
        )
    if cluster.runners and cluster.runners % learners:
        raise BadInput(
            f"cluster.runners={cluster.runners} cannot be shared evenly by {learners} learners. "
            f"Set cluster.runners={math.ceil(cluster.runners / learners) * learners}."
        )


@dataclass(frozen=True)
class NodeCapacity:
    """A NodeCapacity works out how many learners, with how many CPUs and GPUs, fit on each node.

    `learners_per_gpu` is how many learners may share a GPU if `cluster.gpus_per_trial` is unset.
    """

    nodes: Sequence[Node]
    cluster: ClusterConfig
    costs: Costs
    learners_per_gpu: int = 1

    @property
    def min_cpus(self) -> int:
        """Return the fewest CPUs that one learner needs: one for itself and one for each runner.

        Its runners are its equal share of the trial's `cluster.runners`. If that key is unset, it
        needs no runners, and the result is 1.
        """
        return 1 + (self.cluster.runners or 0) // self.cluster.learners

    @property
    def max_trials(self) -> int:
        """Return the most trials that fit on the nodes at once, with `cluster.learners` each."""
        return sum(map(self.max_learners, self.nodes)) // self.cluster.learners

    def max_learners(self, node: Node) -> int:
        """Return the most learners that a node's CPUs, GPUs and memory allow."""
        in_memory = node.memory_gb / self.memory_gb(1, self.min_cpus)
        count = int(min(node.cpus // self.min_cpus, in_memory))
        if gpus := self.min_gpus(node):
            return min(count, node.gpus * int(1 / gpus))
        cluster, gpu_nodes = self.cluster, self._gpu_nodes
        asked = cluster.runners, cluster.concurrent_trials, cluster.gpus_per_trial
        if gpu_nodes and asked == (None, None, None):
            # Give a trial without a GPU as many CPUs as one with a GPU, or it would end far later.
            cpus = min(each.cpus // (each.gpus * self.learners_per_gpu) for each in gpu_nodes)
            return min(count, max(1, node.cpus // max(1, cpus)))
        return count

    def min_gpus(self, node: Node) -> float:
        """Return the smallest fraction of a GPU that a learner on this node gets."""
        cluster = self.cluster
        if cluster.gpus_per_trial is not None:
            return _round_down_gpus(cluster.gpus_per_trial / cluster.learners)
        if cluster.learners > 1:  # Learners wait for one another, so all get a GPU or none does.
            return float(bool(self._gpu_nodes))
        return _round_down_gpus(1 / self.learners_per_gpu) if node.gpus else 0.0

    def gpus_per_learner(self, node: Node, learners: int) -> float:
        """Return the fraction of a GPU that each learner gets when a node has this many.

        Unless `cluster.gpus_per_trial` is set, the learners share all of the node's GPUs.
        """
        if self.cluster.gpus_per_trial is not None or not self.min_gpus(node) or not node.gpus:
            return self.min_gpus(node)
        return _round_down_gpus(1 / max(1, math.ceil(learners / node.gpus)))

    def used_cpus(self, node: Node, learners: int) -> int:
        """Return how many of a node's CPUs this many learners and their runners use together."""
        if self.cluster.runners is not None or not learners:
            return learners * self.min_cpus
        return max(learners, int(min(node.cpus, self.cpus_in_memory(node, learners))))

    def cpus_in_memory(self, node: Node, learners: int) -> float:
        """Return how many CPUs can each have a runner before a node runs out of memory.

        The memory that this many learners need is set aside first.
        """
        return (node.memory_gb - self.memory_gb(learners, 0)) / self.costs.runner_gb

    def memory_gb(self, learners: int, cpus: int) -> float:
        """Return the memory that this many learners need when they use `cpus` CPUs in all.

        Each CPU has a runner, and each learner needs at least one evaluator.
        """
        return learners * self.costs.learning_gb + (cpus + learners) * self.costs.runner_gb

    @property
    def _gpu_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node.gpus and node.cpus]


def _capacities(
    nodes: Sequence[Node], cluster: ClusterConfig, costs: Costs, wanted: int
) -> Iterator[NodeCapacity]:
    """Yield what fits on the nodes with one learner per GPU, then with two, and so on.

    This stops when `wanted` trials fit at once, or when the CPUs or the GPU's memory run out.
    `costs` gives a learner's memory. Only the case of one learner per GPU is yielded if
    `cluster.gpus_per_trial` is set or a trial has several learners.
    """
    yield (capacity := NodeCapacity(nodes, cluster, costs))
    if cluster.gpus_per_trial is not None or cluster.learners > 1:
        return
    is_given = cluster.runners is not None or cluster.concurrent_trials
    min_cpus = capacity.min_cpus if is_given else _MIN_CPUS_ON_SHARED_GPU
    limits = (node.cpus // min_cpus / node.gpus for node in nodes if node.gpus and node.cpus)
    # Only trials that the user asks for may share some of a node's GPUs and not the others.
    max_per_gpu = (math.ceil if cluster.concurrent_trials else math.floor)(min(limits, default=1))
    for learners_per_gpu in range(2, max_per_gpu + 1):
        if capacity.max_trials >= wanted or learners_per_gpu * costs.gpu_memory_share > 1:
            return
        yield (capacity := NodeCapacity(nodes, cluster, costs, learners_per_gpu))


def _build_plan(capacity: NodeCapacity, wanted: int, trials: int) -> Plan:
    """Return a plan that spreads up to `wanted` concurrent trials over the nodes.

    `trials` is the number to run in all, from which the plan's duration is estimated.
    """
    nodes, learners = capacity.nodes, capacity.cluster.learners
    limits = {node: capacity.max_learners(node) for node in nodes}
    counts: Counter[Node] = Counter()

    def preference(node: Node) -> tuple[bool, bool, float]:
        """Rank a node for the next learner: by a whole GPU, then part of one, then by CPUs."""
        has_gpu = capacity.min_gpus(node) > 0
        return has_gpu and counts[node] < node.gpus, has_gpu, node.cpus / (counts[node] + 1)

    for _ in range(min(capacity.max_trials, wanted) * learners):
        counts[max((node for node in nodes if counts[node] < limits[node]), key=preference)] += 1
    bundles = [b for node, count in counts.items() for b in _bundles_on(node, count, capacity)]
    slots = [tuple(bundles[start : start + learners]) for start in range(0, len(bundles), learners)]
    slots.sort(key=lambda slot: (-slot[0].gpus, -sum(bundle.cpus for bundle in slot)))
    bundles_differ = len({(bundle.cpus, bundle.reserved_gpus) for bundle in bundles}) > 1
    # Left to Ray, parts of GPUs could fill one node's cards while another's stay idle.
    may_crowd = len(counts) > 1 and any(
        0 < bundle.reserved_gpus < 1 and capacity.cluster.runners is not None for bundle in bundles
    )
    is_short_of_memory = any(
        capacity.cpus_in_memory(node, max(1, counts[node])) < node.cpus for node in nodes
    )
    return Plan(
        tuple(nodes),
        tuple(slots),
        pinned=bundles_differ or may_crowd or is_short_of_memory,
        idle=_explain_idle(capacity, counts, wanted, trials),
        expected=_estimate(nodes, slots, trials, capacity.costs),
        learners={node.id: counts[node] for node in nodes},
        spare_processes={
            n.id: capacity.cpus_in_memory(n, counts[n]) - capacity.used_cpus(n, counts[n])
            for n in nodes
        },
    )


def _bundles_on(node: Node, learners: int, capacity: NodeCapacity) -> list[Bundle]:
    """Return the bundles of this many learners on one node, such that they use all its GPUs.

    Ray puts a part of a GPU on the fullest card that has room. So the parts are made as large as
    the fullest card allows, and where the others leave cards empty, learners reserve those whole.
    """
    cpus = split_evenly(capacity.used_cpus(node, learners), learners)
    gpus = capacity.gpus_per_learner(node, learners)
    if not gpus or min(learners, node.gpus) <= 1:
        return [Bundle(node.id, each, gpus) for each in cpus]
    per_gpu = math.ceil(learners / node.gpus)
    alone = learners if per_gpu == 1 else (per_gpu * node.gpus - learners) // (per_gpu - 1)
    parts = [1.0] * alone + [_round_down_gpus(1 / per_gpu)] * (learners - alone)
    return [Bundle(node.id, each, gpus, part) for each, part in zip(cpus, parts, strict=True)]


def _penalized_wall_s(plan: Plan) -> float:
    """Return a plan's expected seconds, for comparison with other plans, or 0 if unknown.

    The time is multiplied by `_FEW_RUNNERS_PENALTY` if a trial on a GPU has too few runners.
    """
    if plan.expected is None:
        return 0.0
    has_few_runners = any(slot[0].gpus and slot[0].runners < _FEW_RUNNERS for slot in plan.slots)
    return plan.expected.wall_s * (_FEW_RUNNERS_PENALTY if has_few_runners else 1.0)


def _estimate(
    nodes: Sequence[Node], slots: Sequence[Sequence[Bundle]], trials: int, costs: Costs
) -> ExpectedUsage | None:
    """Estimate the trials' duration and utilisation, or return None if no update was measured.

    The duration is the longest of three times: all the work spread over all CPUs, the learning
    spread over the GPUs, and the trials running one after another in their slots. Each of `slots`
    holds the CPUs and GPUs for one trial at a time, and `costs` has one trial's measured times.
    """
    if costs.learning_s is None:
        return None
    ends = [(0.0, index) for index in range(len(slots))]
    work_s, overhead_s, on_gpus = 0.0, 0.0, 0
    for _ in range(trials):
        start_s, index = heapq.heappop(ends)
        slot = slots[index]
        cpus = sum(bundle.cpus for bundle in slot)
        heapq.heappush(ends, (start_s + _trial_s(cpus, len(slot), costs), index))
        joining_s = cpus * _join_s(cpus, costs)
        work_s += costs.sampling_s + costs.learning_s + costs.evaluation_s + joining_s
        overhead_s += (cpus - 1) * costs.updates * _EXCHANGE_S
        on_gpus += slot[0].gpus > 0
    bounds = [(work_s + overhead_s) / sum(node.cpus for node in nodes), max(ends)[0]]
    if gpus := sum(node.gpus for node in nodes if node.cpus):
        bounds.append(on_gpus * costs.gpu_s / gpus)
    wall_s = max(bounds) + costs.episode_s  # The last evaluation follows the last update.
    return ExpectedUsage(wall_s, work_s / wall_s, min(gpus, on_gpus * costs.learning_s / wall_s))


def _trial_s(cpus: int, learners: int, costs: Costs) -> float:
    """Estimate the seconds from a trial's start to its last update, with no other load on its CPUs.

    The trial has `cpus` CPUs in all, shared by `learners` learners. `costs` has its measured
    sampling and learning times.
    """
    learning_s = (costs.learning_s or 0.0) / learners
    if costs.samples_ahead:
        training_s = max(learning_s, (costs.sampling_s + learners * learning_s) / cpus)
    else:
        training_s = learning_s + costs.sampling_s / cpus
    exchanges_s = (cpus / learners - 1) * costs.updates * _EXCHANGE_S / 2
    # Training waits for the last runner to join, which takes about twice the mean time.
    return 2 * _join_s(cpus, costs) + training_s + exchanges_s


def _join_s(cpus: int, costs: Costs) -> float:
    """Return the mean seconds for a trial's samplers to reach their starting points in an episode.

    There is one sampling process on each of `cpus`. The first starts at the beginning of an
    episode, and so takes no time.
    """
    return costs.join_s * (cpus - 1) / cpus


def _explain_no_fit(capacity: NodeCapacity, wanted: int) -> str:
    """Return a message that says why `wanted` trials do not fit at once, and what to change."""
    nodes, min_cpus, learners = capacity.nodes, capacity.min_cpus, capacity.cluster.learners
    all_cpus, all_gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    largest = max((node.cpus for node in nodes), default=0)
    totals = f"The cluster has {all_cpus} CPUs and {all_gpus} GPUs on {len(nodes)} node(s)."
    if not largest:
        return f"No node has a CPU to offer. {totals} Start a node with `ray start --num-cpus N`."
    if min_cpus > largest:
        return (
            f"A trial needs {min_cpus} CPUs on one node, and the largest has {largest}. "
            f"Set cluster.runners={(largest - 1) * learners} or less."
        )
    cpus = wanted * min_cpus * learners
    gpus = wanted * learners * max(map(capacity.min_gpus, nodes))
    need = f"{wanted} trial(s) at once need {cpus} CPUs and {round(gpus, 2):g} GPUs"
    ways = [f"cluster.concurrent_trials={capacity.max_trials}"] if capacity.max_trials else []
    if gpus > all_gpus:
        per_gpu = math.ceil(wanted * learners / all_gpus) if all_gpus else math.inf
        ways.append(f"cluster.gpus_per_trial={math.floor(100 / per_gpu) * learners / 100:g}")
    elif cpus <= all_cpus:
        memory_gb = capacity.memory_gb(1, min_cpus)
        need += f", with {memory_gb:.1f} GB and {min_cpus} CPUs on one node for each learner"
    if min_cpus > 1:
        ways.append("fewer cluster.runners")
    if learners > 1:
        ways.append("fewer cluster.learners")
    way_out = ", or ".join(ways) or "cluster.gpus_per_trial=0, or free some memory"
    return f"{need}. {totals} Set {way_out}."


def _explain_idle(
    capacity: NodeCapacity, counts: Mapping[Node, int], wanted: int, trials: int
) -> tuple[str, ...]:
    """Return lines that say which CPUs and GPUs a plan leaves idle, and why.

    `counts` has the number of learners on each node. Nodes with the same explanation share a line.
    `wanted` is the number of trials that should run at once, and `trials` is the number to run in
    all.
    """
    names: dict[str, list[str]] = defaultdict(list)
    for node in capacity.nodes:
        learners = counts.get(node, 0)
        cpus = node.cpus - capacity.used_cpus(node, learners)
        bundles = _bundles_on(node, learners, capacity)
        gpus = round(node.gpus - sum(bundle.reserved_gpus for bundle in bundles), 2)
        if cpus or gpus:
            why = _why_idle(capacity, node, learners, wanted, trials)
            names[f"{cpus} CPUs and {gpus:g} GPUs idle: {why}."].append(node.name)
    return tuple(
        f"{alike[0]}: {line}" if len(alike) == 1 else f"On each of {len(alike)} nodes, {line}"
        for line, alike in names.items()
    )


def _why_idle(capacity: NodeCapacity, node: Node, learners: int, wanted: int, trials: int) -> str:
    """Return text on why a node with this many learners has idle resources, and how to use them.

    `wanted` is the number of trials that should run at once, and `trials` is the number to run in
    all.
    """
    cluster = capacity.cluster
    if node.cpus <= learners:
        return "each learner needs a CPU. Start the node with more (`ray start --num-cpus`)"
    if capacity.cpus_in_memory(node, max(1, learners)) < node.cpus:
        return (
            f"its {node.memory_gb:.1f} GB of memory hold no more runners of "
            f"{capacity.costs.runner_gb:.1f} GB"
        )
    if cluster.gpus_per_trial == 0 and node.gpus:
        return "cluster.gpus_per_trial=0. Leave it unset to use the GPUs"
    if capacity.min_gpus(node) and not node.gpus:
        return "it has no GPU. cluster.gpus_per_trial=0 would use every node"
    if not capacity.costs.uses_runners and cluster.runners == 0:
        return (
            "this algorithm samples in its learner's process. More trials would use them, with "
            "cluster.gpus_per_trial set to 0 or a fraction if there are GPUs"
        )
    if cluster.runners is not None and learners and capacity.used_cpus(node, learners) < node.cpus:
        return f"cluster.runners={cluster.runners}. Leave it unset to use every CPU"
    if learners == capacity.max_learners(node):
        return "no further learner fits. Leave cluster.gpus_per_trial and cluster.learners unset"
    if wanted < trials:
        return f"cluster.concurrent_trials={wanted}. Leave it unset to run more trials"
    why = f"{trials} trial(s) with {cluster.learners} learner(s) each do not need them"
    usable = [each for each in capacity.nodes if each.cpus]
    spread = (sum(each.gpus for each in usable) or len(usable)) // trials
    if spread > cluster.learners:
        return f"{why}. cluster.learners={spread} would spread each trial over more of the cluster"
    return f"{why}. Raise budget.trials"


def _total_resources(holders: Sequence[Bundle] | Sequence[Node]) -> Resources:
    """Return the total CPUs and GPUs of some bundles or nodes."""
    cpus = sum(holder.cpus for holder in holders)
    gpus = round(sum(holder.gpus for holder in holders), 3)
    return Resources(cpus, int(gpus) if gpus == int(gpus) else gpus)


def _round_down_gpus(gpus: float) -> float:
    """Round a number of GPUs down to Ray's resolution of 0.0001."""
    return math.floor(gpus * 1e4) / 1e4
