"""This module implements `sweeps stop`, which stops a sweep so that it can be resumed."""

import argparse
import time
from collections.abc import Sequence

from sweeps.cli.arguments import Target, add_address, add_target, read_target
from sweeps.cli.sweep_list import chosen, cluster_sweeps, distinct_names
from sweeps.errors import BadInput, SweepFailed
from sweeps.storage.run_folder import all_sweeps, current_owner, find_sweep

_TIMEOUT_S = 120
"""How long to wait for a local sweep to stop."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps stop` to the parser."""
    add_target(parser)
    add_address(parser)


def main(args: argparse.Namespace) -> int:
    """Stop the named sweep, or the only running one, wait until it has ended, and return 0."""
    target = read_target(args)
    stopped = _stop_job(args.address, args.python, target) if args.address else _stop_local(target)
    print(f"Stopped {stopped}. Its command resumes it." if stopped else "No such sweep is running.")
    return 0


def _stop_local(target: Target) -> str | None:
    """Ask a local sweep to stop, and wait for it. Return its name, or None if none is running.

    If `target` has no name, the only running sweep in its `output_dir` is stopped.
    """
    name, output_dir, _ = target
    folders = [find_sweep(name, output_dir, needs_result=False)] if name else all_sweeps(output_dir)
    if not (running := [folder for folder in folders if folder.is_running()]):
        return None
    if running[1:]:
        raise _name_one([folder.name_with_owner for folder in running])
    (folder,) = running
    # The request is a file and not a signal, because the driver may belong to another user, or
    # run on another machine that shares the disk.
    folder.stop_request.touch()
    deadline = time.monotonic() + _TIMEOUT_S
    while folder.is_running():
        if time.monotonic() > deadline:
            raise SweepFailed(f"{folder.path.name} has not stopped. It is safe to kill its driver.")
        time.sleep(0.2)
    return folder.path.name


def _stop_job(address: str, python: str | None, target: Target) -> str | None:
    """Stop a sweep's Ray job, and wait for it. Return the sweep's name, or None if none is running.

    `address` is the URL of the cluster's Jobs API, and `python` the head's Python. If `target` has
    no name, the user's only running job is stopped, and never somebody else's.
    """
    from sweeps.cluster.jobs import Jobs

    jobs = Jobs(address, python)
    sweeps = cluster_sweeps(jobs, target.output_dir)
    found = chosen(sweeps, target.name) if target.name else sweeps
    if not (running := [sweep for sweep in found if sweep.status.is_active]):
        return None
    meant = [each for each in running if target.name or each.status.owner == current_owner()]
    if len({sweep.active_job or sweep.status.folder for sweep in meant}) != 1:
        raise _name_one(distinct_names(running))
    if job := meant[0].active_job:
        jobs.stop(job.id)
    else:  # It was started on the head, and not through the Jobs API.
        jobs.ask(["stop", str(meant[0].status.folder)])
    return ", ".join(sweep.status.name_with_owner for sweep in meant)


def _name_one(running: Sequence[str]) -> BadInput:
    """Return the error for a command without a name that could stop the wrong sweep."""
    return BadInput(f"Name the sweep to stop. These are running: {', '.join(running)}.")
