"""This module writes config values as text that Hydra can read back.

It formats single values in Hydra's override grammar. It also writes one trial's config as a command
or as a sweep file, so that the setting can be trained again.
"""

import re
import shlex
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString

from sweeps.config.keys import DEFAULTS, concealed, is_unused, marked, nested
from sweeps.config.schema import Config, Role

_NOT_TEXT = ("true", "false", "null", "inf", "nan")


def quoted(text: str) -> str:
    """Return the text in double quotes, escaped for Hydra's override grammar."""
    return QuotedString(text, Quote.double).with_quotes()


def is_id_like_a_number(word: str) -> bool:
    """Return whether a word looks like a SUMO id such as 12_34, which Hydra and YAML read as 1234.

    Digits that are grouped in thousands, such as 18_000, count as a number and not as an id.
    """
    has_groups = re.fullmatch(r"-?\d+(_\d+)+", word)
    return bool(has_groups) and not re.fullmatch(r"-?[1-9]\d{0,2}(_\d{3})+", word)


def as_written(value: Any) -> str:
    """Return a value as it is written after the `=` of a Hydra override."""
    if isinstance(value, list):
        return f"[{','.join(map(as_written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_written(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, str):
        plain = value.isidentifier() and value.isascii() and value.lower() not in _NOT_TEXT
        return value if plain else quoted(value)
    return "null" if value is None else str(value)


def settings(config: Config, only_changed: bool) -> dict[str, Any]:
    """Return the values of the keys that determine how one trial trains, with secrets concealed.

    With `only_changed`, the keys that have their default value are left out.
    """
    values = marked(config, Role.TRAFFIC, Role.RULES, Role.LEARNING, Role.REPLICATE)
    values = {key: value for key, value in values.items() if not is_unused(key, config)}
    values, _ = concealed(values)  # Old policies may hold secrets: see storage/old_formats.py.
    return {k: value for k, value in values.items() if not only_changed or value != DEFAULTS[k]}


def as_command(config: Config) -> str:
    """Return the `sweeps run` command that trains one trial with this config."""
    return f"sweeps run {as_overrides(settings(config, True))}".rstrip()


def as_overrides(values: dict[str, Any]) -> str:
    """Return the values as `key=value` overrides on one line, quoted for the shell."""
    return shlex.join(f"{key}={as_written(value)}" for key, value in values.items())


def as_sweep_file(config: Config) -> str:
    """Return the YAML of a sweep file that trains one trial with this config.

    Default values are written out too, so that the file means the same in any release.
    """
    sections = nested(settings(config, False))
    return "# @package _global_\n" + yaml.safe_dump(sections, sort_keys=False, allow_unicode=True)
