"""Finding the policy that a command is about, with the config that it runs under."""

import argparse
import dataclasses
from pathlib import Path
from typing import NamedTuple

from sweeps.cli.arguments import read_target
from sweeps.config.command_line import define
from sweeps.config.keys import KEYS, get, is_users, with_values
from sweeps.config.schema import UNNAMED, Config
from sweeps.errors import BadInput
from sweeps.problems import Problem, load_problem
from sweeps.store.identity import stored_definition
from sweeps.store.policy_folder import SavedPolicy, read_policy
from sweeps.store.run_folder import RunFolder, find_sweep
from sweeps.training.policy import Policy

_FIXED_BY_WEIGHTS = ("model.hidden", "model.activation", "scenario.observation")


class Trained(NamedTuple):
    folder: Path
    saved: SavedPolicy
    config: Config


def read_trained(args: argparse.Namespace) -> Trained:
    """From a sweep's name or folder, a `policy/` folder, or the overrides that ran the sweep.

    Any `scenario.` overrides and `model.module` apply on top.
    """
    overrides = [word for word in args.target if word.startswith(("scenario.", "model.module="))]
    rest = [word for word in args.target if word not in overrides]
    if by_overrides := any(_key(word) not in ("", "name", "output_dir") for word in rest):
        typed = [word for word in args.target if _key(word)]
        given = define(typed, args.multirun, args.config_dir)[0].config
    else:
        args.target = rest
    name, output_dir, _ = read_target(args)
    is_policy = name and Path(name, "policy.safetensors").is_file()
    folder = Path(name or "").absolute() if is_policy else find_sweep(name, output_dir).path
    run = RunFolder(folder.parent if is_policy else folder)
    saved = read_policy(folder)
    base = saved.config
    if not by_overrides:
        given = define([f"scenario.kind={base.scenario.kind}", *overrides])[0].config
    # Given another network, the sweep's own period and list of lights would not fit it.
    if run.definition.exists() and (by_overrides or "scenario.sumocfg" not in _keys(overrides)):
        base = stored_definition(run).trial_config(saved.origin["params"])
    overrides *= not by_overrides
    values = {key: get(given, key) for key in (*_keys(overrides), "model.module")}
    config = with_policy(with_values(base, values), saved, overrides)
    return Trained(run.path if run.definition.exists() else folder, saved, config)


def with_policy(config: Config, saved: SavedPolicy, overrides: list[str]) -> Config:
    """A policy brings the settings that it was trained with. Overrides have the last word."""
    typed, trained = _keys(overrides), saved.config
    if config.scenario.kind != trained.scenario.kind:
        if config.scenario != Config().scenario or "scenario" in typed:
            raise BadInput(
                f"This policy is for {trained.scenario.kind} scenarios, and cannot run in a "
                f"{config.scenario.kind} one."
            )
        config = dataclasses.replace(config, scenario=trained.scenario)
    # A policy may come from anyone, so the code that runs is only ever what the user names.
    if trained.model.module and config.model.module in (None, UNNAMED):
        raise BadInput(
            "This policy needs its model's code. If you trust that code, add "
            f"model.module={trained.model.module}"
        )
    for key in typed & saved.settings.keys():
        if key in _FIXED_BY_WEIGHTS and get(config, key) != saved.settings[key]:
            raise BadInput(
                f"This policy was trained with {key}={saved.settings[key]}. Leave {key} out."
            )
    own = {key: get(config, key) for key in typed if key in KEYS or is_users(key)}
    own["model.module"] = trained.model.module and config.model.module
    return with_values(with_values(config, saved.settings), own)


def load_with_policy(config: Config, saved: SavedPolicy) -> tuple[Problem, Policy]:
    problem = load_problem(config.scenario, [config])
    with problem.own.entered():
        return problem, Policy(saved.weights, config.model, problem.own.find)


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+") if "=" in word and not Path(word).is_dir() else ""


def _keys(overrides: list[str]) -> set[str]:
    return {override.partition("=")[0].lstrip("+") for override in overrides}
