"""This module describes a cluster's nodes, and finds the CPUs and memory this process may use.

Slurm, `taskset` or a cgroup may give a process less than the whole machine.
"""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from sweeps.errors import BadInput

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Node:
    """A Node holds the resources of one machine in a Ray cluster."""

    id: str
    name: str
    cpus: int
    gpus: int
    memory_gb: float = math.inf


def assumed_nodes(text: str) -> list[Node]:
    """Parse the value of `--assume` into nodes, so that a plan can be made without a cluster.

    `4x14+1` means 4 nodes with 14 CPUs and 1 GPU each. Commas separate different kinds of node.
    """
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


def cpus() -> int:
    """Return how many CPUs this process may use, under its CPU affinity, Slurm and cgroups."""
    limits: list[float] = [len(psutil.Process().cpu_affinity())]
    limits += _slurm_limit("SLURM_CPUS_ON_NODE")
    for folder in _cgroup_folders("cpu"):
        version_1 = _read_numbers(folder / "cpu.cfs_quota_us")
        version_1 += _read_numbers(folder / "cpu.cfs_period_us")
        for numbers in (_read_numbers(folder / "cpu.max"), version_1):
            if len(numbers) == 2:  # A quota, and the period that it is for.
                limits.append(numbers[0] / numbers[1])
    return max(1, int(min(limits)))


def memory_bytes() -> int:
    """Return how much memory this process may use, under the limits of Slurm and cgroups."""
    limits = [psutil.virtual_memory().total]
    limits += [mib * 2**20 for mib in _slurm_limit("SLURM_MEM_PER_NODE")]
    limits += [mib * 2**20 * cpus() for mib in _slurm_limit("SLURM_MEM_PER_CPU")]
    for folder in _cgroup_folders("memory"):
        limits += _read_numbers(folder / "memory.max")
        limits += _read_numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def _slurm_limit(name: str) -> list[int]:
    """Return the limit in a Slurm variable as a list, which is empty if there is no limit.

    To Slurm, 0 means no limit.
    """
    value = os.environ.get(name, "")
    return [int(value)] if value.isdigit() and int(value) else []


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and its ancestors, whose limits all apply."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / part for part in (group, *group.parents))


def _read_numbers(path: Path) -> list[int]:
    """Return the numbers in a cgroup file, skipping the `max` or -1 that means no limit."""
    words = path.read_text().split() if os.access(path, os.R_OK) else []
    return [int(word) for word in words if word.isdigit()]
