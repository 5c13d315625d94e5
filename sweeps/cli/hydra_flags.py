"""This module implements Hydra's flags `--help`, `--cfg`, `--info` and `--shell-completion`.

With one of the first three, `sweeps run` prints information instead of running a sweep. The last
one sets up tab completion in bash: `eval "$(sweeps --shell-completion install=bash)"`.
"""

import argparse
import io
import os
import sys
from collections.abc import Collection
from typing import Any

from omegaconf import OmegaConf

from sweeps.cli.arguments import add_overrides, config_sources
from sweeps.config.hydra.compose import Composer
from sweeps.config.hydra.loader import ConfigSources, HydraLoader
from sweeps.config.hydra.overrides import parse
from sweeps.config.hydra.sweeper_keys import SAMPLERS
from sweeps.config.keys import KEYS
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.storage.definition import as_yaml

_BASH_COMMANDS = {
    "install=bash": "complete -o nospace -o default -C 'sweeps -sc query=bash' sweeps",
    "uninstall=bash": "complete -r sweeps",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `sweeps run` that show information, such as `--help` and `--cfg`."""
    parser.add_argument(
        "--help", "-h", action="store_true", help="show this help, the config groups and the config"
    )
    parser.add_argument(
        "--cfg", "-c", choices=["job", "hydra", "all"], help="show the config instead of running"
    )
    parser.add_argument("--package", "-p", help="with --cfg, show only this section")
    parser.add_argument(
        "--resolve", action="store_true", help="no effect: --cfg always resolves the config"
    )
    parser.add_argument(
        "--info",
        "-i",
        nargs="?",
        const="all",
        choices=["all", "searchpath", "defaults", "defaults-tree", "config"],
        help="show which files make the config",
    )


def show(args: argparse.Namespace, definitions: list[SweepConfig]) -> None:
    """Print what `--help`, `--cfg` or `--info` asks for about these sweeps."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # YAML is UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    loader = HydraLoader(config_sources(args))
    if args.help:
        print(args.parser.format_help())
        print("Config groups, chosen with GROUP=OPTION:")
        for group in loader.groups():
            print(f"  {group}: {', '.join(loader.options(group))}")
        print("\nConfig, changed with KEY=VALUE:")
    if args.info in ("all", "searchpath"):
        print("# Folders, in the order in which they are searched:")
        print("".join(f"#   {folder}\n" for folder in loader.folders), end="")
    if args.info in ("all", "defaults", "defaults-tree"):
        _show_files(args, loader)
    if args.info in (None, "all", "config"):
        print("\n---\n".join(_config_yaml(args, definition) for definition in definitions))


def complete(request: str, commands: Collection[str]) -> int:
    """Answer a `--shell-completion` request, and return the exit status.

    `install=bash` and `uninstall=bash` print a command for bash to run. `query=bash`, which bash
    sends when Tab is pressed, prints the possible completions. `commands` are the names of the
    subcommands to offer.
    """
    if request == "query=bash":
        print(*_completions(commands), sep="\n")
    elif request in _BASH_COMMANDS:
        print(_BASH_COMMANDS[request])
    else:
        print(f"Error: --shell-completion takes {' or '.join(_BASH_COMMANDS)}.", file=sys.stderr)
        return 2
    return 0


def _show_files(args: argparse.Namespace, loader: HydraLoader) -> None:
    """Print the config files that the overrides select, from the lowest priority to the highest."""
    overrides = [parse(word, args.multirun, loader) for word in args.overrides]
    plain = {o.key_or_group: o for o in overrides if not o.is_sweep_override()}
    print("# Files, each outranking those before it:")
    for used in Composer(loader).used(list(plain.values())):
        if used.users_path or not used.name.startswith("hydra"):
            place = used.users_path or f"{used.name} (shipped)"
            print(f"#   {place}, into {used.package or '_global_'}")


def _config_yaml(args: argparse.Namespace, definition: SweepConfig) -> str:
    """Return a sweep's config as YAML, or the part of it that `--cfg` and `--package` select."""
    config = OmegaConf.create("{}" if args.cfg == "hydra" else as_yaml(definition))
    if args.cfg in ("hydra", "all"):
        config.hydra = _hydra_config(definition)
    shown = OmegaConf.select(config, args.package, default=...) if args.package else config
    if shown is ...:
        raise BadInput(f"The config has no section {args.package}.")
    return OmegaConf.to_yaml(shown).rstrip() if OmegaConf.is_config(shown) else str(shown)


def _hydra_config(definition: SweepConfig) -> dict[str, Any]:
    """Return the `hydra.*` keys that have an effect here, with the values that the sweep uses."""
    config = definition.config
    return {
        "mode": "MULTIRUN" if definition.space else "RUN",
        "run": {"dir": config.output_dir},
        "sweep": {"dir": config.output_dir},
        "sweeper": {
            "sampler": {"_target_": SAMPLERS[config.search.sampler], "seed": config.seed},
            "study_name": config.name,
            "n_trials": definition.trials,
            "n_jobs": config.cluster.concurrent_trials,
            "params": {key: each.written() for key, each in definition.space.items()},
        },
    }


def _completions(commands: Collection[str]) -> list[str]:
    """Return the completions of the word at the cursor, in the line that bash is completing.

    The first word after `sweeps` is completed from the subcommand names in `commands`, and later
    words as Hydra overrides.
    """
    line = os.environ.get("COMP_LINE", "")
    *words, last = line[: int(os.environ.get("COMP_POINT", len(line)))].split(" ")
    if len(words) < 2:
        return [f"{command} " for command in commands if command.startswith(last)]
    try:
        return _override_completions(words[2:], last)
    except (BadInput, argparse.ArgumentError):  # The line is not finished yet.
        return []


def _override_completions(words: list[str], last: str) -> list[str]:
    """Return the group names, keys or group options that complete the partial override `last`.

    `words` are the arguments typed before it, whose flags may name the user's config folders.
    """
    parser = argparse.ArgumentParser(exit_on_error=False, add_help=False)
    add_overrides(parser)
    args = parser.parse_known_intermixed_args(words)[0]
    loader = HydraLoader(ConfigSources(args.config_dir, args.config_path, args.config_name))
    key, equals, value = last.partition("=")
    name = key.lstrip("+~")
    if not equals:
        prefix = key.removesuffix(name)
        return [f"{prefix}{each}=" for each in (*loader.groups(), *KEYS) if each.startswith(name)]
    # Bash starts a new word after the =, so the completion leaves out the key.
    options = loader.options(name) if loader.is_group(name) else []
    return [f"{option} " for option in options if option.startswith(value)]
