"""This module finds the interpolations that depend on a searched key, and resolves them.

An interpolation is a value such as `${ppo.lr}`. If it refers to a searched key, it has a different
value in each trial. A *variable* is a key that the user has added only for interpolations to refer
to.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sweeps.config.keys import as_flat, flatten, is_variable, nested
from sweeps.config.schema import Config
from sweeps.errors import BadInput, first_lines

Interpolations = dict[str, Any]
"""This type maps dotted keys to unresolved values. A key outside the schema is a variable."""

_REFERENCE = re.compile(r"(?<!\\)\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.-]+)\s*[\[,}$]")


def interpolations_in(unresolved: Mapping[str, Any]) -> Interpolations:
    """Return each value of an unresolved config that contains `${...}`, by its dotted key.

    The result also holds the variables, which are keys outside the schema that an interpolation may
    refer to. `search.space` is left out.
    """
    leaves = flatten(unresolved, whole=("search.space",))
    leaves.pop("search.space", None)
    return {key: value for key, value in leaves.items() if is_variable(key) or "${" in str(value)}


def references(key: str, value: Any) -> Iterator[str]:
    """Yield the absolute dotted keys to which the interpolations in this key's value refer."""
    for dots, name in _REFERENCE.findall(str(value)):
        depth = len(dots) - isinstance(value, list)
        parents = key.split(".")[: -depth or None] if dots else []
        yield ".".join([*parents, name.rstrip(".")])


def depending_on(interpolations: Interpolations, swept: Collection[str]) -> Interpolations:
    """Return the interpolations that depend on a `swept` key, directly or indirectly.

    All variables are returned with them. If no config key depends on a swept key, the result is
    empty.
    """
    found: Interpolations = {}
    while more := {
        key: value
        for key, value in interpolations.items()
        if key not in found
        and any(_overlap(name, k) for name in references(key, value) for k in (*swept, *found))
    }:
        found |= more
    if all(map(is_variable, found)):
        return {}
    return {key: value for key, value in interpolations.items() if key in found or is_variable(key)}


def resolve_for_trial(
    interpolations: Interpolations, config: Config, values: Mapping[str, Any]
) -> dict[str, Any]:
    """Resolve `${...}` interpolations for one trial, and return the results by config key.

    They are resolved against `config`, with the trial's dotted keys in `values` set on top of it.
    """
    try:
        tree = OmegaConf.create(nested(as_flat(config)))
        for key, value in (*values.items(), *interpolations.items()):
            OmegaConf.update(tree, key, value, merge=False)
        return values_in(tree, [key for key in interpolations if not is_variable(key)])
    except OmegaConfBaseException as error:
        raise BadInput(f"Cannot resolve the config for a trial: {first_lines(error)}") from None


def values_in(tree: DictConfig, keys: Iterable[str]) -> dict[str, Any]:
    """Return the resolved values of these keys as plain data. No other key is resolved."""
    nodes = {key: OmegaConf.select(tree, key) for key in keys}
    return {
        key: OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
        for key, node in nodes.items()
    }


def _overlap(one: str, other: str) -> bool:
    """Return whether two dotted keys are the same, or one lies within the other."""
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")
