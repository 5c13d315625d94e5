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
