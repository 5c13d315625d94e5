"""Dividing nodes and work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Share:
    """What one learner and its runners hold of a node."""

    node: str
    cpus: int
    gpus: float

    @property
    def runners(self) -> int:
        return self.cpus - 1


def share_out(total: int, parts: int) -> list[int]:
    return [total // parts + (index < total % parts) for index in range(parts)]


def narrowest(cpus: int) -> int:
    """Of a share's CPUs, those that training keeps however many evaluations are waiting."""
    return (cpus + 1) // 2


def stagger(index: int) -> float:
    """Where in the episode a runner starts: 0, 1/2, 1/4, 3/4, 1/8 and so on.

    However many runners take part, they are then spread evenly (van der Corput's sequence).
    """
    bits = f"{index:b}"
    return int(bits[::-1], 2) / 2 ** len(bits)


@dataclass(frozen=True)
class Costs:
    """Of one trial, in CPU seconds. The defaults stand in for what could not be measured."""

    sampling_s: float = 0.0
    learning_s: float | None = None
    card_s: float = 0.0
    """The part of the learning during which a GPU can do nothing else."""
    updates: int = 1
    samples_ahead: bool = False
    evaluation_s: float = 0.0
    episode_s: float = 0.0
    join_s: float = 1.0
    """For a runner to reach its starting point."""
    process_s: float = 3.0
    """For a new process to start."""
    runner_gb: float = 0.2
    learning_gb: float = 0.5
    """What a learner takes beyond its own runner."""
    card_share: float = 0.0
    """Of a GPU's memory."""
