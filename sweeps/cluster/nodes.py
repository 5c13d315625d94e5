"""What a cluster has."""

import math
import re
from dataclasses import dataclass

from sweeps.errors import BadInput


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: int
    gpus: int
    memory_gb: float = math.inf


def assumed_nodes(text: str) -> list[Node]:
    """Nodes from `4x14+1` (nodes x CPUs + GPUs), with commas between kinds of node."""
    nodes: list[Node] = []
    for kind in text.split(","):
        match = re.fullmatch(r"([1-9]\d{0,3})x(\d{1,4})(?:\+(\d{1,3}))?", kind.strip().lower())
        if not match:
            raise BadInput(
                f"Cannot read '{kind}' in --assume. Write nodes x CPUs + GPUs, "
                "such as 4x14+1 or 1x8+0,2x32+4."
            )
        for _ in range(int(match[1])):
            name = f"node-{len(nodes) + 1}"
            nodes.append(Node(name, name, int(match[2]), int(match[3] or 0)))
    return nodes
