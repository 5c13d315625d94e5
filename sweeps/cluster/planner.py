"""How trials share the nodes. A pure function, which never changes the experiment itself."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sweeps.cluster.explanations import idle_lines, why_not
from sweeps.cluster.makespan import expect
from sweeps.cluster.nodes import Node
from sweeps.cluster.room import Room
from sweeps.config.schema import ClusterConfig
from sweeps.errors import BadInput
from sweeps.ppo.trainer import Costs
from sweeps.store.hardware import Expected, LearnerResources, PlanSummary, Resources, TrialResources
from sweeps.training.trainer import Share, share_out

UNMEASURED = Costs()
_SHARED_WIDTH = 2
"""The fewest CPUs of a trial that shares its GPU unasked: a learner and a runner."""
_SEVERAL_RUNNERS = 2
_TOO_NARROW = 1.25
"""A shape that leaves trials without several runners must end sooner by this factor."""
_AS_GOOD = 1.02
"""Within this factor of the soonest end, fewer trials at once are better: each then learns from
more of the others."""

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
    expected: Expected | None
    learners: Mapping[str, int]
    """On each node, by its id."""
    spare: Mapping[str, float]
    """The further runners or evaluators that each node's memory would hold."""

    def summary(self) -> PlanSummary:
        names, first = {node.id: node.name for node in self.nodes}, self.slots[0]
        runners = sum(share.runners for share in first)

        def of_learner(share: Share) -> LearnerResources:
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
    rooms = list(_rooms(nodes, request, costs, wanted))
    if request.concurrent_trials:
        rooms = [next((room for room in rooms if room.trials >= wanted), rooms[-1])]
    most = rooms[-1].trials
    if most == 0 or (strict and request.concurrent_trials and most < wanted):
        raise BadInput(why_not(rooms[-1], wanted if most else 1))
    plans = [_fill(room, wanted, trials) for room in rooms]
    times = list(map(_weighed_s, plans))
    return next(
        p for p, wall_s in zip(plans, times, strict=True) if wall_s <= _AS_GOOD * min(times)
    )


def may_share_gpus(nodes: Sequence[Node], request: ClusterConfig, trials: int) -> bool:
    """Whether the plan depends on what an update costs."""
    wanted = min(trials, request.concurrent_trials or trials)
    return len(list(_rooms(nodes, request, UNMEASURED, wanted))) > 1


def _weighed_s(plan: Plan) -> float:
    if plan.expected is None:
        return 0.0
    is_narrow = any(slot[0].gpus and slot[0].runners < _SEVERAL_RUNNERS for slot in plan.slots)
    return plan.expected.wall_s * (_TOO_NARROW if is_narrow else 1.0)


def _rooms(
    nodes: Sequence[Node], request: ClusterConfig, costs: Costs, wanted: int
) -> Iterator[Room]:
    """One learner on each GPU, then two, and so on while that lets more of the trials run."""
    yield (room := Room(nodes, request, costs))
    if request.gpus_per_trial is not None or request.learners > 1:
        return
    is_given = request.runners is not None or request.concurrent_trials
    width = room.width if is_given else _SHARED_WIDTH
    most = min(
        (node.cpus // (node.gpus * width) for node in nodes if node.gpus and node.cpus), default=1
    )
    for sharers in range(2, most + 1):
        if room.trials >= wanted or sharers * costs.card_share > 1:
            return
        yield (room := Room(nodes, request, costs, sharers))


def _fill(room: Room, wanted: int, trials: int) -> Plan:
    nodes, learners = room.nodes, room.request.learners
    places = {node: room.learners(node) for node in nodes}
    counts: Counter[Node] = Counter()

    def merit(node: Node) -> tuple[bool, bool, float]:
        """A GPU of its own, then part of one, and then the most CPUs."""
        has_gpu = room.gpus(node) > 0
        return has_gpu and counts[node] < node.gpus, has_gpu, node.cpus / (counts[node] + 1)

    for _ in range(min(room.trials, wanted) * learners):
        counts[max((node for node in nodes if counts[node] < places[node]), key=merit)] += 1
    shares = [
        Share(node.id, cpus, room.gpus_of_each(node, count))
        for node, count in counts.items()
        for cpus in share_out(room.cpus(node, count), count)
    ]
    slots = [tuple(shares[start : start + learners]) for start in range(0, len(shares), learners)]
    slots.sort(key=lambda slot: (-slot[0].gpus, -sum(share.cpus for share in slot)))
    unlike = len({(share.cpus, share.gpus) for share in shares}) > 1
    short = any(room.cpus_in_memory(node, max(1, counts[node])) < node.cpus for node in nodes)
    return Plan(
        tuple(nodes),
        tuple(slots),
        pinned=unlike or short,
        idle=idle_lines(room, counts, wanted, trials),
        expected=expect(nodes, slots, trials, room.costs),
        learners={node.id: counts[node] for node in nodes},
        spare={n.id: room.cpus_in_memory(n, counts[n]) - room.cpus(n, counts[n]) for n in nodes},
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


def _sum(holders: Sequence[Share] | Sequence[Node]) -> Resources:
    gpus = round(sum(holder.gpus for holder in holders), 3)
    return Resources(
        sum(holder.cpus for holder in holders), int(gpus) if gpus == int(gpus) else gpus
    )
