"""Arguments that several commands share."""

import argparse
import json
import os
import shlex
from typing import Any, NamedTuple

from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput

_SOURCES = {
    ("--config-dir", "-cd"): ("DIR", "a folder with your own groups, in place of ./conf"),
    ("--config-path", "-cp"): ("DIR", "the same, ahead of the shipped files, with its config.yaml"),
    ("--config-name", "-cn"): ("NAME", "the file in that folder to read in place of config.yaml"),
}


def add_overrides(parser: argparse.ArgumentParser, multirun: bool = False) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    for flags, (metavar, text) in _SOURCES.items():
        parser.add_argument(*flags, metavar=metavar, help=text)
    if multirun:
        parser.add_argument(
            "--multirun", "-m", action="store_true", help="sweep over a=1,2 or a=interval(1,2)"
        )


def sources_of(args: argparse.Namespace) -> ConfigSources:
    from sweeps.storage.definition import parent_definition

    return ConfigSources(args.config_dir, args.config_path, args.config_name, parent_definition)


def resuming_command(args: argparse.Namespace, pinned_location: dict[str, str]) -> str:
    """The command as typed, held to the folder that it has chosen this time."""
    pins = (f"{key}={value}" for key, value in pinned_location.items())
    return shlex.join(["sweeps", *map(without_secrets, args.argv), *pins])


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
    for flags in _SOURCES:
        parser.add_argument(*flags, help=argparse.SUPPRESS)
    parser.add_argument("--multirun", "-m", action="store_true", help=argparse.SUPPRESS)


def named_sweeps(words: list[str]) -> list[str]:
    return [word for word in words if "=" not in word or os.path.isdir(word)]


def read_target(args: argparse.Namespace) -> Target:
    """Which existing sweep is meant. With no name, the command picks one."""
    bare = named_sweeps(args.target)
    overrides = [word for word in args.target if word not in bare]
    if len(bare) > 1:
        raise BadInput(f"Name one sweep, not {' and '.join(bare)}.")
    given = {key: value.strip("'\"") for key, _, value in (o.partition("=") for o in overrides)}
    name = bare[0] if bare else given.get("name")
    has_primary = args.config_name or args.config_path
    if given.keys() <= {"name", "output_dir", "tracking.uri"} and not has_primary:
        return Target(name, given.get("output_dir", "runs"), given.get("tracking.uri"))
    from sweeps.config.hydra.multirun import compose_sweeps
    from sweeps.problems import load_problem
    from sweeps.storage import old_formats
    from sweeps.storage.definition import folder_for

    definition = compose_sweeps(overrides, args.multirun, sources_of(args))[0]
    config = definition.config
    is_named = config.name and old_formats.former_name(definition) in (None, config.name)
    if not (name := bare[0] if bare else config.name if is_named else None):
        problem = load_problem(config.scenario, definition.variants())
        sized = definition.sized(problem.steps_per_episode)
        name = folder_for(sized, problem.name, problem.digest()).path.name
    return Target(name, config.output_dir, config.tracking.uri)
