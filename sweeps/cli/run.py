"""This module implements `sweeps run`, which runs or resumes sweeps."""

import argparse
import atexit
import gc
import json
import os
import shlex
import signal
import sys
from pathlib import Path

from sweeps.cli import hydra_flags
from sweeps.cli.arguments import add_overrides, config_sources, resume_command
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.secrets import without_secrets
from sweeps.config.sweep_config import SweepConfig
from sweeps.driver.preflight import CheckedSweep, Submitted, preflight
from sweeps.driver.stop_requests import TERMINATED, StopRequests, termination_signals
from sweeps.errors import BadInput
from sweeps.storage.definition import DefinitionMismatch
from sweeps.storage.run_folder import in_job_folder
from sweeps.tracking.notices import Notifier


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps run` to the parser."""
    add_overrides(parser, multirun=True)
    for flag, what in (("--drop", "leave out trial N"), ("--rerun", "train trial N again")):
        text = f"{what}; add this to the command that ran the sweep"
        parser.add_argument(flag, type=int, action="append", default=[], metavar="N", help=text)
    hydra_flags.add_arguments(parser)
    parser.add_argument("--definitions", type=Path, help=argparse.SUPPRESS)  # From `sweeps submit`.
    parser.add_argument("--resume-with", help=argparse.SUPPRESS)
    parser.add_argument("--folders-to", type=Path, help=argparse.SUPPRESS)  # From `sweeps.run`.
    parser.add_argument("--only-one", action="store_true", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    """Check every sweep that the arguments produce, run each in turn, and return the exit status.

    If a sweep is stopped, the later ones are not started. If several finish, they are compared.
    """
    stop = StopRequests()
    requested: list[tuple[SweepConfig, Submitted | None]]
    if args.definitions:
        from sweeps.driver.transfer import read_definitions

        requested = [*read_definitions(args.definitions)]
    else:
        definitions = compose_sweeps(args.overrides, args.multirun, config_sources(args))
        requested = [(definition, None) for definition in definitions]
    if args.help or args.cfg or args.info:
        hydra_flags.show(args, [definition for definition, *_ in requested])
        return 0
    if args.only_one and len(requested) > 1:
        raise BadInput(f"These arguments give {len(requested)} sweeps. Use sweeps.run_all.")
    for number in termination_signals():
        signal.signal(number, lambda *_: sys.exit(TERMINATED))
    # `sweeps.run` writes its command before any config is composed, so it may miss a secret.
    command = shlex.join(map(without_secrets, shlex.split(args.resume_with or "")))
    command = command or resume_command(args, requested[0][0].pinned_location)
    notifiers = [Notifier(definition, command) for definition, _ in requested]
    checked = []
    for (definition, submitted), notifier in zip(requested, notifiers, strict=True):
        name = (submitted and submitted.name) or definition.config.name or definition.label
        with notifier.checking(name):
            checked.append(_check(definition, submitted, command))
    if (args.drop or args.rerun) and len(checked) > 1:
        raise BadInput("--drop and --rerun need a command that gives one sweep.")
    stop.install()
    if in_job_folder():
        os.chdir(Path.home())  # Ray may delete the job's folder, and all input has been read.

    # At the default threshold, garbage collection takes a tenth of the time of the imports below.
    gc.set_threshold(50_000)
    # Without this, Python spends a second on collecting the imported modules as it exits.
    atexit.register(gc.freeze)
    # These modules are slow to import, so the input is checked first.
    from sweeps.driver.run_state import TrialEdits
    from sweeps.driver.sweep import run_sweep

    edits = TrialEdits(args.drop, args.rerun)
    edits.validate(checked[0].folder)  # A mistyped number is no failure of the sweep.
    for done, (sweep, notifier) in enumerate(zip(checked, notifiers, strict=True), 1):
        with notifier.running(sweep.folder):
            state, status = run_sweep(sweep, stop, command, edits)
        if args.folders_to:
            args.folders_to.write_text(json.dumps([str(s.folder.path) for s in checked[:done]]))
        if state == "stopped":
            return status
    if len(checked) > 1:
        from sweeps.cli.report import compare

        print()
        compare([sweep.folder for sweep in checked])
    return 0


def _check(definition: SweepConfig, submitted: Submitted | None, command: str) -> CheckedSweep:
    """Check one sweep. If its folder holds another, say how to change `command` to extend that."""
    try:
        return preflight(definition, submitted)
    except DefinitionMismatch as error:
        overrides = shlex.join(error.overrides)
        raise BadInput(f"{error} To build on it instead:\n  {command} {overrides}") from None
