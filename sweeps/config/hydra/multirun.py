"""One definition from its overrides: the config, the space and what the user wrote.

From the overrides on a command line to the sweeps that they ask for.
"""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.types import RunMode

from sweeps.config.extends import (
    NETWORKS,
    InheritedConfig,
    changes_in,
    inherited_config,
    names_a_scenario,
    unwritten,
)
from sweeps.config.formatting import as_written, quoted
from sweeps.config.hydra import sweeper_keys
from sweeps.config.hydra.compose import Composer
from sweeps.config.hydra.loader import DEFAULT_SOURCES, GROUPS, ConfigSources, HydraLoader
from sweeps.config.hydra.overrides import parse
from sweeps.config.interpolation import Interpolations, following, resolved
from sweeps.config.keys import (
    KEYS,
    OPEN_KEYS,
    as_flat,
    concealed,
    flatten,
    get,
    is_variable,
    role_of,
    with_values,
)
from sweeps.config.schema import Config, Role, Trait
from sweeps.config.search_space import (
    IN_THE_SPACE,
    Choice,
    Space,
    from_override,
    grid,
    read_dimension,
    sweep_values,
)
from sweeps.config.sweep_config import ExplicitKeys, SweepConfig, numbered, slug
from sweeps.config.validation import check, settled, splits
from sweeps.errors import BadInput

PRESET_GROUPS = ("ppo", "model")
_LOCATION_KEYS = ("name", "output_dir")
_UNSPLIT_GROUPS = (*PRESET_GROUPS, "cluster", "tracking")


def compose_sweeps(
    arguments: Sequence[str], multirun: bool = False, sources: ConfigSources = DEFAULT_SOURCES
) -> list[SweepConfig]:
    composer = Composer(HydraLoader(sources))
    overrides = _last_words(parse(argument, multirun, composer.library) for argument in arguments)
    if swept := [o for o in overrides if o.is_sweep_override() and o.is_hydra_override()]:
        raise BadInput(f"{swept[0].key_or_group} cannot be swept. Give it one value.")
    if not multirun and _asks_for_multirun(composer, overrides):
        return compose_sweeps(arguments, True, sources)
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
            definition = assemble(composer, final, sources)
            unsteady = {*definition.links, *(o.key_or_group for o in implied if o in final)}
            definition = dataclasses.replace(
                definition,
                notes=tuple(said.notes),
                pinned_location={
                    k: get(definition.config, k) for k in _LOCATION_KEYS if k in unsteady
                },
                direction=said.direction,
            )
            parts += [([*options, *further, *values], part) for values, part in _split(definition)]
    return _named_apart(parts)


def _last_words(overrides: Iterable[Override]) -> list[Override]:
    """As in Hydra, the last word on a key counts. `make sweep` puts its own sweep= first."""
    return list({override.key_or_group: override for override in overrides}.values())


def _asks_for_multirun(composer: Composer, overrides: Sequence[Override]) -> bool:
    return composer.hydra_values(unswept(overrides)).get(sweeper_keys.MODE) == RunMode.MULTIRUN


def _hydra_says(composer: Composer, overrides: Sequence[Override]) -> sweeper_keys.Translation:
    plain, typed = unswept(overrides), {override.key_or_group for override in overrides}
    values = composer.hydra_values(plain)
    written = composer.written(plain).keys if values else set()
    is_swept = len(plain) < len(overrides) or values.get(sweeper_keys.MODE) == RunMode.MULTIRUN
    return sweeper_keys.translate(values, typed, written, is_swept or "sweep" in typed)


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
    for chosen in itertools.product(*(options_of(composer, override) for override in splitting)):
        yield [override.value() for override in chosen], [*others, *chosen]


def _split(definition: SweepConfig) -> Iterator[tuple[list[Any], SweepConfig]]:
    apart = {key: d for key, d in definition.space.items() if splits(key)}
    space = {key: d for key, d in definition.space.items() if key not in apart}
    if conditional := [key for key, dimension in apart.items() if dimension.condition]:
        raise BadInput(f"Each value of {conditional[0]} gets a sweep, so it can have no condition.")
    swept = definition.space.keys() - definition.presets.keys()
    links, notes = _without_the_invocations(definition.links, swept)
    links = {key: link for key, link in links.items() if key not in apart}
    for point in grid(apart):
        dependent_keys = (
            resolved(following(links, point), definition.config, point) if point else {}
        )
        values, secrets = concealed(dependent_keys | point, definition.secrets)
        config = with_values(definition.config, values)
        searched = settled(space, config)
        part = dataclasses.replace(
            definition,
            config=config,
            space=searched,
            links=following(links, searched.keys() & swept),
            notes=(*definition.notes, *notes),
            secrets=secrets,
        )
        check(part)
        yield [values[key] for key in point], part.with_light_evaluation()


def _without_the_invocations(
    links: Interpolations, swept: set[str]
) -> tuple[Interpolations, list[str]]:
    """A key such as `name` has one value for all trials. Also gives a note on each that tries."""
    dependent_keys = (key for key in following(links, swept) if not is_variable(key))
    fixed = [key for key in dependent_keys if role_of(key) is Role.INVOCATION]
    notes = [
        f"{key} is the same for all trials, so {links[key]} takes the value that is not swept."
        for key in fixed
    ]
    return {key: value for key, value in links.items() if key not in fixed}, notes


def _named_apart(parts: list[tuple[list[Any], SweepConfig]]) -> list[SweepConfig]:
    """Add each sweep's own values to its name, where one `name` is given for several sweeps."""
    if len(parts) == 1:
        return [parts[0][1]]
    every_value = [value for values, _ in parts for value in values]
    names, name_parts, named = Counter[str](), [], []
    for values, definition in parts:
        if name := definition.config.name:
            labels = [_label_of(value, every_value) for value in values]
            definition.config.name = numbered([name, *labels], names)
            name_parts.append([name, *values])
            definition = dataclasses.replace(definition, name_parts=[*name_parts])
        named.append(definition)
    return named


def _label_of(value: Any, every_value: list[Any]) -> str:
    """Return a number in full, and of a path the part in which it differs from the others."""
    if isinstance(value, list):
        return slug("_".join(_label_of(each, value) for each in value))
    if not (isinstance(value, str) and value.endswith(("cfg", ".xml", ".gz"))):
        return slug(as_written(value).removesuffix(".0"))
    path = Path(value)
    alike = [each for each in map(Path, map(str, every_value)) if each.stem == path.stem]
    own = [part for part in path.parent.parts if any(part not in each.parts for each in alike)]
    return slug("_".join([*own, path.stem]))


def assemble(composer: Composer, overrides: list[Override], sources: ConfigSources) -> SweepConfig:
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
        given = ExplicitKeys(given.options, (*given.keys, "budget.steps"))
    given = ExplicitKeys(given.options, tuple(sorted({*given.keys, *kept.given})), kept.changes)
    listed = {key: dimension for key, dimension in space.items() if not splits(key)}
    typed_lists = space if kept.was_a_grid else swept
    only_lists = all(isinstance(typed_lists.get(key), Choice) for key in listed)
    if "search" in typed and "search.sampler" not in typed:  # It outranks the sweep file.
        config.search.sampler = composer.compose([typed["search"]]).config.search.sampler
    elif listed and only_lists and "search.sampler" not in typed and config.search.sampler == "tpe":
        config.search.sampler = "grid"
    label = _label(composer, plain) or kept.label or ("multirun" if searched else "run")
    presets = kept.presets | presets
    return SweepConfig(config, space, presets, label, given=given, links=links, secrets=secrets)


def unswept(overrides: Sequence[Override]) -> list[Override]:
    return [override for override in overrides if not override.is_sweep_override()]


def options_of(composer: Composer, override: Override) -> list[Override]:
    lines = (f"{override.key_or_group}={quoted(str(option))}" for option in sweep_values(override))
    return [parse(line, False, composer.library) for line in lines]


def _kept(composer: Composer, overrides: list[Override], sources: ConfigSources) -> InheritedConfig:
    """Return what the sweep keeps of the one that it extends, or of a policy's scenario."""
    plain = unswept(overrides)
    written = composer.written(plain)
    if any(o.key_or_group == "extends" and o.is_sweep_override() for o in overrides):
        raise BadInput("extends cannot be swept. Give it one value, and run a sweep for each.")
    searched = [override for override in overrides if override.is_sweep_override()]
    paths = written.leaves | {IN_THE_SPACE + override.key_or_group for override in searched}
    if sources.scenario and not names_a_scenario(paths, {*written.options, *_keys(searched)}):
        return InheritedConfig(unwritten(sources.scenario, paths))
    if "extends" not in written.keys or sources.earlier is None:
        return InheritedConfig()
    where = composer.values_of(plain, ["extends", "output_dir", "name"])
    if where["extends"] is None:
        return InheritedConfig()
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
    return dataclasses.replace(inherited_config(earlier, paths, new, networks), changes=changes)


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


def _counts_in_steps(outright: set[str], given: ExplicitKeys) -> bool:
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
) -> ExplicitKeys:
    written = composer.written(plain)
    keys = written.keys | {override.key_or_group for override in searched}
    for option in itertools.chain(*groups.values()):
        keys |= composer.written([option]).keys
    shaping = {g: o for g, o in written.options.items() if g not in ("cluster", "tracking")}
    return ExplicitKeys(shaping, tuple(sorted(key for key in keys if not is_variable(key))))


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
