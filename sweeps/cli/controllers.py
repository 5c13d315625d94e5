"""This module loads the policies and baselines that a subcommand is asked for.

`sweeps replay` and `sweeps export` get one policy, with the config that it runs under, from
`read_target_policy`. `load_controller` loads any controller in a scenario from `scenarios.py`.
"""

import argparse
import dataclasses
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sweeps.cli.arguments import config_sources, read_target
from sweeps.cli.saved_policies import is_training_folder, policy_folder, read_saved_policy
from sweeps.cli.scenarios import BUILT_IN_BASELINES, EvaluationSetup, require_local_rllib_config
from sweeps.config.formatting import as_overrides
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import KEYS, as_flat, get, is_user_key, marked, with_values
from sweeps.config.schema import (
    OBSERVATION,
    PLUGIN_KEYS,
    UNNAMED,
    Config,
    Role,
    Trait,
    check_target,
)
from sweeps.config.secrets import Secrets
from sweeps.errors import BadInput
from sweeps.problems import EXISTING, PROGRAMS, Problem
from sweeps.problems.base import HasSignalPrograms, HasTunableBaselines
from sweeps.problems.plugin_checks import try_custom_baselines
from sweeps.storage import policy
from sweeps.storage.definition import stored_definition
from sweeps.storage.policy import SavedPolicy, read_policy
from sweeps.storage.run_folder import RunFolder, find_sweep
from sweeps.storage.scores import BaselineFile
from sweeps.trainers import problem_for, trainer_for
from sweeps.training.evaluator import Episode
from traffic_env.errors import did_you_mean
from traffic_env.signals.plugins import is_plugin

OVERRIDABLE_PREFIXES = (
    "scenario.",
    "model.module=",
    "model.args.",
    "rllib.config=",
    "baselines.custom.",
)
"""These are the prefixes of the overrides that may be applied on top of a stored config."""
_PRIORITY = "scenario.priority"


class TargetPolicy(NamedTuple):
    """A TargetPolicy holds the policy that a subcommand is about, and the config to run it with."""

    folder: Path
    """The run folder, or the folder of a trial, a final or a policy outside a run folder."""
    saved: SavedPolicy
    config: Config
    secrets: Secrets


class LoadedController(NamedTuple):
    """A LoadedController holds a policy or baseline that is ready to run.

    It consists of the loaded scenario, the episode to run on each seed, and warnings for the user.
    """

    problem: Problem
    episode: Episode
    """The episode to run, in which only the seed is still to be set."""
    warnings: list[str]


def read_target_policy(args: argparse.Namespace, simulates: bool = True) -> TargetPolicy:
    """Read the policy that the parsed arguments refer to, and build the config to run it with.

    The arguments are a sweep's name or folder, the folder of a policy, a trial or a final, or the
    overrides that ran the sweep. With a name or a folder, overrides of the scenario and of the
    user's model are applied on top of the stored config, and are removed from `args.target`.

    If the caller `simulates` the policy, only plug-ins that the user names stay in the config.
    """
    changes, whole_command = take_overrides(args)
    name, output_dir, _ = read_target(args)
    name = name and str(policy_folder(Path(name)))
    is_policy = name and Path(name, policy.FILE).is_file()
    if is_training := bool(name) and is_training_folder(Path(name or "").resolve()):
        folder = Path(name or "").resolve()
        run, saved = RunFolder(folder.parents[1]), read_saved_policy(folder)
    else:
        folder = Path(name or "").absolute() if is_policy else find_sweep(name, output_dir).path
        run, saved = RunFolder(folder.parent if is_policy else folder), read_policy(folder)
    base = saved.config
    if whole_command:
        definition = compose_sweeps(whole_command, args.multirun, config_sources(args))[0]
    else:
        definition = compose_sweeps([f"scenario.kind={base.scenario.kind}", *changes])[0]
    changed_keys = _override_keys(changes)
    # The sweep's config is not used for another network, which its period and lights would not fit.
    if run.definition.exists() and not {"scenario.sumocfg", "scenario.town"} & changed_keys:
        base = stored_definition(run).trial_config(saved.origin.params)
    values = {key: get(definition.config, key) for key in (*changed_keys, "model.module")}
    if simulates and base.scenario.plugins:
        typed_config = definition.config
        if whole_command:
            typed_config = definition.trial_config(saved.origin.params)
        values |= {key: get(typed_config, key) for key in PLUGIN_KEYS}
    config = with_policy_settings(with_values(base, values), saved, changes)
    folder = run.path if run.definition.exists() and not is_training else folder
    return TargetPolicy(folder, saved, config, definition.secrets)


def take_overrides(args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """Return the overrides to apply to a stored sweep, and those of the command that ran it.

    At most one of the lists has entries. The first kind are removed from `args.target`, which then
    identifies the sweep.
    """
    changes = [word for word in args.target if word.startswith(OVERRIDABLE_PREFIXES)]
    rest = [word for word in args.target if word not in changes]
    if any(_override_key(word) not in ("", "name", "output_dir", "tracking.uri") for word in rest):
        return [], [word for word in args.target if _override_key(word)]
    args.target = rest
    return changes, []


def loaded_policy(
    name: str, saved: SavedPolicy, config: Config, secrets: Secrets
) -> LoadedController:
    """Load the config's scenario, and return a saved policy that is ready to run in it.

    `secrets` holds the real passwords and tokens for the config's placeholders.
    """
    problem = problem_for(config, [config], secrets=secrets)
    with problem.user_files.entered():  # Weights that do not fit are refused before any episode.
        trainer_for(config).load_controller(problem, config, saved.weights)
    warnings = _training_mismatch_warnings(saved, problem, config)
    return LoadedController(problem, Episode(name, 0, config, saved.weights), warnings)


def split_names(values: Sequence[str]) -> list[str]:
    """Split the values of `--controller` at commas, and return the names without duplicates.

    A value that is the path of an existing file or folder is not split.
    """
    parts = ([each] if os.path.exists(each) else each.split(",") for each in values)
    return list(dict.fromkeys(name.strip() for names in parts for name in names))


def load_controller(name: str, setup: EvaluationSetup, overrides: list[str]) -> LoadedController:
    """Load a controller from a baseline's name or file, a policy's folder or a `module:name`.

    A policy runs with the settings that it was trained with, unless `overrides` set them. `setup`
    holds the config of the scenario in which the controller is to be scored.
    """
    path, (_, config, secrets) = Path(os.path.expanduser(name)), setup
    if not path.is_dir() or name.isidentifier():
        if is_plugin(name) and not path.exists():
            config = _with_controller(config, name)
        problem = problem_for(config, secrets=secrets)
        if name in config.baselines.custom:
            try_custom_baselines(problem)
        if name in problem.controllers:
            warnings = (
                problem.baseline_warnings(name) if isinstance(problem, HasSignalPrograms) else []
            )
            return LoadedController(problem, Episode(name, 0, config), warnings)
        if path.is_file():
            return _load_baseline_file(path, problem, config, overrides)
        # For a missing policy/ folder, `read_saved_policy` below explains why it is missing.
        if not path.is_dir() and path.name != "policy":
            raise BadInput(
                f"There is no controller '{name}'.{did_you_mean(name, problem.controllers)} Use "
                f"{', '.join(problem.controllers)}, the folder of a policy, a trial or a final, "
                "a baseline's file, or your own controller as module:name."
            )
    saved = read_saved_policy(path)
    return loaded_policy(name, saved, with_policy_settings(config, saved, overrides), secrets)


def with_policy_settings(config: Config, saved: SavedPolicy, overrides: list[str]) -> Config:
    """Return the config with the policy's stored settings applied, unless an override sets them.

    Raises:
        BadInput: The policy is for another kind of scenario, the user has not named the code of its
            model or its features, or an override changes a key that its weights depend on.
    """
    typed_keys, trained = _override_keys(overrides), saved.config
    named_observation = as_flat(config).get(OBSERVATION)
    if config.scenario.kind != trained.scenario.kind:
        if config.scenario != Config().scenario or "scenario" in typed_keys:
            raise BadInput(
                f"This policy is for {trained.scenario.kind} scenarios, and cannot run in a "
                f"{config.scenario.kind} one."
            )
        config = dataclasses.replace(config, scenario=trained.scenario)
    # A policy may come from anyone, so only code that the user names is ever run.
    if trained.model.module and config.model.module in (None, UNNAMED):
        raise BadInput(
            "This policy needs its model's code. If you trust that code, add "
            f"model.module={trained.model.module}"
        )
    if trained.scenario.plugins and named_observation != get(trained, OBSERVATION):
        raise BadInput(
            "This policy needs the code of its features. If you trust that code, add "
            f"{shlex.quote(f'{OBSERVATION}={get(trained, OBSERVATION)}')}"
        )
    if is_plugin(named_observation):  # It may be meant for another of the compared policies.
        typed_keys -= {OBSERVATION}
    for key, value in marked(trained, Trait.FIXED).items():
        if key in typed_keys and get(config, key) != value:
            raise BadInput(f"This policy was trained with {key}={value}. Leave {key} out.")
    flat = as_flat(config)
    overridden = {key: get(config, key) for key in typed_keys if key in flat or is_user_key(key)}
    overridden["model.module"] = trained.model.module and config.model.module
    if config.has_rllib_env and not trained.rllib.config:
        raise BadInput("Our own PPO trained this policy, so name its environment: scenario.env=…")
    if not trained.rllib.config:
        overridden["rllib.config"] = None
    config = with_values(config, saved.settings | overridden)
    if "rllib.config" not in typed_keys:
        require_local_rllib_config(config)
    return config


def _training_mismatch_warnings(saved: SavedPolicy, problem: Problem, config: Config) -> list[str]:
    """Return a warning for each way in which a policy will run otherwise than it was trained."""
    edited = saved.changed_features_warnings(policy.features_code(config, problem.user_files))
    return [*_scenario_mismatch_warnings(saved, problem, config), *edited]


def _scenario_mismatch_warnings(saved: SavedPolicy, problem: Problem, config: Config) -> list[str]:
    """Return a warning if a policy will run on another network or other rules than in training.

    `problem` is the loaded scenario that it will run in, and `config` has the rules, the values
    that constrain all controllers alike. The list is empty if both match.
    """
    origin = saved.origin
    if origin.network is None:
        is_other_network = origin.scenario != problem.name
    else:
        is_other_network = origin.network != problem.network_digest()
    if is_other_network:
        here = problem.name if problem.name != origin.scenario else "another network of that name"
        warning = f"This policy was trained on {origin.scenario}, and is now run on {here}."
        if marked(config, Trait.PATH).get("scenario.sumocfg", "") is None:
            warning += " For its own network, add scenario.sumocfg=PATH."
        return [warning]
    changed = {k: v for k, v in origin.rules.items() if k in KEYS and get(config, k) != v}
    if changed:
        overrides = as_overrides(changed)
        return [f"This policy was trained under other rules. For those, add {overrides}"]
    return []


def unequal_rules_warnings(controllers: Sequence[LoadedController]) -> list[str]:
    """Return a warning if the controllers would be compared under different rules.

    Rules are the config values that constrain all controllers alike. They can differ because a
    policy brings those that it was trained with. The network's existing signal plan and signal
    programs from a file are not checked.
    """
    episodes = [each.episode for each in controllers]
    rules = [marked(e.config, Role.RULES) for e in episodes if e.name not in (EXISTING, PROGRAMS)]
    unequal = {key: None for each in rules for key in each if each[key] != rules[0].get(key)}
    if unequal:
        return [
            f"These controllers run with different {', '.join(unequal)}, because a policy keeps "
            "the rules that it was trained with. To give them all the same value, add an override."
        ]
    return []


def _with_controller(config: Config, target: str) -> Config:
    """Return the config with the user's controller `module:name` as a baseline of that name."""
    check_target("--controller", target)
    if config.scenario.kind != "signals":
        raise BadInput(f"{target} would control traffic lights, and this scenario has none.")
    baselines = dataclasses.replace(config.baselines, custom={target: target})
    return dataclasses.replace(config, baselines=baselines)


def _load_baseline_file(
    path: Path, problem: Problem, config: Config, overrides: list[str]
) -> LoadedController:
    """Load a tuned baseline from a JSON file, or SUMO signal programs from any other file.

    It is to run in the loaded scenario `problem`, under `config`. Raise `BadInput` if it does not
    fit that scenario. It keeps the priority that it was tuned with, unless `overrides` set one.
    """
    if path.suffix.lower() != ".json":
        if not isinstance(problem, HasSignalPrograms):
            raise BadInput(
                f"{path} cannot be used as a controller, because this scenario has no signals."
            )
        return LoadedController(problem.with_programs(path), Episode(PROGRAMS, 0, config), [])
    baseline = BaselineFile.load(path)
    is_typed = any(key.startswith(_PRIORITY) for key in _override_keys(overrides))
    if _PRIORITY in as_flat(config) and not is_typed:
        config = with_values(config, {_PRIORITY: baseline.priority})
        problem = problem.configured(config.scenario)
    space, code = None, None
    if isinstance(problem, HasTunableBaselines):
        space = problem.baseline_spaces.get(baseline.controller)
        code = problem.baseline_code(baseline.controller)
    if baseline.controller not in (*problem.controllers, *BUILT_IN_BASELINES):
        raise BadInput(
            f"{path} holds the settings of a controller of your own. Name its code: "
            f"{shlex.quote(f'baselines.custom.{baseline.controller}=module:name')}"
        )
    if space is None or not space.admits(baseline.tuned):
        raise BadInput(
            f"{path} holds no settings that {baseline.controller} can run with in this scenario. "
            "Pass the file as the sweep wrote it, with the sweep's scenario. A controller of your "
            "own must declare ranges that hold the file's values."
        )
    rules = marked(config, Role.RULES)
    changed = {k: v for k, v in baseline.rules.items() if rules.get(k, v) != v}
    warnings = []
    if changed:
        warnings += [f"{path} was tuned under other rules. For those, add {as_overrides(changed)}"]
    if baseline.code not in (None, code):
        warnings += [
            f"The code of {baseline.controller} has changed since {path} was tuned, so its values "
            "may not suit it. To tune it again, repeat the sweep's command."
        ]
    episode = Episode(baseline.controller, 0, config, tuned=baseline.tuned)
    return LoadedController(problem, episode, warnings)


def _override_key(word: str) -> str:
    """Return the key of a `key=value` argument, or an empty string for a name or a folder."""
    return word.partition("=")[0].lstrip("+") if "=" in word and not Path(word).is_dir() else ""


def _override_keys(overrides: list[str]) -> set[str]:
    return {override.partition("=")[0].lstrip("+") for override in overrides}
