"""This module defines and reads the arguments that several subcommands share."""

import argparse
import json
import os
import shlex
from typing import Any, NamedTuple

from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput

_CONFIG_FLAGS = {
    ("--config-dir", "-cd"): ("DIR", "a folder with your own config groups, instead of ./conf"),
    ("--config-path", "-cp"): ("DIR", "a config folder to search first, with its own config.yaml"),
    ("--config-name", "-cn"): ("NAME", "the file in that folder to read instead of config.yaml"),
}


class Target(NamedTuple):
    """A Target holds the name or folder of the existing sweep that a subcommand is about.

    It also holds the `output_dir` in which to look for the sweep, and any MLflow tracking URI.
    """

    name: str | None
    """The sweep's name or folder. If it is None, the subcommand picks a sweep."""
    output_dir: str
    tracking_uri: str | None


def add_overrides(parser: argparse.ArgumentParser, multirun: bool = False) -> None:
    """Add the Hydra overrides and the config folder flags, and `--multirun` if it is asked for."""
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    for flags, (metavar, text) in _CONFIG_FLAGS.items():
        parser.add_argument(*flags, metavar=metavar, help=text)
    if multirun:
        parser.add_argument(
            "--multirun", "-m", action="store_true", help="sweep over a=1,2 or a=interval(1,2)"
        )


def config_sources(args: argparse.Namespace) -> ConfigSources:
    """Return where to read config files from, according to the parsed flags."""
    from sweeps.rllib.trainer import read_script
    from sweeps.storage.definition import parent_definition

    folders = args.config_dir, args.config_path, args.config_name
    return ConfigSources(*folders, parent_definition, read_script)


def resume_command(args: argparse.Namespace, pinned_location: dict[str, str]) -> str:
    """Return the command that resumes this sweep, which is the typed command without secrets.

    The keys in `pinned_location` are appended as overrides, so that the command finds the same run
    folder even if its name came from something like `${now:}`.
    """
    pins = (f"{key}={value}" for key, value in pinned_location.items())
    return shlex.join(["sweeps", *map(without_secrets, args.argv), *pins])


def add_json(parser: argparse.ArgumentParser) -> None:
    """Add the `--json` flag to the parser."""
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def print_json(data: Any) -> None:
    """Print the data as indented JSON."""
    print(json.dumps(data, indent=2))


def add_address(parser: argparse.ArgumentParser, required: bool = False) -> None:
    """Add `--address` and `--python`, which say how to reach a cluster through its Jobs API.

    `required` makes `--address` mandatory.
    """
    parser.add_argument(
        "--address",
        metavar="URL",
        required=required,
        help="a cluster's Jobs API, such as http://head:8265, with its token in RAY_AUTH_TOKEN",
    )
    parser.add_argument("--python", help="the head's Python, if `sweeps` is not on its PATH")


def add_target(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that identify an existing sweep, which `read_target` reads.

    The config flags of `sweeps run` are accepted but hidden, so that a sweep can be identified by
    the same arguments that ran it.
    """
    parser.add_argument(
        "target",
        nargs="*",
        metavar="SWEEP",
        help="a sweep's name or folder, name=NAME, output_dir=DIR, or the overrides that ran it",
    )
    for flags in _CONFIG_FLAGS:
        parser.add_argument(*flags, help=argparse.SUPPRESS)
    parser.add_argument("--multirun", "-m", action="store_true", help=argparse.SUPPRESS)


def read_target(args: argparse.Namespace) -> Target:
    """Return the existing sweep that the parsed arguments refer to.

    If the arguments are the overrides that ran a sweep, this works out the name of that sweep's run
    folder, which may need the scenario to be loaded.
    """
    names = named_sweeps(args.target)
    overrides = [word for word in args.target if word not in names]
    if len(names) > 1:
        raise BadInput(f"Name one sweep, not {' and '.join(names)}.")
    given = {key: value.strip("'\"") for key, _, value in (o.partition("=") for o in overrides)}
    name = names[0] if names else given.get("name")
    if name == "":  # An unset variable in a script must not stand for the latest sweep.
        raise BadInput("The sweep's name is empty. `sweeps status` lists the sweeps.")
    has_primary_config = args.config_name or args.config_path
    if given.keys() <= {"name", "output_dir", "tracking.uri"} and not has_primary_config:
        return Target(name, given.get("output_dir", "runs"), given.get("tracking.uri"))
    from sweeps.config.hydra.multirun import compose_sweeps
    from sweeps.storage import old_formats
    from sweeps.storage.definition import folder_for
    from sweeps.trainers import problem_for

    definition = compose_sweeps(overrides, args.multirun, config_sources(args))[0]
    config = definition.config
    is_named = config.name and old_formats.former_name(definition) in (None, config.name)
    if not (name := names[0] if names else config.name if is_named else None):
        problem = problem_for(config, definition.variants())
        sized = definition.with_episode_budget(problem.steps_per_episode)
        name = folder_for(sized, problem.name, problem.digest()).path.name
    return Target(name, config.output_dir, config.tracking.uri)


def named_sweeps(arguments: list[str]) -> list[str]:
    """Return the arguments that are a sweep's name or folder, and not `key=value` overrides."""
    return [word for word in arguments if "=" not in word or os.path.isdir(word)]
