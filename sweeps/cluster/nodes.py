"""What a cluster has.

The CPUs and memory that Slurm, `taskset` or a cgroup has given this process.
"""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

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


_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def cpus() -> int:
    limits: list[float] = [len(psutil.Process().cpu_affinity())]
    limits += _from_slurm("SLURM_CPUS_ON_NODE")
    for folder in _own_cgroups("cpu"):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for numbers in (_numbers(folder / "cpu.max"), version_1):
            if len(numbers) == 2:  # A quota, and the period that it is for.
                limits.append(numbers[0] / numbers[1])
    return max(1, int(min(limits)))


def memory_bytes() -> int:
    limits = [psutil.virtual_memory().total]
    limits += [mib * 2**20 for mib in _from_slurm("SLURM_MEM_PER_NODE")]
    limits += [mib * 2**20 * cpus() for mib in _from_slurm("SLURM_MEM_PER_CPU")]
    for folder in _own_cgroups("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def _from_slurm(name: str) -> list[int]:
    """To Slurm, 0 means all."""
    value = os.environ.get(name, "")
    return [int(value)] if value.isdigit() and int(value) else []


def _own_cgroups(controller: str) -> Iterator[Path]:
    """This process's group and all above it, since each of their limits holds."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / part for part in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    """Where there is no limit, the kernel writes `max` or -1."""
    words = path.read_text().split() if os.access(path, os.R_OK) else []
    return [int(word) for word in words if word.isdigit()]
