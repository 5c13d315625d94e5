"""This module works out what a sweep inherits from its parent, the sweep that `extends` names.

A *path* is a dotted key as the user wrote it. The path of a searched key begins with
`search.space`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeps.config.interpolation import references
from sweeps.config.keys import KEYS, as_flat, is_variable
from sweeps.config.schema import Role
from sweeps.config.search_space import IN_THE_SPACE, Params, Space
from sweeps.config.sweep_config import SweepConfig

NETWORK_KEYS = ("scenario.sumocfg", "scenario.town")
LENGTH_KEYS = ("budget.iterations", "budget.episodes", "budget.steps")
"""Each of these keys sets the length of a trial. If a file has several, the first one counts."""

_NEVER_INHERITED = (
    *("name", "output_dir", "extends", "budget.minutes", "budget.deadline"),
    *("cluster", "tracking", "search.space"),
)
_INVOCATION_KEYS = {key for key, spec in KEYS.items() if spec.role is Role.INVOCATION}
_INVOCATION_SECTIONS = ("cluster", "tracking")
_PER_NETWORK = (*NETWORK_KEYS, "scenario.begin", "scenario.end", "scenario.lights", "scenario.also")


@dataclass(frozen=True)
class InheritedConfig:
    """An InheritedConfig holds the config values and search space taken from a parent sweep.

    The parent is the sweep that `extends` names. Left out are the keys that the new command sets,
    and `name`, `output_dir`, `extends`, the time limits, `cluster` and `tracking`. The fields
    correspond to those of `SweepConfig`. With the defaults, nothing is inherited.
    """

    values: dict[str, Any] = field(default_factory=dict)
    """These are the inherited values by dotted key. Some may be interpolations."""
    space: Space = field(default_factory=dict)
    presets: dict[str, dict[str, Params]] = field(default_factory=dict)
    given: tuple[str, ...] = ()
    newly_searched: Collection[str] | None = None
    """These are the keys that the new command itself searches. None stands for all keys."""
    was_a_grid: bool = False
    label: str | None = None
    changes: tuple[str, ...] | None = None
    """See `ExplicitKeys.changes`."""

    def is_newly_searched(self, searched_key: str) -> bool:
        """Return whether the new sweep's own command searches this key of `search.space`.

        It is false for a key that only the parent sweep, which `extends` names, searched.
        """
        return self.newly_searched is None or searched_key in self.newly_searched


def inherited_config(
    parent: SweepConfig, paths: Collection[str], groups: Collection[str], networks: Params
) -> InheritedConfig:
    """Return what a sweep inherits from `parent`: all that its own command does not replace.

    Args:
        parent: The definition of the sweep that `extends` names.
        paths: The paths that the command sets or searches.
        groups: The config groups for which the command chooses a new option.
        networks: The values that the command gives to `NETWORK_KEYS`, and the value of
            `scenario.kind` if the command chooses a scenario.
    """
    searched = {path.removeprefix(IN_THE_SPACE) for path in paths if path.startswith(IN_THE_SPACE)}
    written, left_out = {*paths, *searched}, [*paths, *_NEVER_INHERITED]
    values = as_flat(parent.config)
    is_same = (_is_same_network(value, values.get(key)) for key, value in networks.items())
    if searched.intersection(NETWORK_KEYS) or not all(is_same):
        left_out += _PER_NETWORK
    if networks.get("scenario.kind") not in (None, parent.config.scenario.kind):
        written.add("scenario")
        left_out.append("scenario")
    if written.intersection(LENGTH_KEYS):
        left_out += LENGTH_KEYS
    was_a_grid = parent.config.search.sampler == "grid"
    if was_a_grid:  # The new sweep is a grid only if its space is all lists too.
        left_out.append("search.sampler")
    space = {k: d for k, d in parent.space.items() if not _is_within(k, [*written, *groups])}
    presets = {
        group: {option: without_paths(each, paths) for option, each in options.items()}
        for group, options in parent.presets.items()
        if group in space
    }
    given = [key for key in parent.given.keys if key in space or not _is_within(key, left_out)]
    # Count the evaluation as set by the user. Otherwise `with_light_evaluation` might change it,
    # and the scores would not be comparable with the parent's.
    given.append("evaluation.count")
    values = without_paths(values | parent.links, left_out)
    while unused := _unused_variables(values):
        values = without_paths(values, unused)
    return InheritedConfig(values, space, presets, tuple(given), searched, was_a_grid, parent.label)


def without_paths(values: Mapping[str, Any], paths: Collection[str], prefix: str = "") -> Params:
    """Return nested config values without those that the dotted keys in `paths` replace.

    A mapping keeps its other entries. `prefix` is the dotted key at which `values` lies, with a
    trailing dot.
    """

    def is_replaced(key: str, value: Any) -> bool:
        becomes_a_mapping = not isinstance(value, dict) and any(_is_within(p, [key]) for p in paths)
        return becomes_a_mapping or _is_within(key, paths)

    return {
        name: without_paths(value, paths, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in values.items()
        if not is_replaced(f"{prefix}{name}", value)
    }


def lasting_changes(paths: Collection[str], options: Mapping[str, str]) -> tuple[str, ...]:
    """Return the dotted keys and `group=option` choices by which a command changes its parent.

    The parent is the sweep that `extends` names, and the sorted result identifies the command when
    it is run again. Keys that may differ each time, such as those of `cluster`, are left out.
    """
    chosen = (f"{group}={option}" for group, option in options.items())
    lasting = (each for each in (*paths, *chosen) if each.partition("=")[0] not in _INVOCATION_KEYS)
    return tuple(sorted(each for each in lasting if not each.startswith(_INVOCATION_SECTIONS)))


def names_a_scenario(paths: Collection[str], groups: Collection[str]) -> bool:
    """Return whether a command that sets these paths and config groups chooses its own scenario.

    `paths` are dotted keys. It does so if it sets or searches a road network, `scenario.env`,
    `scenario.kind` or `extends`, or chooses an option of the group `scenario` or `sweep`.
    """
    keys = {path.removeprefix(IN_THE_SPACE) for path in paths}
    names = {*NETWORK_KEYS, "scenario.env", "scenario.kind", "extends"}
    return not (keys.isdisjoint(names) and {"scenario", "sweep"}.isdisjoint(groups))


def _unused_variables(values: Params) -> list[str]:
    """Return the keys in `values` that are outside the schema and that no `${...}` refers to.

    A new sweep must not inherit them, because composing would refuse them as unknown keys.
    """
    named = {name.partition(".")[0] for key in values for name in references(key, values[key])}
    return [key for key in values if is_variable(key) and key.partition(".")[0] not in named]


def _is_same_network(value: Any, parent_value: Any) -> bool:
    """Return whether a sweep's and its parent's values of a key name the same road network.

    The key is `scenario.sumocfg` or `scenario.town`. The values must be equal, or be paths of the
    same file.
    """
    if isinstance(value, str) and isinstance(parent_value, str):
        return Path(value).expanduser().resolve() == Path(parent_value).expanduser().resolve()
    return bool(value == parent_value)


def _is_within(key: str, sections: Collection[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)
