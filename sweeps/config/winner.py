"""One setting, written so that it can be trained again."""

import shlex
from typing import Any

import yaml

from sweeps.config.composer import quoted
from sweeps.config.definition import changes_trials
from sweeps.config.keys import DEFAULTS, as_flat, nested
from sweeps.config.schema import Config

_NOT_TEXT = ("true", "false", "null", "inf", "nan")


def settings(config: Config, only_changed: bool) -> dict[str, Any]:
    """The keys that shape one trial."""
    return {
        key: value
        for key, value in as_flat(config).items()
        if changes_trials(key)
        and not key.startswith("search.")
        and not (only_changed and value == DEFAULTS[key])
    }


def as_command(config: Config) -> str:
    overrides = (f"{key}={_written(value)}" for key, value in settings(config, True).items())
    return shlex.join(["sweeps", "run", *overrides])


def as_sweep_file(config: Config) -> str:
    """Defaults are spelled out, so the file means the same in any release."""
    sections = nested(settings(config, False))
    return "# @package _global_\n" + yaml.safe_dump(sections, sort_keys=False, allow_unicode=True)


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_written(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, str):
        plain = value.isidentifier() and value.isascii() and value.lower() not in _NOT_TEXT
        return value if plain else quoted(value)
    return "null" if value is None else str(value)
