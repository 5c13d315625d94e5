"""This module implements `sweeps delete`, which removes a sweep's run folder after asking."""

import argparse
import contextlib
import shutil

from rich.filesize import decimal

from sweeps.cli.arguments import Target, add_address, add_target, read_target
from sweeps.cli.sweep_list import Status, chosen, cluster_sweeps, distinct_names, local_status
from sweeps.errors import BadInput
from sweeps.report.text import count
from sweeps.storage.files import writing_to
from sweeps.storage.run_folder import RunFolder, ask_which, find_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps delete` to the parser."""
    add_target(parser)
    add_address(parser)
    parser.add_argument("--yes", "-y", action="store_true", help="delete without asking")
    parser.add_argument("--print-data", action="store_true", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    """Say what deleting the named sweep would remove, ask, and remove it. Return 0 if it is gone.

    On a cluster's head, the hidden flag `--print-data` only prints that for another machine.
    """
    target = read_target(args)
    if target.name is None:
        raise BadInput("Name the sweep to delete. `sweeps status` lists them.")
    if args.address:
        return _delete_from_cluster(args.address, args.python, target, args.yes)
    folder = find_sweep(target.name, target.output_dir, needs_result=False)
    if not (folder.owner or folder.definition.exists() or folder.ledger.exists()):
        raise BadInput(f"{folder.path} is not a sweep's run folder, so it is left alone.")
    if args.print_data:
        from sweeps.cluster.jobs import print_answer

        print_answer(_contents(folder).encode())
        return 0
    status = local_status(folder)
    _require_ended(status)
    if not _is_confirmed(status, _contents(folder), args.yes):
        return 1
    with folder.locked(), writing_to(folder.path):
        if folder.path.is_symlink():
            folder.path.unlink()
        else:
            shutil.rmtree(folder.path)
    print(f"Deleted {status.name_with_owner}.")
    return 0


def _delete_from_cluster(address: str, python: str | None, target: Target, yes: bool) -> int:
    """Delete a sweep's run folder on the head and its Ray jobs, and return the exit status.

    A job that has also run other sweeps is kept until the last of them is deleted.
    """
    from sweeps.cluster.jobs import Jobs

    jobs = Jobs(address, python)
    sweeps = cluster_sweeps(jobs, target.output_dir, needs_folders=True)
    found = chosen(sweeps, target.name)
    if found[1:]:
        raise ask_which(str(target.name), distinct_names(found))
    status, its_jobs = found[0]
    _require_ended(status)
    others = (each for each in sweeps if each.status.folder not in (None, status.folder))
    shared = {job for each in others for job in each.jobs}
    own_jobs = [job for job in its_jobs if job not in shared and not job.is_active]
    removed = [f"Ray's record and output of {count(len(own_jobs), 'job')}"] if own_jobs else []
    if status.folder:
        contents = jobs.ask(["delete", "--print-data", status.folder]).decode()
        removed.insert(0, f"On the head, {contents}")
    if not _is_confirmed(status, "\n  ".join(removed), yes):
        return 1
    if status.folder:
        jobs.ask(["delete", "--yes", status.folder])
    for job in own_jobs:
        jobs.delete(job.id)
    print(f"Deleted {status.name_with_owner}.")
    return 0


def _require_ended(status: Status) -> None:
    """Raise `BadInput` if a sweep is running, or waiting to run."""
    if status.is_active:
        raise BadInput(
            f"{status.name_with_owner} is {status.state}, so nothing is deleted. End it with "
            "`sweeps stop` first."
        )


def _contents(folder: RunFolder) -> str:
    """Return a phrase with a run folder's path, its size and the names of all that is in it."""
    path = folder.path
    if path.is_symlink():
        return f"the link {path}, but not the run folder {path.resolve()}"
    size = decimal(sum(each.lstat().st_size for each in path.rglob("*")))
    names = [f"{each.name}{'/' * each.is_dir()}" for each in sorted(path.glob("[!.]*"))]
    return f"{path} ({size}): {', '.join(names)}"


def _is_confirmed(status: Status, removed: str, yes: bool) -> bool:
    """Show a sweep and what would be `removed`, and return whether the user agrees, or did so."""
    summary = ", ".join(filter(None, (status.state, status.progress)))
    print(f"Deleting {status.name_with_owner} ({summary}) removes, for good:\n  {removed}")
    print("Its runs and models in MLflow are kept.")
    if not yes:
        with contextlib.suppress(EOFError):
            yes = input("Delete it? [y/N] ").strip().lower() in ("y", "yes")
    if not yes:
        print("Nothing was deleted. To delete without being asked, add --yes.")
    return yes
