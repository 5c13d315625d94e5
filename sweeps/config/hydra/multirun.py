"""One definition from its overrides: the config, the space and what the user wrote."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from sweeps.config.extends import NETWORKS, Kept, changes_in, kept_of, names_a_scenario, unwritten
from sweeps.config.formatting import quoted
from sweeps.config.hydra.compose import Composer
from sweeps.config.hydra.loader import GROUPS
from sweeps.config.hydra.overrides import parse
from sweeps.config.interpolation import following
from sweeps.config.keys import KEYS, OPEN_KEYS, as_flat, flatten, is_variable, role_of
from sweeps.config.roles import Role, Trait
from sweeps.config.schema import Config
from sweeps.config.search_space import (
    IN_THE_SPACE,
    Choice,
    Space,
    from_override,
    read_dimension,
    sweep_values,
)
from sweeps.config.sources import Sources
from sweeps.config.sweep_config import Definition, Given
from sweeps.config.validation import splits
from sweeps.errors import BadInput

PRESET_GROUPS = ("ppo", "model")


def assemble(composer: Composer, overrides: list[Override], sources: Sources) -> Definition:
    plain, kept = unswept(overrides), _kept(composer, overrides, sources)
    searched = [override for override in overrides if override.is_sweep_override()]
    groups = {
        override.key_or_group: options_of(composer, override)
        for override in searched
        if override.key_or_group in PRESET_GROUPS
    }
    compose = functools.partial(composer.compose, searched=searched, kept=kept.values)
    config, links, secrets = compose([*plain, *(options[0] for options in groups.values())])
    composed = {
        group: {str(o.value()): compose([*plain, o]) for o in options}
        for group, options in groups.items()
    }
    presets = {
        group: _presets(group, {option: each.config for option, each in options.items()})
        for group, options in composed.items()
    }
    typed = {override.key_or_group: override for override in plain}
    written = {
        key: value
        for key, value in flatten(config.search.space, whole=KEYS.keys() - OPEN_KEYS).items()
        if key not in typed and kept.is_news(key)
    }
    for key in [*written, *(override.key_or_group for override in searched)]:
        if key not in groups and (key in GROUPS or role_of(key) is Role.INVOCATION):
            raise BadInput(f"{key} cannot be swept. Give it one value, and run a sweep for each.")
    swept: Space = {
        key: Choice(list(presets[key])) if key in groups else from_override(override)
        for key, override in ((override.key_or_group, override) for override in searched)
    }
    space = kept.space | {key: read_dimension(key, value) for key, value in written.items()} | swept
    varying = space.keys() - groups.keys()
    for group, options in composed.items():
        for each in options.values():
            secrets = each.secrets | secrets
            if not each.secrets.items() <= secrets.items():
                raise BadInput(
                    f"The swept options of {group} set different secrets. Set one for all."
                )
        if any(following(o.links, varying) != following(links, varying) for o in options.values()):
            raise BadInput(
                f"The swept options of {group} interpolate searched keys in different ways. "
                "Run a sweep for each."
            )
    config.search.space = {}
    given = _given(composer, plain, searched, groups)
    if _counts_in_steps({*typed, *space}, given):
        config.budget.episodes = None
    elif "budget.episodes" in given.keys:  # The steps that they come to are the user's too.
        given = Given(given.options, (*given.keys, "budget.steps"))
    given = Given(given.options, tuple(sorted({*given.keys, *kept.given})), kept.changes)
    listed = {key: dimension for key, dimension in space.items() if not splits(key)}
    typed_lists = space if kept.was_a_grid else swept
    only_lists = all(isinstance(typed_lists.get(key), Choice) for key in listed)
    if "search" in typed and "search.sampler" not in typed:  # It outranks the sweep file.
        config.search.sampler = composer.compose([typed["search"]]).config.search.sampler
    elif listed and only_lists and "search.sampler" not in typed and config.search.sampler == "tpe":
        config.search.sampler = "grid"
    label = _label(composer, plain) or kept.label or ("multirun" if searched else "run")
    presets = kept.presets | presets
    return Definition(config, space, presets, label, given=given, links=links, secrets=secrets)


def unswept(overrides: Sequence[Override]) -> list[Override]:
    return [override for override in overrides if not override.is_sweep_override()]


def options_of(composer: Composer, override: Override) -> list[Override]:
    lines = (f"{override.key_or_group}={quoted(str(option))}" for option in sweep_values(override))
    return [parse(line, False, composer.library) for line in lines]


def _kept(composer: Composer, overrides: list[Override], sources: Sources) -> Kept:
    """Return what the sweep keeps of the one that it extends, or of a policy's scenario."""
    plain = unswept(overrides)
    written = composer.written(plain)
    if any(o.key_or_group == "extends" and o.is_sweep_override() for o in overrides):
        raise BadInput("extends cannot be swept. Give it one value, and run a sweep for each.")
    searched = [override for override in overrides if override.is_sweep_override()]
    paths = written.leaves | {IN_THE_SPACE + override.key_or_group for override in searched}
    if sources.scenario and not names_a_scenario(paths, {*written.options, *_keys(searched)}):
        return Kept(unwritten(sources.scenario, paths))
    if "extends" not in written.keys or sources.earlier is None:
        return Kept()
    where = composer.values_of(plain, ["extends", "output_dir", "name"])
    if where["extends"] is None:
        return Kept()
    changes = changes_in(paths, written.options)
    earlier = sources.earlier(where["extends"], where["output_dir"], where["name"], changes)
    # A shipped option that the earlier sweep chose too says nothing new.
    new = {g: o for g, o in written.options.items() if earlier.given.options.get(g) != o}
    paths |= composer.leaves_of_options(plain, new)
    for override in (each for each in searched if each.key_or_group in PRESET_GROUPS):
        for option in options_of(composer, override):
            paths |= composer.leaves_of_options(
                [option], {option.key_or_group: str(option.value())}
            )
    kind = ["scenario.kind"] if "scenario" in new or "scenario.kind" in paths else []
    networks = composer.values_of(plain, [*kind, *(key for key in NETWORKS if key in paths)])
    return dataclasses.replace(kept_of(earlier, paths, new, networks), changes=changes)


def _keys(overrides: Sequence[Override]) -> set[str]:
    return {override.key_or_group for override in overrides}


def _label(composer: Composer, plain: list[Override]) -> str | None:
    """The sweep's file, or else the last of the user's own that the command names."""
    library = composer.library
    chosen = [o for o in plain if library.is_group(o.key_or_group) and isinstance(o.value(), str)]
    sweep = [o for o in chosen if o.key_or_group == "sweep"]
    if named := sweep or [o for o in chosen if o.key_or_group not in GROUPS]:
        return composer.option_name(named[-1])
    return library.users_primary.stem if library.users_primary else None


def _counts_in_steps(outright: set[str], given: Given) -> bool:
    """A typed or searched key outranks the user's file, and that a shipped one."""
    if {"budget.steps", "budget.episodes"} <= outright:
        raise BadInput("budget.steps and budget.episodes say the same thing. Leave one out.")
    is_written_alone = "budget.steps" in given.keys and "budget.episodes" not in given.keys
    return "budget.steps" in outright or is_written_alone


def _given(
    composer: Composer,
    plain: list[Override],
    searched: list[Override],
    groups: dict[str, list[Override]],
) -> Given:
    written = composer.written(plain)
    keys = written.keys | {override.key_or_group for override in searched}
    for option in itertools.chain(*groups.values()):
        keys |= composer.written([option]).keys
    shaping = {g: o for g, o in written.options.items() if g not in ("cluster", "tracking")}
    return Given(shaping, tuple(sorted(key for key in keys if not is_variable(key))))


def _presets(group: str, configs: dict[str, Config]) -> dict[str, dict[str, Any]]:
    """Each option's section, and whatever else of PPO and the model they differ in."""
    flat = {option: as_flat(config) for option, config in configs.items()}
    first = next(iter(flat.values()))
    keys = [
        key
        for key in first
        if ((section := key.partition(".")[0]) == group and Trait.LATER not in KEYS[key].traits)
        or (section in PRESET_GROUPS and any(v[key] != first[key] for v in flat.values()))
    ]
    return {option: {key: values[key] for key in keys} for option, values in flat.items()}
