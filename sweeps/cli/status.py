"""sweeps status"""

import argparse
import dataclasses
from typing import Any

from sweeps.cli.arguments import Target, add_address, add_json, add_target, print_json, read_target
from sweeps.errors import BadInput
from sweeps.report import text
from sweeps.store.result import Result
from sweeps.store.run_folder import RunFolder, find_sweep, find_sweeps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    add_address(parser)
    add_json(parser)


def main(args: argparse.Namespace) -> int:
    target = read_target(args)
    if args.address:
        entries = _submitted(args.address, target.name)
    else:
        entries = [_local(folder) for folder in _folders(target)]
    if args.json:
        print_json(entries)
        return 0
    console = text.make_console()
    rows = [[entry["name"], entry["state"], entry["progress"]] for entry in entries]
    console.print(
        text.table(["sweep", "state", "progress"], rows) if rows else "There are no sweeps."
    )
    if len(entries) == 1:
        for line in entries[0]["details"]:
            console.print(line)
    return 0


def _folders(target: Target) -> list[RunFolder]:
    if target.name:
        return [find_sweep(target.name, target.output_dir)]
    return find_sweeps(target.output_dir)


def _local(folder: RunFolder) -> dict[str, Any]:
    try:
        result = Result.load(folder.result)
    except BadInput as error:
        return {
            "name": folder.path.name,
            "state": "unreadable",
            "progress": str(error),
            "details": [],
        }
    state = "running" if folder.is_running() else result.state
    details = [
        f"{record.label}: {record.steps:,} steps, on {text.where(record)}"
        for record in (*result.trials, *result.finals)
        if record.running
    ]
    if result.state == "running" and not folder.is_running():
        state, details = "interrupted", ["Its driver died. Run the same command to resume it."]
        result = dataclasses.replace(result, time_left_s=None)
    details += [*text.conclusions(result), *filter(None, [result.error])]
    return {
        "name": folder.path.name,
        "state": state,
        "progress": text.progress_line(result),
        "details": details,
    }


def _submitted(address: str, name: str | None) -> list[dict[str, Any]]:
    from sweeps.cluster.jobs import Jobs, names, own_lines

    jobs = Jobs(address)
    found = jobs.sweeps(name)
    if name and not found:
        raise BadInput(
            f"The cluster remembers no sweep called {name}. Leave the name out to list all."
        )
    entries = []
    for job in found[:1] if name else found:
        lines = [line.rstrip() for line in own_lines(jobs.output(job.submission_id))]
        news = [line for line in lines if line.startswith(("Progress", "Best", "Verdict", "Error"))]
        entries.append(
            {
                "name": ", ".join(names(job)) or job.submission_id,
                "job": job.submission_id,
                "state": "finished" if job.status == "SUCCEEDED" else job.status.lower(),
                "progress": news[-1].removeprefix("Progress").strip() if news else "",
                "details": lines[-20:],
            }
        )
    return entries
