"""This module implements `sweeps doctor`, which checks that a cluster can run a sweep.

A Ray task on each node checks the package versions, SUMO, CUDA and the free disk space. The driver
checks the output folder and the connection to MLflow.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

from sweeps.cli.arguments import add_json, add_overrides, config_sources, print_json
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

_MIN_FREE_GB = 2.0
_TIMEOUT_S = 90
"""How long to wait for the checks on the nodes."""


class Finding(NamedTuple):
    """A Finding holds what one check of `sweeps doctor` found, and the remedy if it failed."""

    check: str
    found: str
    remedy: str | None = None
    """What the user should do if the check failed. It is None if the check passed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps doctor` to the parser."""
    add_overrides(parser)
    add_json(parser)


def main(args: argparse.Namespace) -> int:
    """Run all checks and print their findings. Return 1 if any check failed, and 0 otherwise."""
    config = compose_sweeps(args.overrides, False, config_sources(args))[0].config
    mlflow_database.check_uri(config.tracking.uri)
    with Scratch() as scratch, redirect_output(scratch / "log"):
        with connected(cluster_address(config.cluster.address)):
            by_node = check_nodes(live_nodes(), installed_versions())
        findings = {f"node {node.name}": found for node, found in by_node.items()}
        findings["driver"] = _check_driver(config)
    failures = [(place, f) for place, found in findings.items() for f in found if f.remedy]
    if args.json:
        print_json({place: [f._asdict() for f in found] for place, found in findings.items()})
        return int(bool(failures))
    console = text.make_console()
    for place, found in findings.items():
        rows = [["FAILED" if f.remedy else "ok", f.check, f.found] for f in found]
        console.print(text.table(["", place, ""], rows))
        console.print()
    for place, finding in failures:
        console.print(f"To fix {finding.check} on {place}: {finding.remedy}", style="red")
    console.print(f"{text.count(len(failures), 'check')} failed." if failures else "All is well.")
    return int(bool(failures))


def check_nodes(nodes: list[Node], expected: dict[str, str]) -> dict[Node, list[Finding]]:
    """Run the checks on every node, each in a Ray task, and return each node's findings.

    `expected` holds the driver's package versions. A node whose task fails or times out gets a
    single failed finding.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def run(gpus: int, versions: dict[str, str]) -> list[tuple[str, str, str | None]]:
        # Nested, so that Ray sends it by value, even to a node that lacks this package.
        from sweeps.cli.doctor import check_here

        return [(f.check, f.found, f.remedy) for f in check_here(gpus, versions)]

    tasks: dict[Node, Any] = {}
    for node in nodes:
        on_node = NodeAffinitySchedulingStrategy(node.id, False)
        check = ray.remote(run).options(num_cpus=0, max_retries=0, scheduling_strategy=on_node)
        tasks[node] = check.remote(node.gpus, expected)
    ray.wait(list(tasks.values()), num_returns=len(tasks), timeout=_TIMEOUT_S)
    findings = {}
    for node, task in tasks.items():
        try:
            findings[node] = [Finding(*entry) for entry in ray.get(task, timeout=0.1)]
        except ray.exceptions.RayError as error:
            cause = str(getattr(error, "cause", error)).splitlines()[0]
            remedy = "Run `make install` on this node, and start Ray there from that .venv."
            findings[node] = [Finding("traffic-sweeps", cause, remedy)]
    return findings


def check_here(gpus: int, expected: dict[str, str]) -> list[Finding]:
    """Check this machine's package versions, SUMO, CUDA and disk space.

    `gpus` is the number of GPUs that Ray counts here, and `expected` holds the driver's package
    versions.
    """
    findings = []
    for name, version in installed_versions().items():
        # Builds of torch may differ, since some nodes have no GPU.
        same = release(version) == release(expected[name])
        remedy = f"The driver has {expected[name]}. Install that here, and start Ray again."
        findings.append(Finding(name, version, None if same else remedy))
    remedy = "Install the system libraries that the message names, or else `make install` again."
    findings.append(_run_check("SUMO step", _step_sumo, remedy))
    return [*findings, _check_cuda(gpus), _check_disk(tempfile.gettempdir())]


def _check_driver(config: Config) -> list[Finding]:
    """Check that the output folder is writable and has space, and that MLflow can be reached."""
    output, uri = output_folder(config.output_dir), config.tracking.uri
    existing = next(folder for folder in (output, *output.parents) if folder.exists())
    writable = existing.is_dir() and os.access(existing, os.W_OK)
    remedy = None if writable else "Choose a folder that is writable."

    def reach_tracking() -> str:
        if uri:
            with Scratch() as scratch:
                mlflow_database.open_client(uri, scratch)
        return without_secrets(mlflow_database.tracking_uri(uri, output))

    return [
        Finding("output_dir", str(output), remedy),
        _check_disk(str(existing)),
        _run_check(
            "tracking",
            reach_tracking,
            "Start the server, or correct tracking.uri. A server reached by a host name needs "
            "that name in its --allowed-hosts.",
        ),
    ]


def _check_disk(folder: str) -> Finding:
    """Check that the disk that holds the folder has at least `_MIN_FREE_GB` free."""
    free_gb = shutil.disk_usage(folder).free / 2**30
    remedy = f"Free at least {_MIN_FREE_GB:g} GB there." if free_gb < _MIN_FREE_GB else None
    return Finding("disk", f"{free_gb:.1f} GB free in {folder}", remedy)


def _check_cuda(gpus: int) -> Finding:
    """Check that torch can use as many GPUs as Ray counts on this node."""
    import torch

    from sweeps.training.devices import usable_gpu

    _, fault = usable_gpu()
    usable = 0 if fault else torch.cuda.device_count()
    found = f"Ray counts {gpus} GPUs, and torch can use {usable}"
    if usable < gpus:
        return Finding("CUDA", found, fault or f"Start Ray here with --num-gpus {usable}.")
    return Finding("CUDA", found)


def _step_sumo() -> str:
    """Run one step of the built-in arterial scenario, to show that SUMO works."""
    from traffic_env.signals import SignalsEnv, load_network
    from traffic_env.signals.arterial import arterial_scenario

    with SignalsEnv(load_network(arterial_scenario()), measure=False) as env:
        env.reset(seed=0)
        env.step(env.signal_state.current)
    return "works"


def _run_check(check: str, action: Callable[[], str], remedy: str) -> Finding:
    """Run one check of `sweeps doctor` by calling `action`, and return a `Finding` named `check`.

    It holds the text that `action` returns. If `action` raises, it holds the error's first line and
    `remedy`, the advice on how to fix it.
    """
    try:
        return Finding(check, action())
    except Exception as error:
        return Finding(check, without_secrets(str(error).split("\n")[0])[:300], remedy)
