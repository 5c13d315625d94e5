"""This module loads the policies and baselines that a subcommand is asked for.

`sweeps replay` and `sweeps export` get one policy, with the config that it runs under, from
`read_target_policy`. `sweeps evaluate` builds its conditions with `compose_conditions`, and loads
each controller under each condition with `load_controller`.
"""

import argparse
import dataclasses
import os
import re
import shlex
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sweeps.cli.arguments import config_sources, read_target
from sweeps.cli.saved_policies import is_training_folder, policy_folder, read_saved_policy
from sweeps.config.formatting import as_overrides
from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import KEYS, as_flat, flatten, get, is_user_key, marked, with_values
from sweeps.config.rllib_script import ALGORITHMS
from sweeps.config.schema import (
    OBSERVATION,
    PLUGIN_KEYS,
    UNNAMED,
    BaselineName,
    Config,
    Role,
    Trait,
    check_target,
)
from sweeps.config.search_space import Choice, Params, grid
from sweeps.config.secrets import Secrets
from sweeps.errors import BadInput
from sweeps.problems import EXISTING, PROGRAMS, Controller, Problem
from sweeps.problems.base import HasSignalPrograms, HasTunableBaselines
from sweeps.problems.plugin_checks import try_custom_baselines
from sweeps.problems.user_code.discovery import defines
from sweeps.storage import policy
from sweeps.storage.definition import stored_definition
from sweeps.storage.policy import SavedPolicy, read_policy
from sweeps.storage.run_folder import RunFolder, find_sweep
from sweeps.storage.scores import BaselineFile
from sweeps.trainers import problem_for, trainer_for
from sweeps.training.evaluator import Episode
from traffic_env.errors import did_you_mean
from traffic_env.signals.plugins import is_plugin

_OVERRIDABLE_PREFIXES = ("scenario.", "model.module=", "model.args.", "rllib.config=")
"""The prefixes of the overrides that may be applied on top of a stored policy's config."""
_PRIORITY = "scenario.priority"
_BASELINES = ("existing", "random", *typing.get_args(BaselineName))


class TargetPolicy(NamedTuple):
    """A TargetPolicy holds the policy that a subcommand is about, and the config to run it with."""

    folder: Path
    """The run folder, or the folder of a trial, a final or a policy outside a run folder."""
    saved: SavedPolicy
    config: Config
    secrets: Secrets


class EvaluationSetup(NamedTuple):
    """An EvaluationSetup holds the config of one condition of `sweeps evaluate`.

    A condition is one combination of scenario values, such as one demand level.
    """

    values: Params
    """The values of the keys that differ between the conditions."""
    config: Config
    secrets: Secrets


class LoadedController(NamedTuple):
    """A LoadedController holds a policy or baseline that `sweeps evaluate` is ready to score.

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
    changes = [word for word in args.target if word.startswith(_OVERRIDABLE_PREFIXES)]
    rest = [word for word in args.target if word not in changes]
    is_whole_command = any(_override_key(word) not in ("", "name", "output_dir") for word in rest)
    if not is_whole_command:
        args.target = rest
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
    if is_whole_command:
        typed, changes = [word for word in args.target if _override_key(word)], []
        definition = compose_sweeps(typed, args.multirun, config_sources(args))[0]
    else:
        definition = compose_sweeps([f"scenario.kind={base.scenario.kind}", *changes])[0]
    changed_keys = _override_keys(changes)
    # The sweep's config is not used for another network, which its period and lights would not fit.
    if run.definition.exists() and not {"scenario.sumocfg", "scenario.town"} & changed_keys:
        base = stored_definition(run).trial_config(saved.origin.params)
    values = {key: get(definition.config, key) for key in (*changed_keys, "model.module")}
    if simulates and base.scenario.plugins:
        typed_config = definition.config
        if is_whole_command:
            typed_config = definition.trial_config(saved.origin.params)
        values |= {key: get(typed_config, key) for key in PLUGIN_KEYS}
    config = with_policy_settings(with_values(base, values), saved, changes)
    folder = run.path if run.definition.exists() and not is_training else folder
    return TargetPolicy(folder, saved, config, definition.secrets)


def load_problem_and_policy(
    config: Config, saved: SavedPolicy, secrets: Secrets
) -> tuple[Problem, Controller]:
    """Load the config's scenario, and build a runnable policy from the saved weights.

    `secrets` holds the real passwords and tokens for the config's placeholders.
    """
    problem = problem_for(config, [config], secrets=secrets)
    with problem.user_files.entered():
        return problem, trainer_for(config).load_controller(problem, config, saved.weights)


def split_names(values: Sequence[str]) -> list[str]:
    """Split the values of `--controller` at commas, and return the names without duplicates.

    A value that is the path of an existing file or folder is not split.
    """
    parts = ([each] if os.path.exists(each) else each.split(",") for each in values)
    return list(dict.fromkeys(name.strip() for names in parts for name in names))


def trained_scenario(controllers: Sequence[str]) -> Params | None:
    """Return the `scenario.*` values of the first controller that comes from a sweep, or None.

    `controllers` are the names and paths given to `--controller`. One comes from a sweep if it is a
    folder or file within a run folder, or is a saved policy for `scenario=gym`. The values include
    `rllib.config` if that names the environment, and never name a plug-in.
    """
    for name in controllers:
        path = Path(os.path.expanduser(name)).resolve()
        runs = (RunFolder(folder) for folder in (path, *path.parents[:2]))
        run = next((each for each in runs if each.definition.is_file()), None)
        if path.is_dir() and name not in _BASELINES:
            saved = read_saved_policy(path)
            config = saved.config
            if run:
                config = stored_definition(run).trial_config(saved.origin.params)
            elif config.scenario.kind == "gym" and saved.origin.network == config.rllib.config:
                pass  # The RLlib config brings the environment.
            elif config.scenario.kind == "gym":
                config = with_values(config, {"scenario.env": saved.origin.network})
            else:
                continue  # Outside a run folder, a policy has only a digest of its network.
        elif run and path.is_file():
            rules = BaselineFile.load(path).rules if path.suffix == ".json" else {}
            config = with_values(stored_definition(run).baseline_config, rules)
        else:
            continue
        prefixes = ("scenario.", "rllib.config") if config.has_rllib_env else "scenario."
        values = {key: value for key, value in as_flat(config).items() if key.startswith(prefixes)}
        return {k: v for k, v in values.items() if not (k in PLUGIN_KEYS and is_plugin(v))}
    return None


def compose_conditions(
    overrides: list[str], multirun: bool, sources: ConfigSources
) -> list[EvaluationSetup]:
    """Return the config of each condition under which `sweeps evaluate` scores controllers.

    A condition is one combination of the scenario values that the overrides list, as in
    `scenario.scale=1,1.5`. Such lists need `multirun`. `sources` says where the config files are,
    and may hold a stored `scenario` to start from.
    """
    configs, secrets = [], []
    for definition in compose_sweeps(overrides, multirun, sources):
        given = definition.given.keys
        if "scenario.env" not in given and sources.scenario:
            require_trusted(definition.config.scenario.code, sources.scenario)
        if "rllib.config" not in given:
            _require_local_rllib_config(definition.config)
        listed = {k: d for k, d in definition.space.items() if multirun and k in given}
        for key, dimension in listed.items():
            if not key.startswith("scenario.") or not isinstance(dimension, Choice):
                raise BadInput(
                    f"{key} cannot be swept here. Only scenario keys can list values, as in "
                    "scenario.scale=1,1.5. Give seeds with --seeds."
                )
        user_defaults = {k: v for k, v in definition.defaults.items() if is_user_key(k)}
        for point in grid(listed):
            configs.append(definition.trial_config(user_defaults | point))
            secrets.append(definition.secrets)
    values = [flatten(vars(config.scenario), "scenario.", whole=()) for config in configs]
    first = values[0]
    differing = [key for key in first if any(each.get(key) != first[key] for each in values)]
    return [
        EvaluationSetup({key: each.get(key) for key in differing}, config, its_secrets)
        for each, config, its_secrets in zip(values, configs, secrets, strict=True)
    ]


def require_trusted(env: str | None, stored: Params) -> None:
    """Raise `BadInput` if only a stored policy names the code `env`, and no local file defines it.

    A policy may come from anyone, so its files must not choose the environment code that runs,
    unless the current folder defines it. `stored` holds the policy's `scenario.*` values.
    """
    if not env or env != stored.get("scenario.env"):
        return
    arguments = stored.get("scenario.env_config", {})  # `TrafficLights-v0` takes plug-ins too.
    if named := next(filter(is_plugin, map(arguments.get, ("reward", "observation"))), None):
        raise BadInput(
            f"This policy's environment was given {named}. If you trust that code, add "
            f"scenario=gym {shlex.quote(f'scenario.env={env}')}"
        )
    if ":" in env and not defines(Path(), env):
        raise BadInput(
            f"This policy was trained on {env}, which no file in this folder defines. Run this "
            f"from the folder with that code. Or, if it is installed and you trust it, add "
            f"scenario=gym {shlex.quote(f'scenario.env={env}')}"
        )


def _require_local_rllib_config(config: Config) -> None:
    """Raise `BadInput` if a policy's stored `rllib` keys name code that the user has not named.

    A file in this folder must define the config. `rllib.set` must name no class, which RLlib would
    import.
    """
    if (target := config.rllib.config) is None:
        return
    if named := re.search(r"[A-Za-z_]\w*\.[A-Za-z_][\w.]*", str(config.rllib.set)):
        raise BadInput(
            f"This policy was trained with {named[0]} in rllib.set, which RLlib may import. If you "
            f"trust that code, add {shlex.quote(f'rllib.config={target}')}"
        )
    if target not in ALGORITHMS and not defines(Path(), target):
        raise BadInput(
            f"This policy was trained with {target}, which no file in this folder defines. Run "
            "this from the folder with that code. Or, if it is installed and you trust it, add "
            f"{shlex.quote(f'rllib.config={target}')}"
        )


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
    config = with_policy_settings(config, saved, overrides)
    problem, _ = load_problem_and_policy(config, saved, secrets)
    episode = Episode(name, 0, config, saved.weights)
    return LoadedController(problem, episode, training_mismatch_warnings(saved, problem, config))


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
        _require_local_rllib_config(config)
    return config


def training_mismatch_warnings(saved: SavedPolicy, problem: Problem, config: Config) -> list[str]:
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
    if baseline.controller not in (*problem.controllers, *_BASELINES):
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
