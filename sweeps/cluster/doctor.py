"""What a node must have, checked on that node."""

import shutil
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

from sweeps.cluster.nodes import Node
from sweeps.config.secrets import without_secrets

LEAST_FREE_GB = 2.0
_PATIENCE_S = 90


class Finding(NamedTuple):
    check: str
    found: str
    remedy: str | None = None
    """Set when the check failed."""


def check_nodes(nodes: list[Node], expected: dict[str, str]) -> dict[Node, list[Finding]]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def run(gpus: int, versions: dict[str, str]) -> list[tuple[str, str, str | None]]:
        # Nested, so that it is sent whole and still runs where this package is missing.

        return [(f.check, f.found, f.remedy) for f in check_here(gpus, versions)]

    calls: dict[Node, Any] = {
        node: ray.remote(run)
        .options(
            num_cpus=0,
            max_retries=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, False),
        )
        .remote(node.gpus, expected)
        for node in nodes
    }
    ray.wait(list(calls.values()), num_returns=len(calls), timeout=_PATIENCE_S)
    findings = {}
    for node, call in calls.items():
        try:
            findings[node] = [Finding(*entry) for entry in ray.get(call, timeout=0.1)]
        except ray.exceptions.RayError as error:
            cause = str(getattr(error, "cause", error)).splitlines()[0]
            remedy = "Run `make install` on this node, and start Ray there from that .venv."
            findings[node] = [Finding("traffic-sweeps", cause, remedy)]
    return findings


def check_here(gpus: int, expected: dict[str, str]) -> list[Finding]:
    from sweeps.store.versions import installed_versions, release

    findings = []
    for name, version in installed_versions().items():
        # Builds of torch may differ, since some nodes have no GPU.
        same = release(version) == release(expected[name])
        remedy = f"The driver has {expected[name]}. Install that here, and start Ray again."
        findings.append(Finding(name, version, None if same else remedy))
    findings.append(
        attempt(
            "SUMO step",
            _step_sumo,
            "Install the system libraries that the message names, or else `make install` again.",
        )
    )
    return [*findings, _check_cuda(gpus), check_disk(tempfile.gettempdir())]


def attempt(check: str, action: Callable[[], str], remedy: str) -> Finding:
    try:
        return Finding(check, action())
    except Exception as error:
        return Finding(check, without_secrets(str(error).split("\n")[0])[:300], remedy)


def check_disk(folder: str) -> Finding:
    free_gb = shutil.disk_usage(folder).free / 2**30
    remedy = f"Free at least {LEAST_FREE_GB:g} GB there." if free_gb < LEAST_FREE_GB else None
    return Finding("disk", f"{free_gb:.1f} GB free in {folder}", remedy)


def _step_sumo() -> str:
    from traffic_env.signals import SignalsEnv, load_network
    from traffic_env.signals.arterial import arterial_scenario

    with SignalsEnv(load_network(arterial_scenario()), measure=False) as env:
        env.reset(seed=0)
        env.step(env.board.current)
    return "works"


def _check_cuda(gpus: int) -> Finding:
    import torch

    from sweeps.training.devices import usable_gpu

    _, fault = usable_gpu()
    seen = 0 if fault else torch.cuda.device_count()
    found = f"Ray counts {gpus} GPUs, and torch can use {seen}"
    if seen < gpus:
        return Finding("CUDA", found, fault or f"Start Ray here with --num-gpus {seen}.")
    return Finding("CUDA", found)
