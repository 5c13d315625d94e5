"""This module implements `sweeps logs`, which prints what a sweep's terminal showed."""

import argparse
import sys
import time

from sweeps.cli.arguments import Target, add_address, add_target, read_target
from sweeps.cli.sweep_list import chosen, cluster_sweeps
from sweeps.errors import BadInput
from sweeps.storage.run_folder import find_sweep

_POLL_S = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps logs` to the parser."""
    add_target(parser)
    add_address(parser)
    parser.add_argument(
        "--follow", "-f", action="store_true", help="keep printing until the sweep ends"
    )
    parser.add_argument("--print-data", action="store_true", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    """Print the output of the named sweep, or of the latest one, and return 0.

    On a cluster's head, the hidden flag `--print-data` prints the output for another machine.
    """
    target = read_target(args)
    if args.address:
        _print_from_cluster(args.address, args.python, target, args.follow)
        return 0
    folder = find_sweep(target.name, target.output_dir, needs_result=False)
    if not (folder.terminal_log.exists() or folder.owner):
        raise BadInput(
            f"{folder.name} was run by a release that did not keep the terminal's output. "
            f"`sweeps status` shows its result, and {folder.log} has what its trials printed."
        )
    if args.print_data:
        from sweeps.cluster.jobs import print_answer

        print_answer(folder.read_terminal_log())
        return 0
    shown, is_running = 0, True
    while is_running:
        is_running = args.follow and folder.is_running()
        shown += _write(folder.read_terminal_log(shown))
        time.sleep(_POLL_S if is_running else 0)
    return 0


def _print_from_cluster(address: str, python: str | None, target: Target, follow: bool) -> None:
    """Print the output of each of a sweep's jobs, or its log on the head if Ray has no job for it.

    A job's output also has the errors that ended it before it had a run folder.
    """
    from sweeps.cluster.jobs import Jobs

    jobs = Jobs(address, python)
    sweep, shown = chosen(cluster_sweeps(jobs, target.output_dir), target.name)[0], 0
    while not sweep.jobs:
        shown += _write(jobs.ask(["logs", "--print-data", str(sweep.status.folder)])[shown:])
        if not (follow and sweep.status.is_active):
            return
        (sweep,) = chosen(cluster_sweeps(jobs, target.output_dir), sweep.status.folder)
    for job in sorted(sweep.jobs, key=lambda job: job.is_active):
        if follow and job.is_active:
            jobs.follow(job.id)
        else:
            print("".join(jobs.output(job.id)), end="", flush=True)


def _write(data: bytes) -> int:
    """Write bytes to standard output at once, and return their number."""
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
    return len(data)
