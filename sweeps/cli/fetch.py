"""This module implements `sweeps fetch`, which downloads a submitted sweep's results."""

import argparse
import functools
import logging
from pathlib import Path

from sweeps.cli.arguments import add_address, add_target, read_target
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
    names, output_dir = [target.name], target.output_dir
    # Ray forgets its jobs when the head restarts, but the results are still on the head's disk.
    if job := next((job for job in jobs.sweeps(target.name) if jobs_api.names(job)), None):
        names = names if target.name in jobs_api.names(job) else [*jobs_api.names(job)]
        output_dir = job.metadata["output_dir"]
    for name in names:
        if name is None:
            raise BadInput("The cluster has no record of a submitted sweep. Give the sweep's name.")
        folder = RunFolder(output_folder(args.to) / Path(name).name)
        command = ["fetch", "--print-archive", f"name={name}", f"output_dir={output_dir}"]
        _install(jobs.ask(command), folder)
        print(f"Fetched {name} ({Result.load(folder.result).state}) to {folder.path}")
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
