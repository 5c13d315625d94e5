"""This module lists the sweeps in a folder or on a cluster, for the commands that manage them.

On a cluster, Ray's Jobs API knows which sweeps were submitted and whether their jobs are running.
The run folders on the head tell how far each has got, and outlast Ray's list of jobs.
"""

import dataclasses
import json
import os
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sweeps.config.keys import DEFAULTS
from sweeps.errors import BadInput
from sweeps.report import text
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, ask_which, current_owner, name_with_owner

if TYPE_CHECKING:
    from sweeps.cluster.jobs import Jobs, SweepJob

_ACTIVE_STATES = ("starting", "queued", "running")


@dataclass(frozen=True)
class Status:
    """A Status says how far one sweep has got. Its fields are those that `--json` prints."""

    name: str
    owner: str | None = None
    state: str = "running"
    started: str | None = None
    """When the sweep was first run or submitted, in ISO 8601 with the time zone."""
    best: float | None = None
    """The objective's value for the best setting so far."""
    progress: str = ""
    waiting_for: str | None = None
    details: tuple[str, ...] = ()
    folder: str | None = None
    """The path of the run folder, on the machine that holds it."""
    job: str | None = None
    """The id of the Ray job, if the sweep was submitted as one."""

    @property
    def name_with_owner(self) -> str:
        """Return the sweep's name in the form that tells it apart from other owners' sweeps."""
        return name_with_owner(self.name, self.owner)

    @property
    def is_active(self) -> bool:
        """Return whether the sweep is running, or will run without a further command."""
        return self.state in _ACTIVE_STATES


class ClusterSweep(NamedTuple):
    """A ClusterSweep holds the status of a sweep on a cluster, and its Ray jobs, oldest first."""

    status: Status
    jobs: tuple["SweepJob", ...]

    @property
    def active_job(self) -> "SweepJob | None":
        """Return the job that runs the sweep, or None if all its jobs have ended."""
        return next((job for job in self.jobs if job.is_active), None)


def local_status(folder: RunFolder) -> Status:
    """Return the status of the sweep in a run folder on this machine."""
    is_running, waiting_for = folder.is_running(), folder.waiting_for()
    state = "queued" if waiting_for else "running" if is_running else "interrupted"
    status = Status(folder.name, folder.owner, state, _iso(folder.started), waiting_for=waiting_for)
    status = dataclasses.replace(status, folder=str(folder.path))
    if not folder.result.exists():
        # A sweep that the cluster could not hold ends without a result, but logs its error.
        lines = tuple(folder.read_terminal_log().decode(errors="replace").splitlines())
        has_failed = not is_running and any(line.startswith("Error: ") for line in lines[-1:])
        return (
            dataclasses.replace(status, state="failed", details=lines[-1:])
            if has_failed
            else status
        )
    try:
        result = Result.load(folder.result)
    except BadInput as error:
        return dataclasses.replace(
            status, state=state if is_running else "unreadable", progress=str(error)
        )
    details = [
        f"{record.label}: {record.steps:,} steps, on {text.where(record)}"
        for record in result.records
        if record.running
    ]
    if not is_running and result.state == "running":
        details = ["Its driver died. Run the same command to resume it."]
    elif not is_running:
        state = result.state
    if state != "running":
        result = dataclasses.replace(result, time_left_s=None)
    details += text.recommendation_lines(result) if result.recommendation else ()
    details += [*text.conclusions(result), *filter(None, [result.error])]
    # A sweep of an earlier release got its owner, if any, only when it was resumed.
    starts = [folder.started, *(each.started for each in result.records if not each.taken_from)]
    return dataclasses.replace(
        status,
        state=state,
        started=_iso(min(filter(None, starts), default=None)),
        best=result.best.mean if result.best else None,
        progress=text.progress_line(result),
        details=tuple(details),
        job=result.job,
    )


def cluster_sweeps(
    jobs: "Jobs", output_dir: str, needs_folders: bool = False
) -> list[ClusterSweep]:
    """Ask a cluster for its sweeps, and return the status and the Ray jobs of each.

    The sweeps are those in the folder `output_dir` on the head, the last submitted first. With the
    default `output_dir`, the sweeps that jobs have put elsewhere are listed too. If the head cannot
    list its run folders, this raises `BadInput` if `needs_folders` is set, and otherwise lists only
    what the jobs tell.
    """
    submitted, output_dirs = jobs.sweeps(), {output_dir}
    if output_dir == DEFAULTS["output_dir"]:
        output_dirs |= {job.output_dir for job in submitted}
    on_head: dict[str, list[Status] | None] = {}
    paths: dict[str, str] = {}  # Only the head knows which spellings mean the same folder.
    for spelling in sorted(output_dirs):
        stored = _statuses_on_head(jobs, spelling, needs_folders)
        paths[spelling] = os.path.dirname(str(stored[0].folder)) if stored else spelling
        on_head[paths[spelling]] = stored
    sweeps = (
        sweep
        for path, stored in on_head.items()
        for sweep in combine(stored, [j for j in submitted if paths.get(j.output_dir) == path])
    )
    return sorted(sweeps, key=lambda each: each.jobs[-1].started if each.jobs else 0, reverse=True)


def _statuses_on_head(jobs: "Jobs", output_dir: str, is_required: bool) -> list[Status] | None:
    """Return the status of each run folder in `output_dir` on the head, or None if it cannot tell.

    A head cannot tell if it has an older release of `sweeps`, or none on its PATH. With
    `is_required`, that raises `BadInput`.
    """
    try:
        answer = jobs.ask(["status", "--print-data", f"output_dir={output_dir}"])
    except BadInput:
        if is_required:
            raise
        return None
    return [Status(**fields) for fields in json.loads(answer)]


def matching(sweeps: list[ClusterSweep], name: str | None) -> list[ClusterSweep]:
    """Return those of a cluster's sweeps that `name` could mean, or all for None.

    A sweep is named by its name, by `NAME@OWNER`, by its job's id or by its folder on the head.
    """
    return [
        ClusterSweep(status, jobs)
        for status, jobs in sweeps
        if name in (None, status.name, status.name_with_owner, status.folder, *(j.id for j in jobs))
    ]


def chosen(sweeps: list[ClusterSweep], name: str | None) -> list[ClusterSweep]:
    """Return the sweeps that a command acts on, given the `name` that the user typed.

    A sweep's name gives that one sweep, and a job's id gives all the sweeps of that job. With no
    name, these are the sweeps of the user's latest job.

    Raises:
        BadInput: There is no such sweep, or the name could mean several.
    """
    found = matching(sweeps, name)
    if name is None:
        if not (found := [each for each in found if each.status.owner in (None, current_owner())]):
            raise BadInput(
                f"The cluster has no sweep of {current_owner()}'s. Name one that "
                "`sweeps status --address` lists."
            )
        latest = found[0].jobs[-1:]
        return [each for each in found if each.jobs[-1:] == latest] if latest else found[:1]
    if not found:
        raise no_such_sweep(name)
    if found[1:] and name not in (job.id for job in found[0].jobs):
        raise ask_which(name, distinct_names(found))
    return found


def no_such_sweep(name: str) -> BadInput:
    """Return the error for a name that no sweep on the cluster has."""
    return BadInput(
        f"The cluster has no record of a sweep called {name}. `sweeps status --address` without a "
        "name lists all."
    )


def distinct_names(sweeps: list[ClusterSweep]) -> list[str]:
    """Return a name for each sweep that none of the others has: `NAME@OWNER`, or else its path."""
    statuses = [sweep.status for sweep in sweeps]

    def name_of(status: Status) -> str:
        name = status.name_with_owner
        is_unique = sum(name in (each.name, each.name_with_owner) for each in statuses) == 1
        return name if is_unique else status.folder or status.job or name

    return list(map(name_of, statuses))


def combine(on_head: list[Status] | None, jobs: list["SweepJob"]) -> list[ClusterSweep]:
    """Pair the run folders of one `output_dir` on the head with the jobs that ran them.

    `on_head` is None if the folders could not be read, and `jobs` are oldest first. A sweep that a
    job has not stored is listed too, unless it has been deleted.
    """
    jobs_of: dict[tuple[str, str | None], list[SweepJob]] = {}
    stored = {(status.name, status.owner): status for status in on_head or ()}
    for job in jobs:
        keys = [key for key, status in stored.items() if _has_run(job, status)]
        is_deleted = on_head is not None and not job.is_active and (keys or job.state == "finished")
        if len(keys) < max(1, len(job.names)) and not is_deleted:
            names = (name for name in job.names or (job.id,) if name not in dict(keys))
            keys += [(name, job.owner) for name in names]
        for key in keys:
            jobs_of.setdefault(key, []).append(job)
    sweeps = (
        ClusterSweep(stored.get(key) or Status(*key, "interrupted"), tuple(jobs_of.get(key, ())))
        for key in stored | jobs_of
    )
    return [sweep._replace(status=_with_jobs(sweep)) for sweep in sweeps]


def _has_run(job: "SweepJob", status: Status) -> bool:
    """Return whether a job was submitted to run the sweep in a run folder on the head."""
    if job.id == status.job:
        return True
    if job.owner:
        return job.owner == status.owner and status.name in job.names
    return Path(status.folder or status.name).name in job.names


def _with_jobs(sweep: ClusterSweep) -> Status:
    """Return a sweep's status, corrected by what Ray knows of the jobs that ran it."""
    status = sweep.status
    if not sweep.jobs:
        return status
    job = sweep.active_job or sweep.jobs[-1]
    if not status.is_active and status.job != job.id:  # The job has not stored a result.
        if job.is_active and status.name in job.names[1:]:
            status = dataclasses.replace(
                status, state="queued", waiting_for="the sweeps before it in its job"
            )
        elif job.is_active or not status.progress:
            status = dataclasses.replace(status, state="starting" if job.is_active else job.state)
        elif job.state == "failed":
            failure = "Its last submission failed. `sweeps logs` says why."
            status = dataclasses.replace(status, details=(failure, *status.details))
    return dataclasses.replace(
        status,
        owner=status.owner or job.owner,
        started=status.started or _iso(sweep.jobs[0].started),
        job=job.id,
    )


def _iso(timestamp: float | None) -> str | None:
    """Return a Unix time in ISO 8601, in this machine's time zone."""
    if timestamp is None:
        return None
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="seconds")
