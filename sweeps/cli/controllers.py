"""Finding the controllers that `sweeps evaluate` is asked for, and the conditions to score.

Finding the policy that a command is about, with the config that it runs under.
"""

import argparse
import contextlib
import dataclasses
import os
import shlex
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sweeps.cli.arguments import read_target, sources_of
from sweeps.config.formatting import as_overrides
from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import KEYS, as_flat, flatten, get, is_user_key, marked, with_values
from sweeps.config.schema import UNNAMED, BaselineName, Config, Role, Trait
from sweeps.config.search_space import Choice, Params, grid
from sweeps.config.secrets import Secrets
from sweeps.errors import BadInput
from sweeps.models.inference import Policy
from sweeps.problems import EXISTING, PROGRAMS, Problem, load_problem
from sweeps.problems.base import HasSignalPrograms, HasTunableBaselines
from sweeps.problems.user_code.discovery import defines
from sweeps.storage import policy
from sweeps.storage.definition import stored_definition
from sweeps.storage.policy import SavedPolicy, policy_of, read_policy, uncarried_rules
from sweeps.storage.records import FINALS, SEARCH
from sweeps.storage.run_folder import RunFolder, find_sweep
from sweeps.storage.scores import BaselineFile
from sweeps.training.evaluator import Episode
from traffic_env.errors import did_you_mean

_CHANGES = ("scenario.", "model.module=", "model.args.")
_BASELINES = ("existing", "random", *typing.get_args(BaselineName))


class TrainedSweep(NamedTuple):
    folder: Path
    saved: SavedPolicy
    config: Config
    secrets: Secrets


def read_trained(args: argparse.Namespace) -> TrainedSweep:
    """From a sweep's name or folder, a `policy/` folder, or the overrides that ran the sweep.

    Beside a name or a folder, overrides of the scenario and of the user's model apply on top.
    """
    changes = [word for word in args.target if word.startswith(_CHANGES)]
    rest = [word for word in args.target if word not in changes]
    is_whole_command = any(_key(word) not in ("", "name", "output_dir") for word in rest)
    if not is_whole_command:
        args.target = rest
    name, output_dir, _ = read_target(args)
    is_policy = name and Path(name, policy.FILE).is_file()
    folder = Path(name or "").absolute() if is_policy else find_sweep(name, output_dir).path
    run = RunFolder(folder.parent if is_policy else folder)
    saved = read_policy(folder)
    base = saved.config
    if is_whole_command:
        typed, changes = [word for word in args.target if _key(word)], []
        definition = compose_sweeps(typed, args.multirun, sources_of(args))[0]
    else:
        definition = compose_sweeps([f"scenario.kind={base.scenario.kind}", *changes])[0]
    # Given another network, the sweep's period and list of lights would not fit it.
    if run.definition.exists() and not {"scenario.sumocfg", "scenario.town"} & _keys(changes):
        base = stored_definition(run).trial_config(saved.origin.params)
    values = {key: get(definition.config, key) for key in (*_keys(changes), "model.module")}
    config = with_policy(with_values(base, values), saved, changes)
    return TrainedSweep(
        run.path if run.definition.exists() else folder, saved, config, definition.secrets
    )


def read_controller(folder: Path) -> SavedPolicy:
    """From a `policy/` folder, a sweep's folder, or the folder of one of its trials or finals."""
    folder = folder.resolve()
    if folder.parent.name in (SEARCH, FINALS) and folder.name.isdecimal():
        return _read_training(RunFolder(folder.parents[1]), folder.parent.name, int(folder.name))
    saved = read_policy(folder)
    run = RunFolder(folder.parent if (folder / policy.FILE).exists() else folder)
    if saved.origin.network is None:  # Format 1 keeps the rules in the run folder.
        with contextlib.suppress(BadInput):
            rules = uncarried_rules(stored_definition(run).trial_config(saved.origin.params))
            return saved._replace(origin=dataclasses.replace(saved.origin, rules=rules))
    return saved


def trained_scenario(controllers: Sequence[str]) -> Params | None:
    """Return the scenario's keys of the first controller that comes from a sweep, if any does."""
    for name in controllers:
        path = Path(os.path.expanduser(name)).resolve()
        runs = (RunFolder(folder) for folder in (path, *path.parents[:2]))
        run = next((each for each in runs if each.definition.is_file()), None)
        if path.is_dir() and name not in _BASELINES:
            saved = read_controller(path)
            config = saved.config
            if run:
                config = stored_definition(run).trial_config(saved.origin.params)
            elif config.scenario.kind == "gym":
                config = with_values(config, {"scenario.env": saved.origin.network})
            else:
                continue  # A policy by itself knows its network only by a digest.
        elif run and path.is_file():
            rules = BaselineFile.load(path).rules if path.suffix == ".json" else {}
            config = with_values(stored_definition(run).baseline_config, rules)
        else:
            continue
        return {key: value for key, value in as_flat(config).items() if key.startswith("scenario.")}
    return None


def require_trusted(env: str | None, stored: Params) -> None:
    """Refuse to call an environment that only a stored file names, unless it is the user's own."""
    if env and env == stored.get("scenario.env") and ":" in env and not defines(Path(), env):
        raise BadInput(
            f"This policy was trained on {env}, which no file in this folder defines. Run this "
            f"from the folder with that code. Or, if it is installed and you trust it, add "
            f"scenario=gym {shlex.quote(f'scenario.env={env}')}"
        )


def _read_training(run: RunFolder, stage: str, number: int) -> SavedPolicy:
    from sweeps.search.trial_store import (
        open_verified_storage,
        read_records,  # Slow to import.
    )

    definition, storage = stored_definition(run), open_verified_storage(run)
    files = run.trial(stage, number)
    if storage is None or (best := files.load_best()) is None:
        raise BadInput(
            f"{files.best_path} is missing or damaged. A training writes it at its first "
            "evaluation: pass one that got so far, or the sweep's policy/ folder."
        )
    record = next(record for record in read_records(storage, stage) if record.number == number)
    scenario, network = "a network that its folder no longer names", None
    with contextlib.suppress(BadInput):
        origin = read_policy(run.policy).origin
        scenario, network = origin.scenario, origin.network
    config = definition.trial_config(record.params, record.seed)
    return policy_of(record, best, config, sweep=run.path.name, scenario=scenario, network=network)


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
    for key, value in marked(trained, Trait.FIXED).items():
        if key in typed and get(config, key) != value:
            raise BadInput(f"This policy was trained with {key}={value}. Leave {key} out.")
    chosen = as_flat(config)
    last_word = {key: get(config, key) for key in typed if key in chosen or is_user_key(key)}
    last_word["model.module"] = trained.model.module and config.model.module
    return with_values(config, saved.settings | last_word)


def load_with_policy(
    config: Config, saved: SavedPolicy, secrets: Secrets
) -> tuple[Problem, Policy]:
    problem = load_problem(config.scenario, [config], secrets=secrets)
    with problem.user_files.entered():
        return problem, Policy(saved.weights, config.model, problem.user_files.find)


def unlike_training(saved: SavedPolicy, problem: Problem, config: Config) -> list[str]:
    """Says so if a policy is about to run on another network, or under other rules."""
    origin = saved.origin
    if origin.network is None:
        is_elsewhere = origin.scenario != problem.name
    else:
        is_elsewhere = origin.network != problem.network_digest()
    if is_elsewhere:
        here = problem.name if problem.name != origin.scenario else "another network of that name"
        warning = f"This policy was trained on {origin.scenario}, and is now run on {here}."
        if marked(config, Trait.PATH).get("scenario.sumocfg", "") is None:
            warning += " For its own network, add scenario.sumocfg=PATH."
        return [warning]
    changed = {
        k: value for k, value in origin.rules.items() if k in KEYS and get(config, k) != value
    }
    if changed:
        return [
            f"This policy was trained under other rules. For those, add {as_overrides(changed)}"
        ]
    return []


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+") if "=" in word and not Path(word).is_dir() else ""


def _keys(overrides: list[str]) -> set[str]:
    return {override.partition("=")[0].lstrip("+") for override in overrides}


class LoadedController(NamedTuple):
    problem: Problem
    episode: Episode
    """All but its seed."""
    warnings: list[str]


class EvaluationSetup(NamedTuple):
    """Holds what one condition of `sweeps evaluate` is run with."""

    values: Params
    """The keys in which it differs from the other conditions."""
    config: Config
    secrets: Secrets


def split_names(written: Sequence[str]) -> list[str]:
    """Commas part controllers, unless they are in the name of a file or folder."""
    parts = ([each] if os.path.exists(each) else each.split(",") for each in written)
    return list(dict.fromkeys(name.strip() for names in parts for name in names))


def conditions_of(
    overrides: list[str], multirun: bool, sources: ConfigSources
) -> list[EvaluationSetup]:
    """Return each condition that the overrides ask for."""
    configs, secrets = [], []
    for definition in compose_sweeps(overrides, multirun, sources):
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
        kept = {k: v for k, v in definition.defaults.items() if is_user_key(k)}
        for point in grid(listed):
            configs.append(definition.trial_config(kept | point))
            secrets.append(definition.secrets)
    values = [flatten(vars(config.scenario), "scenario.", whole=()) for config in configs]
    differing = [
        key for key in values[0] if any(each.get(key) != values[0][key] for each in values)
    ]
    return [
        EvaluationSetup({key: each.get(key) for key in differing}, config, own)
        for each, config, own in zip(values, configs, secrets, strict=True)
    ]


def load_controller(name: str, setup: EvaluationSetup, overrides: list[str]) -> LoadedController:
    """A policy brings its settings, and overrides have the last word."""
    path, (_, config, secrets) = Path(os.path.expanduser(name)), setup
    if not path.is_dir() or name.isidentifier():
        problem = load_problem(config.scenario, secrets=secrets)
        if name in problem.controllers:
            warnings = (
                problem.baseline_warnings(name) if isinstance(problem, HasSignalPrograms) else []
            )
            return LoadedController(problem, Episode(name, 0, config), warnings)
        if path.is_file():
            return _from_file(path, problem, config)
        if not path.is_dir() and path.name != "policy":  # Reading that one tells why it is missing.
            raise BadInput(
                f"There is no controller '{name}'.{did_you_mean(name, problem.controllers)} Use "
                f"{', '.join(problem.controllers)}, the folder of a policy, a trial or a final, "
                "or a baseline's file."
            )
    saved = read_controller(path)
    config = with_policy(config, saved, overrides)
    problem, _ = load_with_policy(config, saved, secrets)
    episode = Episode(name, 0, config, saved.weights)
    return LoadedController(problem, episode, unlike_training(saved, problem, config))


def unequal_rules_warnings(controllers: Sequence[LoadedController]) -> list[str]:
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


def _from_file(path: Path, problem: Problem, config: Config) -> LoadedController:
    if path.suffix != ".json":
        if not isinstance(problem, HasSignalPrograms):
            raise BadInput(
                f"{path} is no controller for this scenario, which has no signals to set."
            )
        return LoadedController(problem.with_programs(path), Episode(PROGRAMS, 0, config), [])
    rival = BaselineFile.load(path)
    baseline_space = (
        problem.baseline_spaces.get(rival.controller)
        if isinstance(problem, HasTunableBaselines)
        else None
    )
    if baseline_space is None or not baseline_space.admits(rival.tuned):
        raise BadInput(
            f"{path} holds no settings that {rival.controller} can run with in this scenario. "
            "Pass the file as the sweep wrote it, with the sweep's scenario."
        )
    own = marked(config, Role.RULES)
    changed = {key: value for key, value in rival.rules.items() if own.get(key, value) != value}
    warning = f"{path} was tuned under other rules. For those, add {as_overrides(changed)}"
    episode = Episode(rival.controller, 0, config, tuned=rival.tuned)
    return LoadedController(problem, episode, [warning] if changed else [])
