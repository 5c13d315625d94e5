"""This module holds every use of Hydra's private names.

Hydra's public `compose` needs the process's one global Hydra instance, which a caller's own Hydra
program may be using. So we call the config loader beneath it.
"""

from collections.abc import Iterable
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.grammar import grammar_functions
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override


def create_loader(search_path: Iterable[tuple[str, str]]) -> ConfigLoaderImpl:
    """Return a Hydra loader that searches these pairs of a provider and a path, in order."""
    paths = ConfigSearchPathImpl()
    for provider, path in search_path:
        paths.append(provider, path)
    return ConfigLoaderImpl(paths)


def plain_value(value: Any) -> Any:
    """Return a value that Hydra has parsed as plain data, with its quoted strings as text."""
    return Override._convert_value(value)


def override_parser(loader: ConfigLoader | None = None) -> OverridesParser:
    """Return Hydra's override parser, changed to accept null in `choice()` as `a=null,1` does."""
    parser = OverridesParser.create(loader)
    del parser.functions.definitions["choice"]
    parser.functions.register("choice", _choice)
    return parser


def _choice(*args: Any) -> ChoiceSweep:
    """Call Hydra's `choice`, without the type annotation by which its parser refuses null."""
    return grammar_functions.choice(*args)
