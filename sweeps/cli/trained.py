"""Finding the policy that a command is about, with the config that it runs under."""

import argparse
from pathlib import Path
from typing import NamedTuple

from sweeps.cli.arguments import read_target
from sweeps.config.command_line import define
from sweeps.config.keys import get, with_values
from sweeps.config.schema import Config
from sweeps.errors import BadInput
from sweeps.store.identity import stored_definition
from sweeps.store.policy_folder import SavedPolicy, read_policy
from sweeps.store.run_folder import RunFolder, find_sweep
from sweeps.training.policy import Policy

_FIXED_BY_WEIGHTS = ("model.", "scenario.observation")


class Trained(NamedTuple):
    folder: Path
    saved: SavedPolicy
    config: Config

    @property
    def policy(self) -> Policy:
        return Policy(self.saved.weights, self.config.model)


def read_trained(args: argparse.Namespace) -> Trained:
    """From a sweep's name or folder, or a `policy/` folder, and any `scenario.` overrides."""
    overrides = [word for word in args.target if word.startswith("scenario.")]
    args.target = [word for word in args.target if word not in overrides]
    name, output_dir, _ = read_target(args)
    is_policy = name and Path(name, "policy.safetensors").is_file()
    folder = Path(name or "").absolute() if is_policy else find_sweep(name, output_dir).path
    run = RunFolder(folder.parent if is_policy else folder)
    saved = read_policy(folder)
    given = define(overrides)[0].config
    base = Config()
    # Given another network, the sweep's own period and list of lights would not fit it.
    if run.definition.exists() and "scenario.sumocfg" not in _keys(overrides):
        base = stored_definition(run).trial_config(saved.origin["params"])
    base = with_values(base, {key: get(given, key) for key in _keys(overrides)})
    return Trained(
        run.path if run.definition.exists() else folder, saved, with_policy(base, saved, overrides)
    )


def with_policy(config: Config, saved: SavedPolicy, overrides: list[str]) -> Config:
    """A policy brings the settings that it was trained with. Overrides have the last word."""
    typed = _keys(overrides)
    for key in typed & saved.settings.keys():
        if key.startswith(_FIXED_BY_WEIGHTS) and get(config, key) != saved.settings[key]:
            raise BadInput(
                f"This policy was trained with {key}={saved.settings[key]}. Leave {key} out."
            )
    return with_values(config, {k: v for k, v in saved.settings.items() if k not in typed})


def _keys(overrides: list[str]) -> set[str]:
    return {override.partition("=")[0].lstrip("+") for override in overrides}
