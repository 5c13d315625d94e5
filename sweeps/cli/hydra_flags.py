"""What `sweeps run` shows in place of running: Hydra's --help, --cfg and --info.

Completion in bash, with Hydra's flag: eval "$(sweeps --shell-completion install=bash)".
"""

import argparse
import io
import os
import sys
from collections.abc import Collection
from typing import Any

from omegaconf import OmegaConf

from sweeps.cli.arguments import add_overrides, sources_of
from sweeps.config.hydra.compose import Composer
from sweeps.config.hydra.loader import ConfigSources, HydraLoader
from sweeps.config.hydra.overrides import parse
from sweeps.config.hydra.sweeper_keys import SAMPLERS
from sweeps.config.keys import KEYS
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.storage.definition import as_yaml


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--help", "-h", action="store_true", help="show this, the groups and the config"
    )
    parser.add_argument(
        "--cfg", "-c", choices=["job", "hydra", "all"], help="show the config instead of running"
    )
    parser.add_argument("--package", "-p", help="with --cfg, show only this section")
    parser.add_argument(
        "--resolve", action="store_true", help="with --cfg; the job's config is resolved anyway"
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
    if isinstance(sys.stdout, io.TextIOWrapper):  # YAML is UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    library = HydraLoader(sources_of(args))
    if args.help:
        print(args.parser.format_help())
        print("Config groups, chosen with GROUP=OPTION:")
        for group in library.groups():
            print(f"  {group}: {', '.join(library.options(group))}")
        print("\nConfig, changed with KEY=VALUE:")
    if args.info in ("all", "searchpath"):
        print("# Folders, in the order in which they are searched:")
        print("".join(f"#   {folder}\n" for folder in library.folders), end="")
    if args.info in ("all", "defaults", "defaults-tree"):
        _show_files(args, library)
    if args.info in (None, "all", "config"):
        print("\n---\n".join(_config(args, definition) for definition in definitions))


def _show_files(args: argparse.Namespace, library: HydraLoader) -> None:
    overrides = [parse(word, args.multirun, library) for word in args.overrides]
    plain = {o.key_or_group: o for o in overrides if not o.is_sweep_override()}
    print("# Files, each outranking those before it:")
    for used in Composer(library).used(list(plain.values())):
        if used.users_path or not used.name.startswith("hydra"):
            place = used.users_path or f"{used.name} (shipped)"
            print(f"#   {place}, into {used.package or '_global_'}")


def _config(args: argparse.Namespace, definition: SweepConfig) -> str:
    config = OmegaConf.create("{}" if args.cfg == "hydra" else as_yaml(definition))
    if args.cfg in ("hydra", "all"):
        config.hydra = _hydra_config(definition)
    shown = OmegaConf.select(config, args.package, default=...) if args.package else config
    if shown is ...:
        raise BadInput(f"The config has no section {args.package}.")
    return OmegaConf.to_yaml(shown).rstrip() if OmegaConf.is_config(shown) else str(shown)


def _hydra_config(definition: SweepConfig) -> dict[str, Any]:
    """Those of Hydra's keys that have an effect, with the values that are in force."""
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


_SCRIPTS = {
    "install=bash": "complete -o nospace -o default -C 'sweeps -sc query=bash' sweeps",
    "uninstall=bash": "complete -r sweeps",
}


def complete(request: str, commands: Collection[str]) -> int:
    if request == "query=bash":
        print(*_candidates(commands), sep="\n")
    elif request in _SCRIPTS:
        print(_SCRIPTS[request])
    else:
        print(f"Error: --shell-completion takes {' or '.join(_SCRIPTS)}.", file=sys.stderr)
        return 2
    return 0


def _candidates(commands: Collection[str]) -> list[str]:
    line = os.environ.get("COMP_LINE", "")
    *words, last = line[: int(os.environ.get("COMP_POINT", len(line)))].split(" ")
    if len(words) < 2:
        return [f"{command} " for command in commands if command.startswith(last)]
    try:
        return _overrides(words[2:], last)
    except (BadInput, argparse.ArgumentError):  # The line is not finished yet.
        return []


def _overrides(words: list[str], last: str) -> list[str]:
    parser = argparse.ArgumentParser(exit_on_error=False, add_help=False)
    add_overrides(parser)
    args = parser.parse_known_intermixed_args(words)[0]
    library = HydraLoader(ConfigSources(args.config_dir, args.config_path, args.config_name))
    key, equals, value = last.partition("=")
    name = key.lstrip("+~")
    if not equals:
        signs = key.removesuffix(name)
        return [f"{signs}{each}=" for each in (*library.groups(), *KEYS) if each.startswith(name)]
    # To bash, a word begins after the =.
    options = library.options(name) if library.is_group(name) else []
    return [f"{option} " for option in options if option.startswith(value)]
