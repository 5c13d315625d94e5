"""This module decides how the sweeps on one cluster share it.

No process is in charge. Each sweep publishes a `Claim`, reads those of the others, and works out
its own part by the same rules:

- Sweeps get equal shares of the cluster. What one of them cannot use goes to the others.
- A sweep that has no room for any trial is queued. The sweeps that started a trial more recently
  let it go first, so sweeps take turns where the cluster has too little room for all of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sweeps.cluster.nodes import Node
from sweeps.config.schema import ClusterConfig

_TURN_TIMEOUT_S = 20.0
"""A queued sweep loses its place if it does not start within this time of room being made."""
_PASSED_OVER_S = 1800.0
"""It gets its place back after this time, since the work that kept it waiting may have ended."""


@dataclass(frozen=True)
class Claim:
    """A Claim tells the other sweeps on a cluster what one sweep can use, and whether it waits."""

    name: str = "another sweep"
    joined_at: float = 0.0
    learners: int | None = None
    """How many learners it could run at once, or None if it only scores episodes at present."""
    cpus: int | None = None
    """The CPUs of a learner and its runners, or None if they can use any number."""
    gpus: float | None = None
    """The GPUs of a learner, or None if it uses one where there is one."""
    last_start: float = 0.0
    """The time at which it last started a trial, or 0 if it has started none."""
    is_training: bool = False
    is_queued: bool = False

    @property
    def place_in_queue(self) -> tuple[float, float]:
        """Return a key that sorts first the sweep that has gone longest without a new trial."""
        return self.last_start, self.joined_at


def learner_needs(cluster: ClusterConfig) -> tuple[int | None, float | None]:
    """Return the CPUs and the GPUs that the `cluster.*` keys fix for one learner, if they do."""
    cpus = None if cluster.runners is None else 1 + cluster.runners // cluster.learners
    gpus = None if cluster.gpus_per_trial is None else cluster.gpus_per_trial / cluster.learners
    return cpus, gpus


def learners_at_once(cluster: ClusterConfig, trials: int) -> int:
    """Return how many learners these trials have at once, on a cluster that is large enough."""
    return min(trials, cluster.concurrent_trials or trials) * cluster.learners


def fair_shares(own: Claim, others: Sequence[Claim], nodes: Sequence[Node]) -> tuple[float, ...]:
    """Return each sweep's fraction of the cluster, in the order in which the sweeps joined it.

    The fractions are max-min fair, and add up to 1. If the trials of the sweep `own` need GPUs,
    they are fractions of the GPUs, and otherwise of the CPUs.
    """
    largest = max((node.cpus for node in nodes), default=0)

    def demand(claim: Claim) -> float:
        if own.gpus:
            return (claim.learners or 0) * (1.0 if claim.gpus is None else claim.gpus)
        return math.inf if claim.learners is None else claim.learners * (claim.cpus or largest)

    demands = [demand(claim) for claim in sorted([own, *others], key=lambda c: c.joined_at)]
    left: float = sum(node.gpus if own.gpus else node.cpus for node in nodes)
    amounts = [0.0] * len(demands)
    for served, index in enumerate(sorted(range(len(demands)), key=demands.__getitem__)):
        amounts[index] = min(demands[index], left / (len(demands) - served))
        left -= amounts[index]
    total = sum(amounts)
    return tuple(amount / total if total else 1 / len(amounts) for amount in amounts)


def slot_owners(shares: Sequence[float], slots: int) -> list[int]:
    """Return for each slot the index of the sweep that gets it, in proportion to the `shares`.

    The sweeps take slots in rotation, so each gets some of the large slots that a plan lists first.
    """
    counts = {index: 0 for index, share in enumerate(shares) if share}
    owners = []
    for _ in range(slots):
        owners.append(owner := min(counts, key=lambda index: (counts[index] + 0.5) / shares[index]))
        counts[owner] += 1
    return owners


class TurnTaking:
    """A TurnTaking tells one sweep which queued sweeps it must let go first.

    A queued sweep may wait for resources that no sweep can free, because other work holds them.
    Once the sweeps have made room for it in vain, it is passed over for some time.
    """

    def __init__(self) -> None:
        self._passed_over_at: dict[tuple[float, float], float] = {}
        self._made_room_at: dict[tuple[float, float], float] = {}

    def ahead(
        self, own: Claim, others: Sequence[Claim], free_gpus: float, now_s: float
    ) -> list[Claim]:
        """Return the sweeps that must start a trial before the sweep `own` may, the next first.

        `free_gpus` is the most that any one node has free. A sweep that uses no GPU need not make
        room for one that is still waiting for a GPU.
        """

        def can_make_room(claim: Claim, queued: Claim) -> bool:
            return claim.gpus != 0 or (queued.gpus or 0) <= free_gpus

        self._passed_over_at = {
            key: at for key, at in self._passed_over_at.items() if now_s - at < _PASSED_OVER_S
        }
        waiting = {
            claim.place_in_queue: claim
            for claim in others
            if claim.is_queued
            and claim.place_in_queue < own.place_in_queue
            and claim.place_in_queue not in self._passed_over_at
            and can_make_room(own, claim)
        }
        self._made_room_at = {
            key: self._made_room_at.get(key, now_s)
            for key, queued in waiting.items()
            if not any(each.is_training and can_make_room(each, queued) for each in (own, *others))
        }
        self._passed_over_at |= {
            key: now_s for key, at in self._made_room_at.items() if now_s - at > _TURN_TIMEOUT_S
        }
        return [waiting[key] for key in sorted(waiting.keys() - self._passed_over_at)]
