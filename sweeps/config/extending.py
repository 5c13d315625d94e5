"""What a sweep with `extends` keeps of the earlier one's definition."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from sweeps.config.definition import Definition
from sweeps.config.keys import as_flat, flatten
from sweeps.config.space import IN_THE_SPACE, Params, Space

_OF_ONE_INVOCATION = (
    *("name", "output_dir", "extends", "budget.minutes", "budget.deadline"),
    *("cluster", "tracking", "search.space"),
)
_NETWORKS = ("scenario.sumocfg", "scenario.town")
_LENGTHS = ("budget.steps", "budget.episodes")
_OF_ONE_NETWORK = (*_NETWORKS, "scenario.begin", "scenario.end", "scenario.lights", "scenario.also")


@dataclass(frozen=True)
class Kept:
    values: dict[str, Any] = field(default_factory=dict)
    """Some may be interpolations."""
    space: Space = field(default_factory=dict)
    presets: dict[str, dict[str, Params]] = field(default_factory=dict)
    given: tuple[str, ...] = ()
    searched_now: Collection[str] | None = None
    """The keys of the composed space that are news. None stands for all."""
    was_a_grid: bool = False
    label: str | None = None

    def is_news(self, searched_key: str) -> bool:
        return self.searched_now is None or searched_key in self.searched_now


def kept_of(earlier: Definition, paths: Collection[str], groups: Collection[str]) -> Kept:
    """All but the `paths` that are written now, and the `groups` that have a new option."""
    searched = {path.removeprefix(IN_THE_SPACE) for path in paths if path.startswith(IN_THE_SPACE)}
    written, left_out = {*paths, *searched}, [*paths, *_OF_ONE_INVOCATION]
    if written.intersection(_NETWORKS):
        left_out += _OF_ONE_NETWORK
    if written.intersection(_LENGTHS):
        left_out += _LENGTHS
    was_a_grid = earlier.config.search.sampler == "grid"
    if was_a_grid:  # It stays one only if the new space is lists too.
        left_out.append("search.sampler")
    values = flatten(as_flat(earlier.config), whole=()) | earlier.links
    values = {key: value for key, value in values.items() if not _is_within(key, left_out)}
    space = {k: d for k, d in earlier.space.items() if k not in written and k not in groups}
    presets = {group: options for group, options in earlier.presets.items() if group in space}
    # The evaluation counts as given, or it might be lightened, and no score would compare.
    given = (*(k for k in earlier.given.keys if k in values or k in space), "evaluation.count")
    return Kept(values, space, presets, given, searched, was_a_grid, earlier.label)


def _is_within(key: str, sections: Collection[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)
