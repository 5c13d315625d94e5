"""Arguments that several commands share."""

import argparse
import json
import os
from typing import Any, NamedTuple

from sweeps.errors import BadInput


def add_overrides(parser: argparse.ArgumentParser, multirun: bool = False) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument(
        "--config-dir",
        "-cd",
        metavar="DIR",
        help="a folder with your own groups, such as DIR/sweep/",
    )
    if multirun:
        parser.add_argument(
            "--multirun", "-m", action="store_true", help="sweep over a=1,2 or a=interval(1,2)"
        )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def add_address(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument(
        "--address",
        metavar="URL",
        required=required,
        help="a cluster's Jobs API, such as http://head:8265, with its token in RAY_AUTH_TOKEN",
    )
    parser.add_argument("--python", help="the head's Python, if `sweeps` is not on its PATH")


class Target(NamedTuple):
    name: str | None
    output_dir: str
    tracking_uri: str | None


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="*",
        metavar="SWEEP",
        help="a sweep's name or folder, name=NAME, output_dir=DIR, or the overrides that ran it",
    )
    parser.add_argument("--config-dir", "-cd", help=argparse.SUPPRESS)
    parser.add_argument("--multirun", "-m", action="store_true", help=argparse.SUPPRESS)


def read_target(args: argparse.Namespace) -> Target:
    """Which existing sweep is meant. With no name, the command picks one."""
    bare = [word for word in args.target if "=" not in word or os.path.isdir(word)]
    overrides = [word for word in args.target if word not in bare]
    if len(bare) > 1:
        raise BadInput(f"Name one sweep, not {' and '.join(bare)}.")
    given = {key: value.strip("'\"") for key, _, value in (o.partition("=") for o in overrides)}
    name = bare[0] if bare else given.get("name")
    if given.keys() <= {"name", "output_dir", "tracking.uri"}:
        return Target(name, given.get("output_dir", "runs"), given.get("tracking.uri"))
    from sweeps.config.command_line import define
    from sweeps.problems import load_problem
    from sweeps.store.identity import folder_for

    definition = define(overrides, args.multirun, args.config_dir)[0]
    config = definition.config
    if not (name := name or config.name):
        problem = load_problem(config.scenario, definition.variants())
        sized = definition.sized(problem.steps_per_episode)
        name = folder_for(sized, problem.name, problem.digest()).path.name
    return Target(name, config.output_dir, config.tracking.uri)
