"""Keys that follow a swept key through an interpolation, and so are resolved for each trial."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sweeps.config.keys import as_flat, flatten, is_variable, nested
from sweeps.config.schema import Config
from sweeps.errors import BadInput, first_lines

Interpolations = dict[str, Any]
"""Unresolved values by dotted key. Those that are no config keys are the user's variables."""

_REFERENCE = re.compile(r"(?<!\\)\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.-]+)\s*[\[,}$]")


def interpolations_in(unresolved: Mapping[str, Any]) -> Interpolations:
    """All interpolations of a composed config, and the variables that they may need."""
    leaves = flatten(unresolved, whole=("search.space",))
    leaves.pop("search.space", None)
    return {key: value for key, value in leaves.items() if is_variable(key) or "${" in str(value)}


def references(key: str, value: Any) -> Iterator[str]:
    """The keys that this key's value names."""
    for dots, name in _REFERENCE.findall(str(value)):
        depth = len(dots) - isinstance(value, list)
        parents = key.split(".")[: -depth or None] if dots else []
        yield ".".join([*parents, name.rstrip(".")])


def following(links: Interpolations, swept: Collection[str]) -> Interpolations:
    """Those that depend on a swept key, however indirectly, with the variables if any does."""
    found: Interpolations = {}
    while more := {
        key: value
        for key, value in links.items()
        if key not in found
        and any(_overlap(name, k) for name in references(key, value) for k in (*swept, *found))
    }:
        found |= more
    if all(map(is_variable, found)):
        return {}
    return {key: value for key, value in links.items() if key in found or is_variable(key)}


def resolved(links: Interpolations, config: Config, values: Mapping[str, Any]) -> dict[str, Any]:
    """What the linked config keys come to, where these values replace the config's."""
    try:
        tree = OmegaConf.create(nested(as_flat(config)))
        for key, value in (*values.items(), *links.items()):
            OmegaConf.update(tree, key, value, merge=False)
        return values_in(tree, [key for key in links if not is_variable(key)])
    except OmegaConfBaseException as error:
        raise BadInput(f"Cannot resolve the config for a trial: {first_lines(error)}") from None


def values_in(tree: DictConfig, keys: Iterable[str]) -> dict[str, Any]:
    """Resolved, as plain data. Unlike resolving the tree, it leaves all other keys alone."""
    nodes = {key: OmegaConf.select(tree, key) for key in keys}
    return {
        key: OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
        for key, node in nodes.items()
    }


def _overlap(one: str, other: str) -> bool:
    """Whether they are the same key, or one lies within the other."""
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")
