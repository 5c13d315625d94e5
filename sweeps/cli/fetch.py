"""This module implements `sweeps fetch`, which downloads a submitted sweep's results."""

import argparse
import functools
import logging
from pathlib import Path

from sweeps.cli.arguments import add_address, add_target, read_target
from sweeps.cli.sweep_list import chosen, cluster_sweeps
from sweeps.driver import transfer
from sweeps.errors import BadInput
from sweeps.logs import capture_messages, redirect_output
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, find_sweep, output_folder
from sweeps.tracking.mlflow_stored_sweeps import replay_to_mlflow
from traffic_env.scratch import Scratch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps fetch` to the parser."""
    add_target(parser)
    add_address(parser)
    parser.add_argument(
        "--to", default="runs", metavar="DIR", help="the output folder on this machine"
    )
    parser.add_argument("--print-archive", action="store_true", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    """Copy the sweep's run folder from the cluster's head to this machine, and return 0.

    The command runs itself on the head with the hidden flag `--print-archive`, which prints the run
    folder as an archive.
    """
    from sweeps.cluster import jobs as jobs_api

    target = read_target(args)
    if args.print_archive:
        jobs_api.print_answer(transfer.pack(find_sweep(target.name, target.output_dir)))
        return 0
    if not args.address:
        raise BadInput("Name the cluster to fetch from: --address http://head:8265.")
    jobs = jobs_api.Jobs(args.address, args.python)
    found = [each.status for each in chosen(cluster_sweeps(jobs, target.output_dir), target.name)]
    if not (stored := [status for status in found if status.progress]):
        raise BadInput(
            f"{found[0].name_with_owner} is {found[0].state}, and has no results to fetch. If it "
            "should have some, and `sweeps` is not on the head's PATH, pass --python."
        )
    for status in stored:
        folder = RunFolder(output_folder(args.to) / Path(status.name).name).for_owner(status.owner)
        _install(jobs.ask(["fetch", "--print-archive", status.folder or status.name]), folder)
        print(f"Fetched {status.name} ({Result.load(folder.result).state}) to {folder.path}")
    return 0


def _install(archive: bytes, folder: RunFolder) -> None:
    """Unpack the archive into the run folder, and record the sweep in this machine's MLflow."""
    with Scratch() as scratch:
        fetched = transfer.unpack(archive, scratch)
        transfer.require_same_sweep(fetched, folder)
        if folder.is_running():
            return  # This machine is the head, and the running sweep's own folder is the target.
        with folder.locked():
            transfer.replace_with(fetched, folder)
            with (
                redirect_output(fetched.log) as terminal,
                capture_messages(logging.INFO, functools.partial(print, file=terminal)),
            ):
                replay_to_mlflow(folder)
