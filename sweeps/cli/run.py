"""sweeps run"""

import argparse
import gc
import json
import os
import shlex
import signal
import sys
from pathlib import Path

from omegaconf import OmegaConf

from sweeps.cli.arguments import add_overrides
from sweeps.config.command_line import define
from sweeps.config.composer import GROUPS, Composer
from sweeps.config.definition import Definition
from sweeps.config.secrets import without_secrets
from sweeps.driver.preflight import Submitted, preflight
from sweeps.driver.stopping import TERMINATED, StopRequests, terminations
from sweeps.errors import BadInput
from sweeps.store.identity import as_yaml
from sweeps.store.run_folder import in_job_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser, multirun=True)
    parser.add_argument(
        "--help", "-h", action="store_true", help="show this, the groups and the config"
    )
    parser.add_argument(
        "--cfg", "-c", choices=["job", "hydra", "all"], help="show the config instead of running"
    )
    parser.add_argument("--package", "-p", help="with --cfg, show only this section")
    parser.add_argument(
        "--resolve", action="store_true", help="with --cfg; the job's config is always resolved"
    )
    parser.add_argument("--definitions", type=Path, help=argparse.SUPPRESS)  # From `sweeps submit`.
    parser.add_argument("--resume-with", help=argparse.SUPPRESS)


def main(args: argparse.Namespace) -> int:
    stop = StopRequests()
    wanted: list[tuple[Definition, Submitted | None]]
    if args.definitions:
        jobs = json.loads(args.definitions.read_text())
        wanted = [(Definition.from_json(job.pop("definition")), Submitted(**job)) for job in jobs]
    else:
        wanted = [(d, None) for d in define(args.overrides, args.multirun, args.config_dir)]
    if args.help or args.cfg:
        _show(args, [definition for definition, *_ in wanted])
        return 0
    for number in terminations():
        signal.signal(number, lambda *_: sys.exit(TERMINATED))
    checked = [preflight(*sweep) for sweep in wanted]
    stop.install()
    if in_job_folder():
        os.chdir(Path.home())  # All input has been read.

    gc.set_threshold(50_000)  # At the default, collecting takes a tenth of the imports that follow.
    from sweeps.driver.run import run_sweep  # Slow to import, so not before the input is checked.

    command = args.resume_with or shlex.join(["sweeps", *map(without_secrets, args.argv)])
    for sweep in checked:
        state, status = run_sweep(sweep, stop, command)
        if state == "stopped":
            return status
    return 0


def _show(args: argparse.Namespace, definitions: list[Definition]) -> None:
    composer = Composer(args.config_dir)
    if args.help:
        print(args.parser.format_help())
        print("Config groups, chosen with GROUP=OPTION:")
        for group in GROUPS:
            print(f"  {group}: {', '.join(composer.options(group))}")
        print("\nConfig, changed with KEY=VALUE:")
    for index, definition in enumerate(definitions):
        config = OmegaConf.create("{}" if args.cfg == "hydra" else as_yaml(definition))
        if args.cfg in ("hydra", "all"):
            config.hydra = composer.hydra_config()
        shown = OmegaConf.select(config, args.package, default=...) if args.package else config
        if shown is ...:
            raise BadInput(f"The config has no section {args.package}.")
        if index:
            print("---")
        print(OmegaConf.to_yaml(shown).rstrip() if OmegaConf.is_config(shown) else shown)
