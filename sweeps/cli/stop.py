"""sweeps stop"""

import argparse
import time
from typing import TypeVar

from sweeps.cli.arguments import add_address, add_target, read_target
from sweeps.errors import BadInput, SweepFailed
from sweeps.storage.run_folder import find_sweep, running_sweeps

_PATIENCE_S = 120

T = TypeVar("T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    add_address(parser)


def main(args: argparse.Namespace) -> int:
    name, output_dir, _ = read_target(args)
    stopped = _stop_job(args.address, name) if args.address else _stop_local(name, output_dir)
    print(f"Stopped {stopped}. Its command resumes it." if stopped else "No such sweep is running.")
    return 0


def _stop_local(name: str | None, output_dir: str) -> str | None:
    running = {folder.path.name: folder for folder in running_sweeps(output_dir)}
    if name:
        named = running.get(name) or find_sweep(name, output_dir)
        running = {name: named} if named.is_running() else {}
    if (folder := _only(running)) is None:
        return None
    # A file, not a signal: the driver may be another user's, or on another machine of a
    # shared disk.
    folder.stop_request.touch()
    deadline = time.monotonic() + _PATIENCE_S
    while folder.is_running():
        if time.monotonic() > deadline:
            raise SweepFailed(f"{folder.path.name} does not answer. Killing its driver is safe.")
        time.sleep(0.2)
    return folder.path.name


def _stop_job(address: str, name: str | None) -> str | None:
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
    if len(running) > 1:
        raise BadInput(f"Several sweeps are running. Name one: {', '.join(running)}.")
    return next(iter(running.values()), None)
