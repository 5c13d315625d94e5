"""This module composes the scenarios in which `sweeps evaluate` and `replay` run a controller.

A controller that comes from a sweep brings that sweep's scenario. Its files may come from anyone,
so the code that they name is run only if the user names it too, or the current folder defines it.
"""

import os
import re
import shlex
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sweeps.cli.saved_policies import read_saved_policy
from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import as_flat, flatten, is_user_key, with_values
from sweeps.config.rllib_script import ALGORITHMS
from sweeps.config.schema import (
    PLUGIN_KEYS,
    BaselineName,
    Config,
)
from sweeps.config.search_space import Choice, Params, grid
from sweeps.config.secrets import Secrets
from sweeps.errors import BadInput
from sweeps.problems.user_code.discovery import defines
from sweeps.storage.definition import stored_definition
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import BaselineFile
from traffic_env.signals.plugins import is_plugin

BUILT_IN_BASELINES = ("existing", "random", *typing.get_args(BaselineName))


class EvaluationSetup(NamedTuple):
    """An EvaluationSetup holds the config of one condition of `sweeps evaluate`.

    A condition is one combination of scenario values, such as one demand level.
    """

    values: Params
    """The values of the keys that differ between the conditions."""
    config: Config
    secrets: Secrets


def trained_scenario(controllers: Sequence[str]) -> Params | None:
    """Return the `scenario.*` values of the first controller that comes from a sweep, or None.

    `controllers` are the names and paths given to `--controller`. One comes from a sweep if it is a
    folder or file within a run folder, or is a saved policy for `scenario=gym`.
    """
    for name in controllers:
        path = Path(os.path.expanduser(name)).resolve()
        runs = (RunFolder(folder) for folder in (path, *path.parents[:2]))
        run = next((each for each in runs if each.definition.is_file()), None)
        if path.is_dir() and name not in BUILT_IN_BASELINES:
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
        return scenario_values(config)
    return None


def scenario_values(config: Config) -> Params:
    """Return a stored config's `scenario.*` values, without those that name a plug-in.

    They include `rllib.config` if that names the environment.
    """
    prefixes = ("scenario.", "rllib.config") if config.has_rllib_env else "scenario."
    values = {key: value for key, value in as_flat(config).items() if key.startswith(prefixes)}
    return {k: v for k, v in values.items() if not (k in PLUGIN_KEYS and is_plugin(v))}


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
            require_local_rllib_config(definition.config)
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


def require_local_rllib_config(config: Config) -> None:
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
