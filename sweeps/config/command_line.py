"""From the overrides on a command line to the sweeps that they ask for."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.types import RunMode

from sweeps.config import hydra_keys
from sweeps.config.checks import check, splits
from sweeps.config.composer import Composer
from sweeps.config.conditions import settled
from sweeps.config.definition import Definition, Given, slug
from sweeps.config.extending import Kept, kept_of
from sweeps.config.keys import KEYS, OPEN_KEYS, as_flat, flatten, get, role_of, with_values
from sweeps.config.library import GROUPS, Library
from sweeps.config.links import Links, following, is_variable, resolved
from sweeps.config.overrides import parse
from sweeps.config.roles import Role, Trait
from sweeps.config.schema import Config
from sweeps.config.sources import USUAL_SOURCES, Sources
from sweeps.config.space import (
    IN_THE_SPACE,
    Choice,
    Space,
    from_override,
    grid,
    read_dimension,
    sweep_values,
)
from sweeps.config.spelling import quoted
from sweeps.errors import BadInput

_PRESET_GROUPS = ("ppo", "model")
_WHEREABOUTS = ("name", "output_dir")
_UNSPLIT_GROUPS = (*_PRESET_GROUPS, "cluster", "tracking")


def define(
    arguments: Sequence[str], multirun: bool = False, sources: Sources = USUAL_SOURCES
) -> list[Definition]:
    composer = Composer(Library(sources))
    overrides = _last_words(parse(argument, multirun, composer.library) for argument in arguments)
    if swept := [o for o in overrides if o.is_sweep_override() and o.is_hydra_override()]:
        raise BadInput(f"{swept[0].key_or_group} cannot be swept. Give it one value.")
    if not multirun and _asks_for_multirun(composer, overrides):
        return define(arguments, True, sources)
    if not multirun and (swept := [o for o in overrides if o.is_sweep_override()]):
        raise BadInput(
            f"{swept[0].input_line} lists several values. Add -m to sweep over them, "
            "or write a list as key=[a,b]."
        )
    parts = []
    for options, chosen in _one_option_each(composer, overrides):
        said = _hydra_says(composer, chosen)
        implied = [parse(argument, True, composer.library) for argument in said.overrides]
        for further, final in _one_option_each(composer, _last_words([*implied, *chosen])):
            definition = _define_one(composer, final, _kept(composer, final, sources))
            unsteady = {*definition.links, *(o.key_or_group for o in implied if o in final)}
            definition = dataclasses.replace(
                definition,
                notes=tuple(said.notes),
                whereabouts={k: get(definition.config, k) for k in _WHEREABOUTS if k in unsteady},
                direction=said.direction,
            )
            parts += [([*options, *further, *values], part) for values, part in _split(definition)]
    return _named_apart(parts)


def _last_words(overrides: Iterable[Override]) -> list[Override]:
    """As in Hydra, the last word on a key counts. `make sweep` puts its own sweep= first."""
    return list({override.key_or_group: override for override in overrides}.values())


def _plain(overrides: Sequence[Override]) -> list[Override]:
    return [override for override in overrides if not override.is_sweep_override()]


def _asks_for_multirun(composer: Composer, overrides: Sequence[Override]) -> bool:
    return composer.hydra_values(_plain(overrides)).get(hydra_keys.MODE) == RunMode.MULTIRUN


def _hydra_says(composer: Composer, overrides: Sequence[Override]) -> hydra_keys.Translation:
    plain, typed = _plain(overrides), {override.key_or_group for override in overrides}
    values = composer.hydra_values(plain)
    written = composer.written(plain).keys if values else set()
    is_swept = len(plain) < len(overrides) or values.get(hydra_keys.MODE) == RunMode.MULTIRUN
    return hydra_keys.translate(values, typed, written, is_swept or "sweep" in typed)


def _one_option_each(
    composer: Composer, overrides: list[Override]
) -> Iterator[tuple[list[Any], list[Override]]]:
    """For each sweep that the swept groups call for, its options and all its overrides."""
    splitting = [
        override
        for override in overrides
        if override.is_sweep_override()
        and composer.library.is_group(override.key_or_group)
        and override.key_or_group not in _UNSPLIT_GROUPS
    ]
    others = [override for override in overrides if override not in splitting]
    for chosen in itertools.product(*(_options(composer, override) for override in splitting)):
        yield [override.value() for override in chosen], [*others, *chosen]


def _options(composer: Composer, override: Override) -> list[Override]:
    lines = (f"{override.key_or_group}={quoted(str(option))}" for option in sweep_values(override))
    return [parse(line, False, composer.library) for line in lines]


def _kept(composer: Composer, overrides: list[Override], sources: Sources) -> Kept:
    """A shipped option that the earlier sweep chose too says nothing new."""
    plain = _plain(overrides)
    written = composer.written(plain)
    if any(o.key_or_group == "extends" and o.is_sweep_override() for o in overrides):
        raise BadInput("extends cannot be swept. Give it one value, and run a sweep for each.")
    name, output_dir = composer.extends(plain) if "extends" in written.keys else (None, "")
    if name is None or sources.earlier is None:
        return Kept()
    earlier = sources.earlier(name, output_dir)
    new = {g: o for g, o in written.options.items() if earlier.given.options.get(g) != o}
    paths = written.paths | composer.paths_of_options(plain, new)
    for override in (each for each in overrides if each.is_sweep_override()):
        key = override.key_or_group
        paths.add(IN_THE_SPACE + key)
        for option in _options(composer, override) if key in _PRESET_GROUPS else ():
            paths |= composer.paths_of_options([option], {key: str(option.value())})
    return kept_of(earlier, paths, new)


def _define_one(composer: Composer, overrides: list[Override], kept: Kept) -> Definition:
    plain = _plain(overrides)
    searched = [override for override in overrides if override.is_sweep_override()]
    groups = {
        override.key_or_group: _options(composer, override)
        for override in searched
        if override.key_or_group in _PRESET_GROUPS
    }
    compose = functools.partial(composer.compose, searched=searched, kept=kept.values)
    config, links = compose([*plain, *(options[0] for options in groups.values())])
    composed = {
        group: {str(o.value()): compose([*plain, o]) for o in options}
        for group, options in groups.items()
    }
    presets = {
        group: _presets(group, {option: each for option, (each, _) in options.items()})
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
        if any(following(own, varying) != following(links, varying) for _, own in options.values()):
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
    given = Given(given.options, tuple(sorted({*given.keys, *kept.given})))
    listed = {key: dimension for key, dimension in space.items() if not splits(key)}
    typed_lists = space if kept.was_a_grid else swept
    only_lists = all(isinstance(typed_lists.get(key), Choice) for key in listed)
    if "search" in typed and "search.sampler" not in typed:  # It outranks the sweep file.
        config.search.sampler = composer.compose([typed["search"]])[0].search.sampler
    elif listed and only_lists and "search.sampler" not in typed and config.search.sampler == "tpe":
        config.search.sampler = "grid"
    label = _label(composer, plain) or kept.label or ("multirun" if searched else "run")
    return Definition(config, space, kept.presets | presets, label, given=given, links=links)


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
        or (section in _PRESET_GROUPS and any(v[key] != first[key] for v in flat.values()))
    ]
    return {option: {key: values[key] for key in keys} for option, values in flat.items()}


def _split(definition: Definition) -> Iterator[tuple[list[Any], Definition]]:
    apart = {key: d for key, d in definition.space.items() if splits(key)}
    space = {key: d for key, d in definition.space.items() if key not in apart}
    if conditional := [key for key, dimension in apart.items() if dimension.condition]:
        raise BadInput(f"Each value of {conditional[0]} gets a sweep, so it can have no condition.")
    swept = definition.space.keys() - definition.presets.keys()
    links, notes = _without_the_invocations(definition.links, swept)
    links = {key: link for key, link in links.items() if key not in apart}
    for point in grid(apart):
        followers = resolved(following(links, point), definition.config, point) if point else {}
        config = with_values(definition.config, followers | point)
        searched = settled(space, config)
        part = dataclasses.replace(
            definition,
            config=config,
            space=searched,
            links=following(links, searched.keys() & swept),
            notes=(*definition.notes, *notes),
        )
        check(part)
        yield list(point.values()), part.lightened()


def _without_the_invocations(links: Links, swept: set[str]) -> tuple[Links, list[str]]:
    """A key such as `name` has one value for all trials. Also gives a note on each that tries."""
    followers = (key for key in following(links, swept) if not is_variable(key))
    fixed = [key for key in followers if role_of(key) is Role.INVOCATION]
    notes = [
        f"{key} is the same for all trials, so {links[key]} takes the value that is not swept."
        for key in fixed
    ]
    return {key: value for key, value in links.items() if key not in fixed}, notes


def _named_apart(parts: list[tuple[list[Any], Definition]]) -> list[Definition]:
    """Several sweeps under one `name` each get their own values added to it."""
    if len(parts) > 1:
        seen: Counter[str] = Counter()
        for values, definition in parts:
            if definition.config.name:
                stems = (slug(Path(str(value)).stem) for value in values)
                name = "-".join([definition.config.name, *stems])
                seen[name] += 1
                definition.config.name = name if seen[name] == 1 else f"{name}-{seen[name]}"
    return [definition for _, definition in parts]
