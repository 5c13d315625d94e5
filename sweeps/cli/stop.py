"""This module implements `sweeps stop`, which stops a sweep so that it can be resumed."""

import argparse
import time
from typing import TypeVar

from sweeps.cli.arguments import add_address, add_target, read_target
from sweeps.errors import BadInput, SweepFailed
from sweeps.storage.run_folder import find_sweep, running_sweeps

_TIMEOUT_S = 120
"""How long to wait for a local sweep to stop."""

T = TypeVar("T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps stop` to the parser."""
    add_target(parser)
    add_address(parser)


def main(args: argparse.Namespace) -> int:
    """Stop the named sweep, or the only running one, wait until it has ended, and return 0."""
    name, output_dir, _ = read_target(args)
    stopped = _stop_job(args.address, name) if args.address else _stop_local(name, output_dir)
    print(f"Stopped {stopped}. Its command resumes it." if stopped else "No such sweep is running.")
    return 0


def _stop_local(name: str | None, output_dir: str) -> str | None:
    """Ask a local sweep to stop, and wait for it. Return its name, or None if none is running.

    With no `name`, the only running sweep in `output_dir` is stopped.
    """
    running = {folder.path.name: folder for folder in running_sweeps(output_dir)}
    if name:
        named = running.get(name) or find_sweep(name, output_dir)
        running = {name: named} if named.is_running() else {}
    if (folder := _only(running)) is None:
        return None
    # The request is a file and not a signal, because the driver may belong to another user, or
    # run on another machine that shares the disk.
    folder.stop_request.touch()
    deadline = time.monotonic() + _TIMEOUT_S
    while folder.is_running():
        if time.monotonic() > deadline:
            raise SweepFailed(f"{folder.path.name} has not stopped. It is safe to kill its driver.")
        time.sleep(0.2)
    return folder.path.name


def _stop_job(address: str, name: str | None) -> str | None:
    """Stop a sweep's Ray job, and wait for it. Return its name, or None if none is running.

    `address` is the URL of the cluster's Jobs API. With no `name`, the only running sweep job is
    stopped.
    """
    from sweeps.cluster.jobs import Jobs, names

    jobs = Jobs(address)
    running = {
        ", ".join(names(job)) or job.submission_id: job.submission_id
        for job in jobs.sweeps(name)
        if not job.status.is_terminal()
    }
    if (job_id := _only(running)) is None:
        return None
    jobs.stop(job_id)
    return str(next(iter(running)))


def _only(running: dict[str, T]) -> T | None:
    """Return the single value in `running`, which is keyed by sweep name, or None if it is empty.

    Raise `BadInput` if several sweeps are running, since the user must then name one.
    """
    if len(running) > 1:
        raise BadInput(f"Several sweeps are running. Name one: {', '.join(running)}.")
    return next(iter(running.values()), None)
