"""This module turns the overrides of a command line into the sweeps that they ask for.

`compose_sweeps` is the entry point, and `assemble` builds one definition. A command gives several
sweeps if it sweeps a config group such as `scenario`, or a key across whose values scores cannot be
compared.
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
    LENGTH_KEYS,
    NETWORK_KEYS,
    InheritedConfig,
    inherited_config,
    lasting_changes,
    names_a_scenario,
    without_paths,
)
from sweeps.config.formatting import as_written, quoted
from sweeps.config.hydra import sweeper_keys
from sweeps.config.hydra.compose import Composer
from sweeps.config.hydra.loader import DEFAULT_SOURCES, GROUPS, ConfigSources, HydraLoader
from sweeps.config.hydra.overrides import parse
from sweeps.config.interpolation import Interpolations, depending_on, resolve_for_trial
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
from sweeps.config.rllib_checks import check_rllib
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
from sweeps.config.validation import check, resolve_conditions, splits_sweep
from sweeps.errors import BadInput

PRESET_GROUPS = ("ppo", "model")
"""The options of these config groups can be searched within one sweep, like the values of a key."""
_LOCATION_KEYS = ("name", "output_dir")
_UNSPLIT_GROUPS = (*PRESET_GROUPS, "cluster", "tracking")
_RLLIB_CONFIG = "rllib.config"


def compose_sweeps(
    arguments: Sequence[str], multirun: bool = False, sources: ConfigSources = DEFAULT_SOURCES
) -> list[SweepConfig]:
    """Return the checked definition of each sweep that these Hydra overrides ask for.

    Args:
        arguments: The overrides, such as `ppo.lr=1e-3,3e-3`.
        multirun: Whether an override may list several values, as with `-m`.
        sources: Where to find config files and the parent sweep.

    Raises:
        BadInput: An override, a config file or the resulting definition is invalid.
    """
    composer = Composer(HydraLoader(sources))
    overrides = _last_per_key(parse(argument, multirun, composer.loader) for argument in arguments)
    if swept := [o for o in overrides if o.is_sweep_override() and o.is_hydra_override()]:
        raise BadInput(f"{swept[0].key_or_group} cannot be swept. Give it one value.")
    if not multirun and _asks_for_multirun(composer, overrides):
        return compose_sweeps(arguments, True, sources)
    if not multirun and (swept := [o for o in overrides if o.is_sweep_override()]):
        typed = str(swept[0].input_line).removeprefix("++")
        raise BadInput(
            f"{typed} lists several values. Add -m to sweep over them, "
            "or write a list as key=[a,b]."
        )
    parts = []
    for options, chosen in _split_by_groups(composer, overrides):
        translation = _translate_hydra_keys(composer, chosen)
        implied = [parse(argument, True, composer.loader) for argument in translation.overrides]
        for further, final in _split_by_groups(composer, _last_per_key([*implied, *chosen])):
            scenario = _scenario_of_rllib_config(composer, final, sources)
            definition = assemble(composer, [*scenario, *final], sources)
            may_change = {*definition.links, *(o.key_or_group for o in implied if o in final)}
            definition = dataclasses.replace(
                definition,
                notes=tuple(translation.notes),
                pinned_location={
                    k: get(definition.config, k) for k in _LOCATION_KEYS if k in may_change
                },
                directions=translation.directions,
            )
            for values, part in _split_by_keys(definition):
                parts.append(([*options, *further, *values], _completed(part, sources)))
    return _with_distinct_names(parts)


def assemble(composer: Composer, overrides: list[Override], sources: ConfigSources) -> SweepConfig:
    """Build one definition from overrides: its config, its search space and what the user set.

    The definition is not checked as a whole yet, and may still have to be split into several
    sweeps. `sources` supplies any parent sweep or saved scenario from which values are inherited.
    """
    plain, inherited = unswept(overrides), _inherited(composer, overrides, sources)
    searched = [override for override in overrides if override.is_sweep_override()]
    groups = {
        override.key_or_group: options_of(composer, override)
        for override in searched
        if override.key_or_group in PRESET_GROUPS
    }
    compose = functools.partial(composer.compose, searched=searched, inherited=inherited.values)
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
        if key not in typed and inherited.is_newly_searched(key)
    }
    for key in [*written, *(override.key_or_group for override in searched)]:
        if key not in groups and (key in GROUPS or role_of(key) is Role.INVOCATION):
            raise BadInput(f"{key} cannot be swept. Give it one value, and run a sweep for each.")
    swept: Space = {
        key: Choice(list(presets[key])) if key in groups else from_override(override)
        for key, override in ((override.key_or_group, override) for override in searched)
    }
    space = (
        inherited.space
        | {key: read_dimension(key, value) for key, value in written.items()}
        | swept
    )
    varying = space.keys() - groups.keys()
    for group, options in composed.items():
        for each in options.values():
            secrets = each.secrets | secrets
            if not each.secrets.items() <= secrets.items():
                raise BadInput(
                    f"The swept options of {group} set different secrets. Set one for all."
                )
        if any(
            depending_on(o.links, varying) != depending_on(links, varying) for o in options.values()
        ):
            raise BadInput(
                f"The swept options of {group} interpolate searched keys in different ways. "
                "Run a sweep for each."
            )
    config.search.space = {}
    given = _explicit_keys(composer, plain, searched, groups)
    if length := _length_key({*typed, *space}, given, config):
        outranked = {key: None for key in LENGTH_KEYS if key not in (length, "budget.steps")}
        config = with_values(config, outranked)
        # The steps that are computed from another key count as set too.
        given = ExplicitKeys(given.options, (*given.keys, "budget.steps"))
    given = ExplicitKeys(
        given.options, tuple(sorted({*given.keys, *inherited.given})), inherited.changes
    )
    listed = {key: dimension for key, dimension in space.items() if not splits_sweep(key)}
    typed_lists = space if inherited.was_a_grid else swept
    only_lists = all(isinstance(typed_lists.get(key), Choice) for key in listed)
    if "search" in typed and "search.sampler" not in typed:  # It overrides the sweep file.
        config.search.sampler = composer.compose([typed["search"]]).config.search.sampler
    elif listed and only_lists and "search.sampler" not in typed and config.search.sampler == "tpe":
        config.search.sampler = "grid"
    label = _sweep_label(composer, plain) or inherited.label or ("multirun" if searched else "run")
    presets = inherited.presets | presets
    return SweepConfig(config, space, presets, label, given=given, links=links, secrets=secrets)


def unswept(overrides: Sequence[Override]) -> list[Override]:
    """Return the overrides that give a single value."""
    return [override for override in overrides if not override.is_sweep_override()]


def options_of(composer: Composer, override: Override) -> list[Override]:
    """Return one override for each option that a swept config group lists."""
    options = ("null" if each is None else quoted(str(each)) for each in sweep_values(override))
    return [parse(f"{override.key_or_group}={each}", False, composer.loader) for each in options]


def _last_per_key(overrides: Iterable[Override]) -> list[Override]:
    """Keep only the last override of each key, as Hydra does.

    `make sweep` relies on this, because it puts its own `sweep=` first.
    """
    return list({override.key_or_group: override for override in overrides}.values())


def _asks_for_multirun(composer: Composer, overrides: Sequence[Override]) -> bool:
    return composer.hydra_values(unswept(overrides)).get(sweeper_keys.MODE) == RunMode.MULTIRUN


def _translate_hydra_keys(
    composer: Composer, overrides: Sequence[Override]
) -> sweeper_keys.Translation:
    """Translate the `hydra.*` keys that the overrides and the user's files set into our keys."""
    plain, typed = unswept(overrides), {override.key_or_group for override in overrides}
    values = composer.hydra_values(plain)
    written = composer.written(plain).keys if values else set()
    is_swept = len(plain) < len(overrides) or values.get(sweeper_keys.MODE) == RunMode.MULTIRUN
    return sweeper_keys.translate(values, typed, written, is_swept or "sweep" in typed)


def _split_by_groups(
    composer: Composer, overrides: list[Override]
) -> Iterator[tuple[list[Any], list[Override]]]:
    """Split a command that sweeps config groups, such as `scenario`, into separate sweeps.

    For each combination of the groups' options, this yields the options' names and all the
    overrides of that sweep. The groups in `_UNSPLIT_GROUPS`, such as `ppo`, stay as they are.
    `rllib.config` splits as a group does, since each of its values may choose the scenario.
    """
    splitting = [
        override
        for override in overrides
        if override.is_sweep_override()
        and (composer.loader.is_group(key := override.key_or_group) or key == _RLLIB_CONFIG)
        and key not in _UNSPLIT_GROUPS
    ]
    others = [override for override in overrides if override not in splitting]
    for chosen in itertools.product(*(options_of(composer, override) for override in splitting)):
        yield [override.value() for override in chosen], [*others, *chosen]


def _scenario_of_rllib_config(
    composer: Composer, overrides: list[Override], sources: ConfigSources
) -> list[Override]:
    """Return the override `scenario=gym` if the command names an RLlib config with an environment.

    The list is empty if it does not, or if the command chooses a kind of scenario itself.
    """
    written = composer.written(plain := unswept(overrides))
    is_chosen = "scenario" in written.options or "scenario.kind" in written.paths
    if is_chosen or _RLLIB_CONFIG not in written.paths or sources.read_script is None:
        return []
    target, files = composer.values_of(plain, [_RLLIB_CONFIG, "scenario.files"]).values()
    has_env = target and sources.read_script(target, files or ()).env
    return [parse("scenario=gym", False, composer.loader)] if has_env else []


def _completed(definition: SweepConfig, sources: ConfigSources) -> SweepConfig:
    """Return a definition with what it needs of its RLlib config, and its length in steps."""
    config = definition.config
    if config.rllib.config and sources.read_script:
        script = sources.read_script(config.rllib.config, config.scenario.files or ())
        definition = dataclasses.replace(definition, script=script.for_sweep(definition.space))
        check_rllib(definition, script)
    if config.budget.iterations:
        steps = {"budget.steps": definition.trial_config({}).budget.steps}
        definition = dataclasses.replace(definition, config=with_values(config, steps))
    return definition.with_light_evaluation()


def _split_by_keys(definition: SweepConfig) -> Iterator[tuple[list[Any], SweepConfig]]:
    """Split a definition by the searched keys across whose values scores cannot be compared.

    For each combination of those keys' values, this yields the values and a checked sweep in which
    they are fixed. `splits_sweep` says which keys these are.
    """
    splitting = {key: d for key, d in definition.space.items() if splits_sweep(key)}
    space = {key: d for key, d in definition.space.items() if key not in splitting}
    if conditional := [key for key, dimension in splitting.items() if dimension.condition]:
        raise BadInput(f"{conditional[0]} takes no condition, as each value gets its own sweep.")
    swept = definition.space.keys() - definition.presets.keys()
    links, notes = _drop_invocation_links(definition.links, swept)
    links = {key: link for key, link in links.items() if key not in splitting}
    for point in grid(splitting):
        dependent = (
            resolve_for_trial(depending_on(links, point), definition.config, point) if point else {}
        )
        values, secrets = concealed(dependent | point, definition.secrets)
        config = with_values(definition.config, values)
        searched = resolve_conditions(space, config)
        part = dataclasses.replace(
            definition,
            config=config,
            space=searched,
            links=depending_on(links, searched.keys() & swept),
            notes=(*definition.notes, *notes),
            secrets=secrets,
        )
        check(part)
        yield [values[key] for key in point], part


def _drop_invocation_links(
    links: Interpolations, swept: set[str]
) -> tuple[Interpolations, list[str]]:
    """Drop the interpolations by which a key such as `name` would depend on a swept key.

    Keys with `Role.INVOCATION` have one value for all trials.

    Returns:
        The other interpolations, and a note to the user for each one that was dropped.
    """
    dependent_keys = (key for key in depending_on(links, swept) if not is_variable(key))
    fixed = [key for key in dependent_keys if role_of(key) is Role.INVOCATION]
    notes = [
        f"{key} is the same for all trials, so {links[key]} in it ignores the swept values."
        for key in fixed
    ]
    return {key: value for key, value in links.items() if key not in fixed}, notes


def _with_distinct_names(parts: list[tuple[list[Any], SweepConfig]]) -> list[SweepConfig]:
    """Return the sweeps, with each one's swept values added to a `name` that several share."""
    if len(parts) == 1:
        return [parts[0][1]]
    every_value = [value for values, _ in parts for value in values]
    names, name_parts, named = Counter[str](), [], []
    for values, definition in parts:
        if name := definition.config.name:
            labels = [_name_part(value, every_value) for value in values]
            definition.config.name = numbered([name, *labels], names)
            name_parts.append([name, *values])
            definition = dataclasses.replace(definition, name_parts=[*name_parts])
        named.append(definition)
    return named


def _name_part(value: Any, every_value: list[Any]) -> str:
    """Return a swept value as part of a sweep's name.

    A number is written in full. A path is reduced to its file's stem and the folders in which it
    differs from the other paths in `every_value`.
    """
    if isinstance(value, list):
        return slug("_".join(_name_part(each, value) for each in value))
    if not (isinstance(value, str) and value.endswith(("cfg", ".xml", ".gz"))):
        return slug(as_written(value).removesuffix(".0"))
    path = Path(value)
    alike = [each for each in map(Path, map(str, every_value)) if each.stem == path.stem]
    distinct = [part for part in path.parent.parts if any(part not in each.parts for each in alike)]
    return slug("_".join([*distinct, path.stem]))


def _inherited(
    composer: Composer, overrides: list[Override], sources: ConfigSources
) -> InheritedConfig:
    """Return the config values and search space that a new sweep takes over from earlier work.

    They come from the parent sweep that `extends` names. If `sources` holds a saved policy's
    `scenario` values and the overrides choose no scenario, those values are inherited instead. With
    neither, the result is empty.
    """
    plain = unswept(overrides)
    written = composer.written(plain)
    if any(o.key_or_group == "extends" and o.is_sweep_override() for o in overrides):
        raise BadInput("extends cannot be swept. Give it one value, and run a sweep for each.")
    searched = [override for override in overrides if override.is_sweep_override()]
    paths = written.leaves | {IN_THE_SPACE + override.key_or_group for override in searched}
    if sources.scenario and not names_a_scenario(paths, {*written.options, *_keys(searched)}):
        return InheritedConfig(without_paths(sources.scenario, paths))
    if "extends" not in written.keys or sources.read_parent is None:
        return InheritedConfig()
    where = composer.values_of(plain, ["extends", "output_dir", "name"])
    if where["extends"] is None:
        return InheritedConfig()
    changes = lasting_changes(paths, written.options)
    parent = sources.read_parent(where["extends"], where["output_dir"], where["name"], changes)
    # An option that the parent chose too is no change, so its shipped values replace nothing.
    new = {g: o for g, o in written.options.items() if parent.given.options.get(g) != o}
    paths |= composer.leaves_of_options(plain, new)
    for override in (each for each in searched if each.key_or_group in PRESET_GROUPS):
        for option in options_of(composer, override):
            paths |= composer.leaves_of_options(
                [option], {option.key_or_group: str(option.value())}
            )
    kind = ["scenario.kind"] if "scenario" in new or "scenario.kind" in paths else []
    networks = composer.values_of(plain, [*kind, *(key for key in NETWORK_KEYS if key in paths)])
    return dataclasses.replace(inherited_config(parent, paths, new, networks), changes=changes)


def _keys(overrides: Sequence[Override]) -> set[str]:
    return {override.key_or_group for override in overrides}


def _sweep_label(composer: Composer, plain: list[Override]) -> str | None:
    """Return the text that begins the sweep's default name, or None if no file provides one.

    It is the name of the sweep file, or else of the last option chosen from a user's own group, or
    else of the config file of the user's that Hydra starts from. `plain` holds the overrides that
    give a single value.
    """
    loader = composer.loader
    chosen = [o for o in plain if loader.is_group(o.key_or_group) and isinstance(o.value(), str)]
    sweep = [o for o in chosen if o.key_or_group == "sweep"]
    if named := sweep or [o for o in chosen if o.key_or_group not in GROUPS]:
        return composer.option_name(named[-1])
    return loader.user_primary.stem if loader.user_primary else None


def _length_key(outright: set[str], given: ExplicitKeys, config: Config) -> str | None:
    """Return which of `LENGTH_KEYS` sets the length of a trial, or None if the user set none.

    `outright` holds the keys that are typed on the command line or searched. Those take precedence
    over the user's files, which take precedence over the shipped files. `given` records the keys
    that the user set anywhere. Raise `BadInput` if two of the keys are in `outright`.
    """
    typed = [key for key in reversed(LENGTH_KEYS) if key in outright]
    if len(typed) > 1:
        raise BadInput(f"{typed[0]} and {typed[1]} say the same thing. Leave one out.")
    written = (key for key in LENGTH_KEYS if key in given.keys and get(config, key) is not None)
    return next(iter(typed), None) or next(written, None)


def _explicit_keys(
    composer: Composer,
    plain: list[Override],
    searched: list[Override],
    groups: dict[str, list[Override]],
) -> ExplicitKeys:
    """Return the keys and group options that the user chose, in overrides and in their own files.

    `plain` holds the overrides with one value, `searched` those that sweep a key, and `groups` one
    override for each option of each swept config group.
    """
    written = composer.written(plain)
    keys = written.keys | {override.key_or_group for override in searched}
    for option in itertools.chain(*groups.values()):
        keys |= composer.written([option]).keys
    shaping = {g: o for g, o in written.options.items() if g not in ("cluster", "tracking")}
    return ExplicitKeys(shaping, tuple(sorted(key for key in keys if not is_variable(key))))


def _presets(group: str, configs: dict[str, Config]) -> dict[str, dict[str, Any]]:
    """Return the values, by dotted key, that each option of a swept config group sets.

    `configs` maps each option to the config composed with it. The values are those of the group's
    section, except keys that the oldest stored sweeps lack (`Trait.LATER`), and of every `ppo` or
    `model` key in which the options differ.
    """
    flat = {option: as_flat(config) for option, config in configs.items()}
    first = next(iter(flat.values()))
    keys = [
        key
        for key in first
        if ((section := key.partition(".")[0]) == group and Trait.LATER not in KEYS[key].traits)
        or (section in PRESET_GROUPS and any(v[key] != first[key] for v in flat.values()))
    ]
    return {option: {key: values[key] for key in keys} for option, values in flat.items()}
