"""What a sweep with `extends` keeps of the earlier one's definition."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeps.config.interpolation import references
from sweeps.config.keys import KEYS, as_flat, is_variable
from sweeps.config.schema import Role
from sweeps.config.search_space import IN_THE_SPACE, Params, Space
from sweeps.config.sweep_config import SweepConfig

_OF_ONE_INVOCATION = (
    *("name", "output_dir", "extends", "budget.minutes", "budget.deadline"),
    *("cluster", "tracking", "search.space"),
)
NETWORKS = ("scenario.sumocfg", "scenario.town")
_INVOCATION_KEYS = {key for key, spec in KEYS.items() if spec.role is Role.INVOCATION}
_INVOCATION_SECTIONS = ("cluster", "tracking")
_LENGTHS = ("budget.steps", "budget.episodes")
_OF_ONE_NETWORK = (*NETWORKS, "scenario.begin", "scenario.end", "scenario.lights", "scenario.also")


@dataclass(frozen=True)
class InheritedConfig:
    values: dict[str, Any] = field(default_factory=dict)
    """Some may be interpolations."""
    space: Space = field(default_factory=dict)
    presets: dict[str, dict[str, Params]] = field(default_factory=dict)
    given: tuple[str, ...] = ()
    searched_now: Collection[str] | None = None
    """The keys of the composed space that are news. None stands for all."""
    was_a_grid: bool = False
    label: str | None = None
    changes: tuple[str, ...] | None = None
    """See `ExplicitKeys.changes`."""

    def is_news(self, searched_key: str) -> bool:
        return self.searched_now is None or searched_key in self.searched_now


def inherited_config(
    earlier: SweepConfig, paths: Collection[str], groups: Collection[str], networks: Params
) -> InheritedConfig:
    """Return all but the `paths` that are written now, and the `groups` that have a new option.

    `networks` has the values of those of `NETWORKS` that are written now, and of
    `scenario.kind` if a scenario is chosen now.
    """
    searched = {path.removeprefix(IN_THE_SPACE) for path in paths if path.startswith(IN_THE_SPACE)}
    written, left_out = {*paths, *searched}, [*paths, *_OF_ONE_INVOCATION]
    values = as_flat(earlier.config)
    is_same = (_is_same_network(value, values.get(key)) for key, value in networks.items())
    if searched.intersection(NETWORKS) or not all(is_same):
        left_out += _OF_ONE_NETWORK
    if networks.get("scenario.kind") not in (None, earlier.config.scenario.kind):
        written.add("scenario")
        left_out.append("scenario")
    if written.intersection(_LENGTHS):
        left_out += _LENGTHS
    was_a_grid = earlier.config.search.sampler == "grid"
    if was_a_grid:  # It stays one only if the new space is lists too.
        left_out.append("search.sampler")
    space = {k: d for k, d in earlier.space.items() if not _is_within(k, [*written, *groups])}
    presets = {
        group: {option: unwritten(each, paths) for option, each in options.items()}
        for group, options in earlier.presets.items()
        if group in space
    }
    given = [key for key in earlier.given.keys if key in space or not _is_within(key, left_out)]
    # The evaluation counts as given, or it might be lightened, and no score would compare.
    given.append("evaluation.count")
    values = unwritten(values | earlier.links, left_out)
    while unused := _unused_variables(values):
        values = unwritten(values, unused)
    return InheritedConfig(
        values, space, presets, tuple(given), searched, was_a_grid, earlier.label
    )


def unwritten(values: Mapping[str, Any], paths: Collection[str], prefix: str = "") -> Params:
    """Return the values without these paths. A mapping keeps its other entries."""

    def is_replaced(key: str, value: Any) -> bool:
        becomes_a_mapping = not isinstance(value, dict) and any(_is_within(p, [key]) for p in paths)
        return becomes_a_mapping or _is_within(key, paths)

    return {
        name: unwritten(value, paths, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in values.items()
        if not is_replaced(f"{prefix}{name}", value)
    }


def changes_in(paths: Collection[str], options: Mapping[str, str]) -> tuple[str, ...]:
    """Return what a command writes, without what may differ each time that it is run."""
    chosen = (f"{group}={option}" for group, option in options.items())
    lasting = (each for each in (*paths, *chosen) if each.partition("=")[0] not in _INVOCATION_KEYS)
    return tuple(sorted(each for each in lasting if not each.startswith(_INVOCATION_SECTIONS)))


def names_a_scenario(paths: Collection[str], groups: Collection[str]) -> bool:
    """Return whether a command chooses a network or an environment of its own."""
    keys = {path.removeprefix(IN_THE_SPACE) for path in paths}
    names = {*NETWORKS, "scenario.env", "scenario.kind", "extends"}
    return not (keys.isdisjoint(names) and {"scenario", "sweep"}.isdisjoint(groups))


def _unused_variables(values: Params) -> list[str]:
    """Return the variables that no interpolation needs, which composing would take for mistakes."""
    named = {name.partition(".")[0] for key in values for name in references(key, values[key])}
    return [key for key in values if is_variable(key) and key.partition(".")[0] not in named]


def _is_same_network(now: Any, then: Any) -> bool:
    if isinstance(now, str) and isinstance(then, str):
        return Path(now).expanduser().resolve() == Path(then).expanduser().resolve()
    return bool(now == then)


def _is_within(key: str, sections: Collection[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)
