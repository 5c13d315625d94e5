"""One setting, written so that it can be trained again."""

import shlex
from typing import Any

import yaml

from sweeps.config.formatting import as_written
from sweeps.config.keys import DEFAULTS, concealed, marked, nested
from sweeps.config.roles import Role
from sweeps.config.schema import Config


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
