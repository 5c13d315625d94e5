"""How long a stage's trials are expected to take in given slots. A pure function."""

import heapq
from collections.abc import Sequence

from sweeps.cluster.nodes import Node
from sweeps.ppo.trainer import Costs
from sweeps.store.hardware import Expected
from sweeps.training.trainer import Share

_EXCHANGE_S = 0.002
"""What sending weights to a runner, and taking its rollout back, costs the two."""


def expect(
    nodes: Sequence[Node], slots: Sequence[Sequence[Share]], trials: int, costs: Costs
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
        bounds.append(on_gpus * costs.card_s / cards)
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
