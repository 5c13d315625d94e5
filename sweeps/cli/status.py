"""This module implements `sweeps status`, which shows the progress of local or submitted sweeps."""

import argparse
import contextlib
import dataclasses
import json
import shlex
from dataclasses import dataclass
from typing import Any

from sweeps.cli.arguments import Target, add_address, add_json, add_target, print_json, read_target
from sweeps.errors import BadInput
from sweeps.report import text
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, find_sweep, find_sweeps

_LOG_TAIL_LINES = 20
"""How many of its last lines of output to show for a job that has no run folder to read."""


@dataclass(frozen=True)
class Status:
    """A Status says how far one sweep has got. Its fields are those that `--json` prints."""

    name: str
    state: str
    progress: str = ""
    details: tuple[str, ...] = ()
    job: str | None = None
    """The id of the Ray job, if the sweep was submitted as one."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps status` to the parser."""
    add_target(parser)
    add_address(parser)
    add_json(parser)
    parser.add_argument("--print-data", action="store_true", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    """Print the status of the named sweep, or of all sweeps, and return 0.

    With `--address`, this runs itself on the cluster's head with the hidden flag `--print-data`.
    """
    target = read_target(args)
    if args.address:
        entries = _job_statuses(args.address, args.python, target.name)
    else:
        entries = [_local_status(folder) for folder in _folders(target)]
    if args.print_data:
        from sweeps.cluster.jobs import print_answer

        print_answer(json.dumps([vars(entry) for entry in entries]).encode())
    elif args.json:
        print_json([vars(entry) for entry in entries])
    else:
        _print_statuses(entries)
    return 0


def _print_statuses(entries: list[Status]) -> None:
    """Print a table of each sweep's name, state and progress.

    If there is only one sweep, its details follow, such as its running trials and its conclusions.
    """
    console = text.make_console()
    rows = [[entry.name, entry.state, entry.progress] for entry in entries]
    headers = ["sweep", "state", "progress"]
    console.print(text.table(headers, rows) if rows else "There are no sweeps.")
    if len(entries) == 1:
        for line in entries[0].details:
            console.print(line)


def _folders(target: Target) -> list[RunFolder]:
    """Return the run folder of the named sweep, or all run folders if none is named."""
    if target.name:
        return [find_sweep(target.name, target.output_dir)]
    return find_sweeps(target.output_dir)


def _local_status(folder: RunFolder) -> Status:
    """Return the status of the sweep in a run folder on this machine."""
    try:
        result = Result.load(folder.result)
    except BadInput as error:
        return Status(folder.path.name, "unreadable", str(error))
    state = "running" if folder.is_running() else result.state
    details = [
        f"{record.label}: {record.steps:,} steps, on {text.where(record)}"
        for record in result.records
        if record.running
    ]
    if result.state == "running" and not folder.is_running():
        state, details = "interrupted", ["Its driver died. Run the same command to resume it."]
        result = dataclasses.replace(result, time_left_s=None)
    details += text.recommendation_lines(result) if result.recommendation else ()
    details += [*text.conclusions(result), *filter(None, [result.error])]
    return Status(folder.path.name, state, text.progress_line(result), tuple(details), result.job)


def _job_statuses(address: str, python: str | None, name: str | None) -> list[Status]:
    """Return the status of the latest job with this name, or of all the cluster's sweep jobs.

    Ray knows each job's state, and the run folders on the head tell how far the sweeps have got.
    `address` is the URL of the cluster's Jobs API, and `python` is the head's Python, for when
    `sweeps` is not on its PATH.
    """
    from sweeps.cluster.jobs import Jobs, job_output_lines, names

    jobs = Jobs(address, python)
    sweep_jobs = jobs.sweeps(name)[: 1 if name else None]
    if name and not sweep_jobs:
        raise BadInput(
            f"The cluster has no record of a sweep called {name}. Leave the name out to list all."
        )
    on_head: list[Status] = []
    for output_dir in {_output_dir(job) for job in sweep_jobs}:
        # This fails if the head has an older release of `sweeps`, or none on its PATH.
        with contextlib.suppress(BadInput):
            answer = jobs.ask(["status", "--print-data", f"output_dir={output_dir}"])
            on_head += [Status(**fields) for fields in json.loads(answer)]
    entries = []
    for job in sweep_jobs:
        state = "finished" if job.status == "SUCCEEDED" else job.status.lower()
        title, job_id = ", ".join(names(job)) or job.submission_id, job.submission_id
        # `on_head` is newest first, so for a job with several sweeps this finds the current one.
        if sweep := next((sweep for sweep in on_head if sweep.job == job_id), None):
            state = sweep.state if job.status == "SUCCEEDED" else state
            entries.append(Status(title, state, sweep.progress, sweep.details, job_id))
        else:  # The job has stored nothing yet, or a later job has taken over its sweep.
            output = [line.rstrip() for line in job_output_lines(jobs.output(job_id))]
            entries.append(Status(title, state, "", tuple(output[-_LOG_TAIL_LINES:]), job_id))
    return entries


def _output_dir(job: Any) -> str:
    """Return a job's `output_dir`, from its metadata or else from its command.

    A job that was started with `ray job submit` has no such metadata.
    """
    overrides = dict(word.partition("=")[::2] for word in shlex.split(job.entrypoint))
    return (job.metadata or {}).get("output_dir") or overrides.get("output_dir", "runs")
