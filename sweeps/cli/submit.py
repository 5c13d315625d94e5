"""This module implements `sweeps submit`, which sends sweeps to a cluster's Jobs API."""

import argparse
import contextlib
import copy
import dataclasses
import os
import shlex
from pathlib import Path

from sweeps.cli.arguments import add_address, add_overrides, config_sources, resume_command
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.secrets import without_secrets
from sweeps.config.sweep_config import SweepConfig
from sweeps.driver.preflight import CheckedSweep, Submitted, preflight, sweep_id
from sweeps.driver.transfer import write_definitions
from sweeps.driver.warm_start import copy_initial_policies
from sweeps.errors import BadInput
from sweeps.problems.base import HasScenarioFiles
from sweeps.storage.run_folder import OWNER_VARIABLE, current_owner, find_sweep, name_with_owner
from traffic_env.scratch import Scratch

_LIMIT_MIB = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps submit` to the parser."""
    add_overrides(parser, multirun=True)
    add_address(parser, required=True)
    parser.add_argument(
        "--no-wait", action="store_true", help="return as soon as the sweep is sent"
    )


def main(args: argparse.Namespace) -> int:
    """Check the sweeps, submit them with their files as one job, and return the exit status.

    Unless `--no-wait` is given, this prints the job's output and returns the job's exit status.
    """
    definitions = compose_sweeps(args.overrides, args.multirun, config_sources(args))
    from sweeps.cluster.jobs import Jobs

    jobs = Jobs(args.address, args.python)
    checked = [preflight(definition, runs_here=False) for definition in definitions]
    names = [sweep.folder.path.name for sweep in checked]
    owner, output_dir = current_owner(), os.path.normpath(definitions[0].config.output_dir)
    for job in jobs.sweeps():
        if job.is_active and (job.owner, job.output_dir) == (owner, output_dir):
            for name in set(names) & set(job.names):
                raise BadInput(
                    f"{name_with_owner(name, owner)} is on the cluster already, and has not ended. "
                    "Follow it with `sweeps logs`, end it with `sweeps stop`, or use another name."
                )
    command = resume_command(args, definitions[0].pinned_location)
    with Scratch() as folder:
        packed = [_pack(sweep, folder, index) for index, sweep in enumerate(checked)]
        variables = write_definitions(folder / "definitions.json", packed)
        _require_small(folder)
        arguments = ["run", "--definitions", "definitions.json", "--resume-with", command]
        metadata = {"sweeps": "/".join(names), "owner": owner, "output_dir": output_dir}
        job_id = jobs.submit(arguments, folder, metadata, variables | {OWNER_VARIABLE: owner})
    address = without_secrets(args.address)
    print(f"Submitted as {job_id}. The job keeps running if you close this terminal.")
    for name in names:
        for verb in ("status", "logs", "stop", "fetch"):
            words = ["sweeps", verb, "--address", address, name_with_owner(name, owner)]
            print(f"  {shlex.join(words)}", flush=True)
    return 0 if args.no_wait else jobs.follow(job_id)


def _require_small(folder: Path) -> None:
    """Raise `BadInput` if the folder's files are too large for the Jobs API.

    The Jobs API itself would refuse them only after the upload.
    """
    files = [path for path in folder.rglob("*") if path.is_file()]
    sizes = {path: path.stat().st_size / 2**20 for path in files}
    if (total := sum(sizes.values())) > _LIMIT_MIB:
        largest = max(files, key=sizes.__getitem__)
        raise BadInput(
            f"Ray's Jobs API takes at most {_LIMIT_MIB} MiB of files, and this sweep has "
            f"{total:.0f} MiB, of which {largest.name} has {sizes[largest]:.0f} MiB. Gzip SUMO's "
            "large files, or copy them to the head and use `sweeps run` there."
        )


def _pack(sweep: CheckedSweep, folder: Path, index: int) -> tuple[SweepConfig, Submitted]:
    """Copy a sweep's scenario, user code and initial policies into the folder to be uploaded.

    `index` is the sweep's number within the job, and keeps its subfolders apart from the others'.

    Returns:
        The definition that the job is to run, and a `Submitted` that keeps the sweep's name and
        says where the job finds the copies.
    """
    problem, config = sweep.problem, copy.deepcopy(sweep.definition.config)
    config.cluster.address, parent_id = None, None
    if config.extends:
        with contextlib.suppress(BadInput):  # A sweep that has begun no longer needs its parent.
            parent_id = sweep_id(find_sweep(config.extends, config.output_dir))
    copy_initial_policies(sweep.initial_policies, folder / f"starts-{index}")
    return dataclasses.replace(sweep.definition, config=config), Submitted(
        name=sweep.folder.path.name,
        packed=problem.pack(folder, f"scenario-{index}")
        if isinstance(problem, HasScenarioFiles)
        else {},
        own=str(problem.user_files.write(folder / f"own-{index}").relative_to(folder)),
        starts=f"starts-{index}",
        name_parts=sweep.definition.name_parts,
        parent_id=parent_id,
    )
