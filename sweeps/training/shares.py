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
