"""Completion in bash, with Hydra's flag: eval "$(sweeps --shell-completion install=bash)"."""

import argparse
import os
import sys
from collections.abc import Collection

from sweeps.cli.arguments import add_overrides
from sweeps.config.hydra.loader import Library
from sweeps.config.keys import KEYS
from sweeps.config.sources import Sources
from sweeps.errors import BadInput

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
    library = Library(Sources(args.config_dir, args.config_path, args.config_name))
    key, equals, value = last.partition("=")
    name = key.lstrip("+~")
    if not equals:
        signs = key.removesuffix(name)
        return [f"{signs}{each}=" for each in (*library.groups(), *KEYS) if each.startswith(name)]
    # To bash, a word begins after the =.
    options = library.options(name) if library.is_group(name) else []
    return [f"{option} " for option in options if option.startswith(value)]
