"""Values as Hydra's override grammar takes them.

One setting, written so that it can be trained again.
"""

import re
import shlex
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString

from sweeps.config.keys import DEFAULTS, concealed, marked, nested
from sweeps.config.schema import Config, Role

_NOT_TEXT = ("true", "false", "null", "inf", "nan")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def is_id_like_a_number(word: str) -> bool:
    """Hydra and YAML read SUMO's id 12_34 as 1234. Grouped in thousands, it is a number."""
    has_groups = re.fullmatch(r"-?\d+(_\d+)+", word)
    return bool(has_groups) and not re.fullmatch(r"-?[1-9]\d{0,2}(_\d{3})+", word)


def as_written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(as_written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_written(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, str):
        plain = value.isidentifier() and value.isascii() and value.lower() not in _NOT_TEXT
        return value if plain else quoted(value)
    return "null" if value is None else str(value)


def settings(config: Config, only_changed: bool) -> dict[str, Any]:
    """The keys that shape one trial."""
    values = marked(config, Role.TRAFFIC, Role.RULES, Role.LEARNING, Role.REPLICATE)
    values, _ = concealed(values)  # A policy of format 1 or 2 may bring secrets.
    return {k: value for k, value in values.items() if not only_changed or value != DEFAULTS[k]}


def as_command(config: Config) -> str:
    return f"sweeps run {as_overrides(settings(config, True))}".rstrip()


def as_overrides(values: dict[str, Any]) -> str:
    return shlex.join(f"{key}={as_written(value)}" for key, value in values.items())


def as_sweep_file(config: Config) -> str:
    """Defaults are spelled out, so the file means the same in any release."""
    sections = nested(settings(config, False))
    return "# @package _global_\n" + yaml.safe_dump(sections, sort_keys=False, allow_unicode=True)
