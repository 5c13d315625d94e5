"""sweeps fetch"""

import argparse
import base64
import contextlib
import functools
import io
import sqlite3
import tarfile
from pathlib import Path

from sweeps.cli.arguments import add_address, add_target, read_target
from sweeps.driver.noise import noise_to
from sweeps.errors import BadInput
from sweeps.store.files import read_json, write_bytes
from sweeps.store.identity import stored_definition
from sweeps.store.result import Result
from sweeps.store.run_folder import RunFolder, find_sweep, output_folder
from sweeps.tracking.mirror import Mirror
from sweeps.tracking.mlflow_runs import MlflowRuns
from traffic_env.scratch import Scratch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    add_address(parser)
    parser.add_argument(
        "--to", default="runs", metavar="DIR", help="the output folder on this machine"
    )
    parser.add_argument("--print-archive", action="store_true", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    from sweeps.cluster import jobs as api

    target = read_target(args)
    if args.print_archive:
        for line in base64.encodebytes(
            _archive(find_sweep(target.name, target.output_dir))
        ).splitlines():
            print(f"{api.ARCHIVE_MARK}{line.decode()}")
        return 0
    if not args.address:
        raise BadInput("Name the cluster to fetch from: --address http://head:8265.")
    jobs = api.Jobs(args.address, args.python)
    names, output_dir = [target.name], target.output_dir
    # Ray forgets its jobs when the head restarts, but the results are still on the head's disk.
    if job := next((job for job in jobs.sweeps(target.name) if api.names(job)), None):
        names = names if target.name in api.names(job) else [*api.names(job)]
        output_dir = job.metadata["output_dir"]
    for name in names:
        if name is None:
            raise BadInput("The cluster remembers no submitted sweep. Give the sweep's name.")
        with Scratch() as scratch:
            jobs.fetch(name, output_dir, scratch)
            folder = RunFolder(output_folder(args.to) / Path(name).name)
            _install(RunFolder(scratch), folder)
        print(f"Fetched {name} ({Result.load(folder.result).state}) to {folder.path}")
    return 0


def _archive(folder: RunFolder) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path in sorted(folder.path.rglob("[!.]*")):
            with contextlib.suppress(FileNotFoundError):  # A running sweep removes checkpoints.
                if path.is_file() and not path.name.endswith("-journal"):
                    data = _snapshot(path) if path == folder.ledger else path.read_bytes()
                    entry = tarfile.TarInfo(str(path.relative_to(folder.path)))
                    entry.size = len(data)
                    archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def _snapshot(database: Path) -> bytes:
    """Whole, even while a driver writes to it."""
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection:
        return connection.serialize()


def _steps(result: Result) -> int:
    return sum(trial.steps for trial in result.trials)


def _install(fetched: RunFolder, folder: RunFolder) -> None:
    """Put the files in place, and replay them into this machine's MLflow database."""
    result = Result.load(fetched.result)
    if folder.definition.exists() and read_json(folder.definition)["id"] != result.id:
        raise BadInput(f"{folder.path} holds a different sweep of that name. Pass --to DIR.")
    if folder.result.exists() and _steps(Result.load(folder.result)) > _steps(result):
        raise BadInput(f"{folder.path} has been trained further than the cluster's. Pass --to DIR.")
    if folder.is_running():
        return  # On the head itself, this is the very folder.
    with folder.locked():
        for path in fetched.path.rglob("*"):
            if path.is_file():
                write_bytes(folder.path / path.relative_to(fetched.path), path.read_bytes())
        definition = stored_definition(folder)
        if definition.config.tracking.uri is None:
            with noise_to(fetched.log) as terminal:
                mirror = Mirror(
                    MlflowRuns(definition, folder), functools.partial(print, file=terminal)
                )
                mirror.close(result)
            result.save(folder.result)
