"""sweeps fetch"""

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
from sweeps.tracking.mlflow_tracker import replay_to_mlflow
from traffic_env.scratch import Scratch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    add_address(parser)
    parser.add_argument(
        "--to", default="runs", metavar="DIR", help="the output folder on this machine"
    )
    parser.add_argument("--print-archive", action="store_true", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    from sweeps.cluster import jobs as api

    target = read_target(args)
    if args.print_archive:
        api.print_answer(transfer.pack(find_sweep(target.name, target.output_dir)))
        return 0
    if not args.address:
        raise BadInput("Name the cluster to fetch from: --address http://head:8265.")
    jobs = api.Jobs(args.address, args.python)
    names, output_dir = [target.name], target.output_dir
    # Ray forgets its jobs when the head restarts, but the results are still on the head's disk.
    if job := next((job for job in jobs.sweeps(target.name) if api.names(job)), None):
        names = names if target.name in api.names(job) else [*api.names(job)]
        output_dir = job.metadata["output_dir"]
    for name in names:
        if name is None:
            raise BadInput("The cluster remembers no submitted sweep. Give the sweep's name.")
        folder = RunFolder(output_folder(args.to) / Path(name).name)
        question = ["fetch", "--print-archive", f"name={name}", f"output_dir={output_dir}"]
        _install(jobs.ask(question), folder)
        print(f"Fetched {name} ({Result.load(folder.result).state}) to {folder.path}")
    return 0


def _install(archive: bytes, folder: RunFolder) -> None:
    """Put the files in place, and replay them into this machine's MLflow database."""
    with Scratch() as scratch:
        fetched = transfer.unpack(archive, scratch)
        transfer.require_same_sweep(fetched, folder)
        if folder.is_running():
            return  # On the head itself, this is the very folder.
        with folder.locked():
            transfer.replace_with(fetched, folder)
            with (
                redirect_output(fetched.log) as terminal,
                capture_messages(logging.INFO, functools.partial(print, file=terminal)),
            ):
                replay_to_mlflow(folder)
