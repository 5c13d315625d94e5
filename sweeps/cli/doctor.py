"""sweeps doctor

What a node must have, checked on that node.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

from sweeps.cli.arguments import add_json, add_overrides, print_json, sources_of
from sweeps.cluster.connect import cluster_address, connected, live_nodes
from sweeps.cluster.nodes import Node
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.schema import Config
from sweeps.config.secrets import without_secrets
from sweeps.logs import redirect_output
from sweeps.report import text
from sweeps.storage.definition import installed_versions, release
from sweeps.storage.run_folder import output_folder
from sweeps.tracking import mlflow_database
from traffic_env.scratch import Scratch

LEAST_FREE_GB = 2.0
_PATIENCE_S = 90


class Finding(NamedTuple):
    check: str
    found: str
    remedy: str | None = None
    """Set when the check failed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser)
    add_json(parser)


def main(args: argparse.Namespace) -> int:
    config = compose_sweeps(args.overrides, False, sources_of(args))[0].config
    mlflow_database.check_uri(config.tracking.uri)
    with Scratch() as scratch, redirect_output(scratch / "log"):
        with connected(cluster_address(config.cluster.address)):
            by_node = check_nodes(live_nodes(), installed_versions())
        findings = {f"node {node.name}": found for node, found in by_node.items()}
        findings["driver"] = _check_driver(config)
    faults = [(place, f) for place, found in findings.items() for f in found if f.remedy]
    if args.json:
        print_json({place: [f._asdict() for f in found] for place, found in findings.items()})
        return int(bool(faults))
    console = text.make_console()
    for place, found in findings.items():
        rows = [["FAILED" if f.remedy else "ok", f.check, f.found] for f in found]
        console.print(text.table(["", place, ""], rows))
        console.print()
    for place, finding in faults:
        console.print(f"To mend {finding.check} on {place}: {finding.remedy}", style="red")
    console.print(f"{text.count(len(faults), 'check')} failed." if faults else "All is well.")
    return int(bool(faults))


def _check_driver(config: Config) -> list[Finding]:
    output, uri = output_folder(config.output_dir), config.tracking.uri
    existing = next(folder for folder in (output, *output.parents) if folder.exists())
    writable = existing.is_dir() and os.access(existing, os.W_OK)

    def reach_tracking() -> str:
        if uri:
            with Scratch() as scratch:
                mlflow_database.open_client(uri, scratch)
        return without_secrets(mlflow_database.tracking_uri(uri, output))

    return [
        Finding(
            "output_dir", str(output), None if writable else "Choose one that you can write to."
        ),
        check_disk(str(existing)),
        attempt(
            "tracking",
            reach_tracking,
            "Start the server, or correct tracking.uri. A server reached by a host name needs "
            "that name in its --allowed-hosts.",
        ),
    ]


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
        env.step(env.signal_state.current)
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
