"""Finding the controllers that `sweeps evaluate` is asked for, and the conditions to score."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sweeps.cli.trained import (
    load_with_policy,
    read_controller,
    require_trusted,
    unlike_training,
    with_policy,
)
from sweeps.config.command_line import define
from sweeps.config.keys import flatten, is_users, marked
from sweeps.config.roles import Role
from sweeps.config.schema import Config
from sweeps.config.search_space import Choice, Params, grid
from sweeps.config.secrets import Secrets
from sweeps.config.sources import Sources
from sweeps.config.winner import as_overrides
from sweeps.errors import BadInput
from sweeps.problems import EXISTING, PROGRAMS, Problem, load_problem
from sweeps.store.rival_files import RivalFile
from sweeps.training.messages import Episode
from traffic_env.errors import nearest


class Controller(NamedTuple):
    problem: Problem
    episode: Episode
    """All but its seed."""
    warnings: list[str]


class Setup(NamedTuple):
    """Holds what one condition of `sweeps evaluate` is run with."""

    values: Params
    """The keys in which it differs from the other conditions."""
    config: Config
    secrets: Secrets


def split_names(written: Sequence[str]) -> list[str]:
    """Commas part controllers, unless they are in the name of a file or folder."""
    parts = ([each] if os.path.exists(each) else each.split(",") for each in written)
    return list(dict.fromkeys(name.strip() for names in parts for name in names))


def conditions_of(overrides: list[str], multirun: bool, sources: Sources) -> list[Setup]:
    """Return each condition that the overrides ask for."""
    configs, secrets = [], []
    for definition in define(overrides, multirun, sources):
        if "scenario.env" not in definition.given.keys and sources.scenario:
            require_trusted(definition.config.scenario.code, sources.scenario)
        listed = {
            k: d for k, d in definition.space.items() if multirun and k in definition.given.keys
        }
        for key, dimension in listed.items():
            if not key.startswith("scenario.") or not isinstance(dimension, Choice):
                raise BadInput(
                    f"{key} cannot be swept here. List the values of keys of the scenario, as in "
                    "scenario.scale=1,1.5, and give seeds with --seeds."
                )
        kept = {k: v for k, v in definition.defaults.items() if is_users(k)}
        for point in grid(listed):
            configs.append(definition.trial_config(kept | point))
            secrets.append(definition.secrets)
    values = [flatten(vars(config.scenario), "scenario.", whole=()) for config in configs]
    differing = [
        key for key in values[0] if any(each.get(key) != values[0][key] for each in values)
    ]
    return [
        Setup({key: each.get(key) for key in differing}, config, own)
        for each, config, own in zip(values, configs, secrets, strict=True)
    ]


def load_controller(name: str, setup: Setup, overrides: list[str]) -> Controller:
    """A policy brings its settings, and overrides have the last word."""
    path, (_, config, secrets) = Path(os.path.expanduser(name)), setup
    if not path.is_dir() or name.isidentifier():
        problem = load_problem(config.scenario, secrets=secrets)
        if name in problem.controllers:
            return Controller(problem, Episode(name, 0, config), problem.warnings_of(name))
        if path.is_file():
            return _from_file(path, problem, config)
        if not path.is_dir() and path.name != "policy":  # Reading that one tells why it is missing.
            raise BadInput(
                f"There is no controller '{name}'.{nearest(name, problem.controllers)} Use "
                f"{', '.join(problem.controllers)}, the folder of a policy, a trial or a final, "
                "or a baseline's file."
            )
    saved = read_controller(path)
    config = with_policy(config, saved, overrides)
    problem, _ = load_with_policy(config, saved, secrets)
    episode = Episode(name, 0, config, saved.weights)
    return Controller(problem, episode, unlike_training(saved, problem, config))


def on_unequal_rules(controllers: Sequence[Controller]) -> list[str]:
    """A policy's own rules may differ from those of the baselines beside it."""
    bound = [each.episode for each in controllers if each.episode.name not in (EXISTING, PROGRAMS)]
    rules = [marked(episode.config, Role.RULES) for episode in bound]
    unequal = {key: None for each in rules for key in each if each[key] != rules[0].get(key)}
    if unequal:
        return [
            f"These controllers run with different {', '.join(unequal)}, since a policy brings its "
            "own. For one value for all, give it as an override."
        ]
    return []


def _from_file(path: Path, problem: Problem, config: Config) -> Controller:
    if path.suffix != ".json":
        return Controller(problem.with_programs(path), Episode(PROGRAMS, 0, config), [])
    rival = RivalFile.load(path)
    knobs = problem.knobs.get(rival.controller)
    if knobs is None or not knobs.admits(rival.tuned):
        raise BadInput(
            f"{path} holds no settings that {rival.controller} can run with in this scenario. "
            "Pass the file as the sweep wrote it, with the sweep's scenario."
        )
    own = marked(config, Role.RULES)
    changed = {key: value for key, value in rival.rules.items() if own.get(key, value) != value}
    warning = f"{path} was tuned under other rules. For those, add {as_overrides(changed)}"
    episode = Episode(rival.controller, 0, config, tuned=rival.tuned)
    return Controller(problem, episode, [warning] if changed else [])
