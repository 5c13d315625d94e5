"""sweeps doctor"""

import argparse
import os

from sweeps.cli.arguments import add_json, add_overrides, print_json, sources_of
from sweeps.cluster.connect import cluster_address, connected, live_nodes
from sweeps.cluster.doctor import Finding, attempt, check_disk, check_nodes
from sweeps.config.command_line import define
from sweeps.config.schema import Config
from sweeps.config.secrets import without_secrets
from sweeps.driver.noise import noise_to
from sweeps.report import text
from sweeps.storage.run_folder import output_folder
from sweeps.store.versions import installed_versions
from sweeps.tracking import mlflow_database
from traffic_env.scratch import Scratch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser)
    add_json(parser)


def main(args: argparse.Namespace) -> int:
    config = define(args.overrides, False, sources_of(args))[0].config
    mlflow_database.check_uri(config.tracking.uri)
    with Scratch() as scratch, noise_to(scratch / "log"):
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
