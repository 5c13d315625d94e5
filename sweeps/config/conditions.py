"""Checking a space's conditions, and settling those on keys that are not searched."""

import dataclasses

from sweeps.config.keys import get, role_of
from sweeps.config.roles import Role
from sweeps.config.schema import Config
from sweeps.config.search_space import Choice, Condition, Space
from sweeps.errors import BadInput


def settled(space: Space, config: Config) -> Space:
    """Where the key of a condition is pinned, the key that needs it is searched always or never."""
    kept: Space = {}
    for key, dimension in space.items():
        condition = dimension.condition
        if condition is None:
            kept[key] = dimension
        elif condition.key in space:
            _check(key, condition, space)
            kept[key] = dimension
        elif _is_met(condition, config):
            kept[key] = dataclasses.replace(dimension, condition=None)
    return kept


def _is_met(condition: Condition, config: Config) -> bool:
    try:
        return get(config, condition.key) in condition.values
    except KeyError:
        raise BadInput(
            f"A condition in search.space names {condition.key}, which is neither searched nor "
            "set. Give it a value."
        ) from None


def _check(key: str, condition: Condition, space: Space) -> None:
    needed = space[condition.key]
    if Role.REPLICATE in (role_of(key), role_of(condition.key)):
        raise BadInput("Every setting is trained on the same seeds, so seed takes no condition.")
    if not isinstance(needed, Choice) or needed.condition:
        raise BadInput(
            f"{key} is searched{condition}, so {condition.key} must be a choice of values that "
            "has no condition itself."
        )
    if not any(value in needed for value in condition.values):
        raise BadInput(
            f"{key} is searched{condition}, which never happens: {condition.key} takes {needed}."
        )
