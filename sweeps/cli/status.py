"""This module implements `sweeps status`, which shows the progress of local or submitted sweeps."""

import argparse
import dataclasses
import json
from datetime import datetime

from sweeps.cli.arguments import Target, add_address, add_json, add_target, print_json, read_target
from sweeps.cli.sweep_list import Status, cluster_sweeps, local_status, matching, no_such_sweep
from sweeps.report import text
from sweeps.storage.run_folder import RunFolder, all_sweeps, find_sweep, named

_LOG_TAIL_LINES = 20
"""How many of its last lines of output to show for a job that has stored no result."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps status` to the parser."""
    add_target(parser)
    add_address(parser)
    add_json(parser)
    parser.add_argument("--print-data", action="store_true", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    """Print the status of the sweeps with the given name, or of all sweeps, and return 0.

    With `--address`, this runs itself on the cluster's head with the hidden flag `--print-data`.
    """
    target = read_target(args)
    if args.address:
        entries = _cluster_statuses(args.address, args.python, target)
    else:
        entries = [local_status(folder) for folder in _folders(target)]
    if args.print_data:
        from sweeps.cluster.jobs import print_answer

        print_answer(json.dumps([vars(entry) for entry in entries]).encode())
    elif args.json:
        print_json([vars(entry) for entry in entries])
    else:
        _print_statuses(entries)
    return 0


def _print_statuses(entries: list[Status]) -> None:
    """Print a table of the sweeps, and what each queued one waits for.

    If there is only one sweep, its details follow, such as its running trials and its conclusions.
    """
    console = text.make_console()
    rows = [[e.name, e.owner or "", e.state, _local_time(e.started), e.progress] for e in entries]
    headers = ["sweep", "owner", "state", "started", "progress"]
    console.print(text.table(headers, rows) if rows else "There are no sweeps.")
    for entry in entries:
        if entry.waiting_for:
            console.print(f"{entry.name_with_owner} waits for {entry.waiting_for}.")
    if len(entries) == 1:
        for line in entries[0].details:
            console.print(line)


def _local_time(iso: str | None) -> str:
    return f"{datetime.fromisoformat(iso).astimezone():%Y-%m-%d %H:%M}" if iso else ""


def _folders(target: Target) -> list[RunFolder]:
    """Return the run folders of the sweeps with the target's name, or all if it has none."""
    folders = all_sweeps(target.output_dir)
    if target.name is None:
        return folders
    return named(target.name, folders) or [find_sweep(target.name, target.output_dir, False)]


def _cluster_statuses(address: str, python: str | None, target: Target) -> list[Status]:
    """Return the status of each sweep that `target` names on the cluster at `address`.

    `python` is the head's Python, for when `sweeps` is not on its PATH.
    """
    from sweeps.cluster.jobs import Jobs

    jobs, entries = Jobs(address, python), []
    for status, _ in matching(cluster_sweeps(jobs, target.output_dir), target.name):
        if status.job and not status.progress:
            tail = jobs.output(status.job)[-_LOG_TAIL_LINES:]
            status = dataclasses.replace(status, details=tuple(line.rstrip() for line in tail))
        entries.append(status)
    if target.name and not entries:
        raise no_such_sweep(target.name)
    return entries
