"""sweeps status"""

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

_SHOWN_LINES = 20


@dataclass(frozen=True)
class Status:
    name: str
    state: str
    progress: str = ""
    details: tuple[str, ...] = ()
    job: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    add_address(parser)
    add_json(parser)
    parser.add_argument("--print-data", action="store_true", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    target = read_target(args)
    if args.address:
        entries = _submitted(args.address, args.python, target.name)
    else:
        entries = [_local(folder) for folder in _folders(target)]
    if args.print_data:
        from sweeps.cluster.jobs import print_answer

        print_answer(json.dumps([vars(entry) for entry in entries]).encode())
    elif args.json:
        print_json([vars(entry) for entry in entries])
    else:
        _print(entries)
    return 0


def _print(entries: list[Status]) -> None:
    console = text.make_console()
    rows = [[entry.name, entry.state, entry.progress] for entry in entries]
    console.print(
        text.table(["sweep", "state", "progress"], rows) if rows else "There are no sweeps."
    )
    if len(entries) == 1:
        for line in entries[0].details:
            console.print(line)


def _folders(target: Target) -> list[RunFolder]:
    if target.name:
        return [find_sweep(target.name, target.output_dir)]
    return find_sweeps(target.output_dir)


def _local(folder: RunFolder) -> Status:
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
    details += [*text.conclusions(result), *filter(None, [result.error])]
    return Status(folder.path.name, state, text.progress_line(result), tuple(details), result.job)


def _submitted(address: str, python: str | None, name: str | None) -> list[Status]:
    """Ray knows the jobs, and the run folders on its head tell how far they are."""
    from sweeps.cluster.jobs import Jobs, names, own_lines

    jobs = Jobs(address, python)
    found = jobs.sweeps(name)[: 1 if name else None]
    if name and not found:
        raise BadInput(
            f"The cluster remembers no sweep called {name}. Leave the name out to list all."
        )
    on_head: list[Status] = []
    for output_dir in {_output_dir(job) for job in found}:
        with contextlib.suppress(BadInput):  # The head has an earlier release, or none on its PATH.
            answer = jobs.ask(["status", "--print-data", f"output_dir={output_dir}"])
            on_head += [Status(**fields) for fields in json.loads(answer)]
    entries = []
    for job in found:
        state = "finished" if job.status == "SUCCEEDED" else job.status.lower()
        title, id_ = ", ".join(names(job)) or job.submission_id, job.submission_id
        # The newest first. Where a job runs several sweeps, that is the one it has reached.
        if sweep := next((sweep for sweep in on_head if sweep.job == id_), None):
            state = sweep.state if job.status == "SUCCEEDED" else state
            entries.append(Status(title, state, sweep.progress, sweep.details, id_))
        else:  # It has stored nothing yet, or a later job has taken over its sweep.
            output = [line.rstrip() for line in own_lines(jobs.output(id_))]
            entries.append(Status(title, state, "", tuple(output[-_SHOWN_LINES:]), id_))
    return entries


def _output_dir(job: Any) -> str:
    """A job from `ray job submit` has it only in its command."""
    typed = dict(word.partition("=")[::2] for word in shlex.split(job.entrypoint))
    return (job.metadata or {}).get("output_dir") or typed.get("output_dir", "runs")
