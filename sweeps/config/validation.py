"""This module checks a sweep's definition for mistakes that no single key's type reveals.

It checks combinations of keys, the conditions in the search space, and the text of
`budget.deadline`, which it also parses. `sweeps.config.keys` checks each value on its own.
"""

import contextlib
import dataclasses
import re
import typing
from datetime import datetime, timedelta

from sweeps.config.keys import concealed, get, role_of
from sweeps.config.schema import (
    INIT_FROM_BASELINE,
    BaselineName,
    Config,
    Role,
    SignalsConfig,
    check_target,
)
from sweeps.config.search_space import Choice, ParentCondition, Space, extremes, grid
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from traffic_env.errors import ScenarioError
from traffic_env.signals.plugins import is_plugin

_LONGEST_NAME_BYTES = 200
_FEWEST_FINETUNING_EPISODES = 4
_TAKEN_NAMES = (
    "existing",
    "random",
    "programs",
    "policy",
    "winner",
    *typing.get_args(BaselineName),
)
_UNITS_S = {"min": 60, "m": 60, "h": 3600, "d": 86400}


def check(definition: SweepConfig) -> None:
    """Raise `BadInput` if the definition is invalid.

    The check tries every listed value and both ends of every range in the search space.
    """
    config = definition.config
    if splitting := [key for key in definition.dependent_keys if splits_sweep(key)]:
        raise BadInput(
            f"{splitting[0]} is {definition.links[splitting[0]]}, which differs between trials, "
            "so their scores would not compare. Give it one value."
        )
    _check_secrets(definition)
    for variant in definition.variants():
        _check_lean(variant)
        _check_memory(variant)
        _check_finetuning(variant)
        _check_imitation(variant)
    _check_objectives(config)
    _check_custom_baselines(config)
    if config.search.sampler == "grid":
        grid(definition.space)
    _check_addresses(config)
    if config.budget.deadline:
        parse_deadline(config.budget.deadline, datetime.now())
    if not config.model.module and (config.model.args or _searches_model_args(definition)):
        raise BadInput("model.args go to your own model. Name it: model.module=my_file:MyModel.")
    if not config.rllib.config and any(each.rllib.set for each in definition.variants()):
        raise BadInput("rllib.set changes an RLlib config. Name it: rllib.config=my_file:config.")
    if name := config.name:
        is_reserved = name in (".", "..") or name.startswith("mlflow.db")
        has_bad_characters = "/" in name or not name.isprintable()
        if is_reserved or has_bad_characters or len(name.encode()) > _LONGEST_NAME_BYTES:
            raise BadInput(
                f"name is {name!r}, which cannot be a folder's name. Use a short name with no "
                "slash, and output_dir for where it goes."
            )


def splits_sweep(key: str) -> bool:
    """Return whether each swept value of this key gets a sweep of its own.

    Trials that differ in such a key have scores that cannot be compared.
    """
    return role_of(key) in (Role.TRAFFIC, Role.SEARCH)


def resolve_conditions(space: Space, config: Config) -> Space:
    """Check the space's conditions, and resolve those that depend on a key that is not searched.

    Such a condition holds in every trial or in none. So the returned space has the conditional key
    without its condition, or does not have the key at all.
    """
    kept: Space = {}
    for key, dimension in space.items():
        if (condition := dimension.condition) is None:
            kept[key] = dimension
        elif condition.key in space:
            _check_condition(key, condition, space)
            kept[key] = dimension
        elif _is_met(condition, config):
            kept[key] = dataclasses.replace(dimension, condition=None)
    return kept


def parse_deadline(written: str, now: datetime) -> datetime:
    """Return the local time that the text of `budget.deadline` stands for.

    The text is a span from `now` such as `8h`, a date and time, or a time of day such as `07:30`,
    which means the next time that the clock shows it.
    """
    with contextlib.suppress(ValueError, OverflowError):
        if span := re.fullmatch(r"([\d.]+) ?(min|m|h|d)", written):
            return _local_time(now + timedelta(seconds=float(span[1]) * _UNITS_S[span[2]]))
        if clock := re.fullmatch(r"(\d\d?):(\d\d)", written):
            today = now.replace(hour=int(clock[1]), minute=int(clock[2]), second=0, microsecond=0)
            return today if today > now else today + timedelta(days=1)
        return _local_time(datetime.fromisoformat(written))
    raise BadInput(
        f"budget.deadline is {written!r}. Write a time of day such as 07:30, a span such as 90min "
        "or 8h, or a date and time such as 2027-01-31T07:30. In a YAML file, put it in quotes."
    )


def _check_secrets(definition: SweepConfig) -> None:
    """Raise `BadInput` if a password or token is searched, or interpolated from a searched key.

    It would then differ between trials, and a trial's searched values are recorded.
    """
    listed = (each for each in extremes(definition.space) if not each.keys() & definition.presets)
    varying = [key for values in listed for key in concealed(values)[1]]
    varying += [key for key in definition.dependent_keys if key in definition.secrets]
    if varying:
        raise BadInput(
            f"{varying[0]} is a secret, and a sweep records the values that it searches. Give it "
            "one value, under a key of its own. If it is no secret, rename the key."
        )


def _check_lean(config: Config) -> None:
    """Raise `BadInput` if `model.lean` is set without the built-in model for traffic lights.

    That key makes the initial policy keep its green phases longer.
    """
    if config.model.lean and (config.scenario.kind != "signals" or config.model.module):
        raise BadInput(
            "model.lean works on the built-in model of signal control alone. Leave it out, or "
            "set model.lean=0 if the sweep's file searches it."
        )


def _check_memory(config: Config) -> None:
    """Raise `BadInput` if `model.memory` is set without the built-in model and `scenario=gym`.

    That key is the size of the model's recurrent state.
    """
    if config.model.memory and (config.scenario.kind != "gym" or config.model.module):
        raise BadInput(
            "model.memory works on the built-in model with scenario=gym alone. Leave it out. "
            "To give your own model memory, make it an RLModule with get_initial_state."
        )


def _check_finetuning(config: Config) -> None:
    """Raise `BadInput` if `finetune.episodes` is too few, or is set for a model it cannot tune."""
    if not (episodes := config.finetune.episodes):
        return
    if config.scenario.kind != "signals" or config.model.module or config.rllib.config:
        raise BadInput(
            "finetune.episodes can tune only the built-in model of signal control, and not another "
            "scenario's, model.module or rllib.config. Set finetune.episodes=0."
        )
    if episodes < _FEWEST_FINETUNING_EPISODES:
        raise BadInput(
            f"finetune.episodes is {episodes}, but one round of candidates needs at least "
            f"{_FEWEST_FINETUNING_EPISODES}. Raise it, or set finetune.episodes=0 to leave it out."
        )


def _check_imitation(config: Config) -> None:
    """Raise `BadInput` if `model.init=rival` is combined with the user's own features."""
    scenario = config.scenario
    has_own = isinstance(scenario, SignalsConfig) and is_plugin(scenario.observation)
    if has_own and config.model.init == INIT_FROM_BASELINE:
        raise BadInput(
            "model.init=rival records a baseline with the built-in features alone. With your own "
            "scenario.observation, set model.init=pretrained or null."
        )


def _check_objectives(config: Config) -> None:
    """Raise `BadInput` if several objectives repeat, or the search can take only one."""
    objectives, search = config.scenario.objectives, config.search
    if len(objectives) < 2:
        return
    if len(set(objectives)) < len(objectives):
        raise BadInput(f"scenario.objective is {objectives}. Name each measure once.")
    if search.sampler == "cmaes":
        raise BadInput("search.sampler=cmaes takes one objective. For several, use tpe or gp.")
    if search.pruner not in ("unlikely", "none"):
        raise BadInput(
            f"search.pruner={search.pruner} takes one objective. For several, use unlikely or none."
        )


def _check_custom_baselines(config: Config) -> None:
    """Raise `BadInput` if an entry of `baselines.custom` has a bad name or names no controller."""
    for name, target in config.baselines.custom.items():
        key = f"baselines.custom.{name}"
        if target is None:
            continue
        if config.scenario.kind != "signals":
            raise BadInput(
                f"{key} adds a controller of traffic lights, and this scenario has none."
            )
        if name.lower() in _TAKEN_NAMES or not re.fullmatch(r"\w[\w-]{0,39}", name):
            raise BadInput(
                f"{key} needs another name: one of at most 40 letters, digits, _ and -, and none "
                f"of {', '.join(_TAKEN_NAMES)}."
            )
        try:
            check_target(key, target)
        except ScenarioError as error:
            raise BadInput(str(error)) from None


def _searches_model_args(definition: SweepConfig) -> bool:
    """Return whether the sweep searches `model.args` without searching `model.module`."""
    searched = definition.space
    return "model.module" not in searched and any(key.startswith("model.args") for key in searched)


def _check_addresses(config: Config) -> None:
    """Refuse a malformed `cluster.address` or `tracking.uri`.

    The messages do not repeat the address, because it may hold a password.
    """
    if "://" in (config.cluster.address or ""):
        raise BadInput(
            "cluster.address is a URL, but needs the head's host:port, on a machine of the "
            "cluster. From anywhere else, use `sweeps submit --address URL`."
        )
    uri = config.tracking.uri or ""
    credentials = "" if uri.startswith("sqlite:") else uri.partition("://")[2].rpartition("@")[0]
    if "***" in uri:
        raise BadInput("tracking.uri has *** where a secret was hidden. Write the real value.")
    if re.search(r"[\s/#?]", credentials):
        raise BadInput(
            "The credentials in tracking.uri have a space, /, # or ?. Percent-encode them, or "
            "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD instead."
        )


def _is_met(condition: ParentCondition, config: Config) -> bool:
    """Return whether the config's value of `condition.key` is one that the condition lists.

    Raise `BadInput` if the config has no value for that key.
    """
    try:
        return get(config, condition.key) in condition.values
    except KeyError:
        raise BadInput(
            f"A condition in search.space names {condition.key}, which is neither searched nor "
            "set. Give it a value."
        ) from None


def _check_condition(key: str, condition: ParentCondition, space: Space) -> None:
    """Raise `BadInput` if the condition under which `key` is searched is invalid.

    It is invalid if either key is the seed, if the key that it tests is not an unconditional
    `Choice` in `space`, or if none of that key's values meets it.
    """
    parent = space[condition.key]
    if Role.REPLICATE in (role_of(key), role_of(condition.key)):
        raise BadInput("Every setting is trained on the same seeds, so seed takes no condition.")
    if not isinstance(parent, Choice) or parent.condition:
        raise BadInput(
            f"{key} is searched{condition}, so {condition.key} must be a choice of values that "
            "has no condition itself."
        )
    if not any(value in parent for value in condition.values):
        raise BadInput(
            f"{key} is searched{condition}, which never happens: {condition.key} takes {parent}."
        )


def _local_time(moment: datetime) -> datetime:
    """Return the moment in local time. Raise if the system clock cannot represent its year."""
    return datetime.fromtimestamp(moment.timestamp())
