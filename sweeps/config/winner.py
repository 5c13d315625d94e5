"""One setting, written so that it can be trained again."""

import shlex
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString

from sweeps.config.definition import changes_trials
from sweeps.config.keys import as_flat
from sweeps.config.schema import Config


def settings(config: Config, only_changed: bool) -> dict[str, Any]:
    """The keys that shape one trial."""
    defaults = as_flat(Config())
    return {
        key: value
        for key, value in as_flat(config).items()
        if changes_trials(key)
        and not key.startswith("search.")
        and not (only_changed and value == defaults[key])
    }


def as_command(config: Config) -> str:
    overrides = (f"{key}={_written(value)}" for key, value in settings(config, True).items())
    return shlex.join(["sweeps", "run", *overrides])


def as_sweep_file(config: Config) -> str:
    """Defaults are spelled out, so the file means the same in any release."""
    nested: dict[str, Any] = {}
    for key, value in settings(config, False).items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return "# @package _global_\n" + yaml.safe_dump(nested, sort_keys=False, allow_unicode=True)


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    if isinstance(value, str):
        return (
            value
            if value.isidentifier() and value.isascii()
            else QuotedString(value, Quote.double).with_quotes()
        )
    return "null" if value is None else str(value)
