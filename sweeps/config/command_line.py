"""From the overrides on a command line to the sweeps that they ask for."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.types import RunMode

from sweeps.config.conditions import settled
from sweeps.config.formatting import as_written
from sweeps.config.hydra import sweeper_keys
from sweeps.config.hydra.compose import Composer
from sweeps.config.hydra.loader import Library
from sweeps.config.hydra.multirun import PRESET_GROUPS, assemble, options_of, unswept
from sweeps.config.hydra.overrides import parse
from sweeps.config.interpolation import Links, following, resolved
from sweeps.config.keys import concealed, get, is_variable, role_of, with_values
from sweeps.config.roles import Role
from sweeps.config.search_space import grid
from sweeps.config.sources import USUAL_SOURCES, Sources
from sweeps.config.sweep_config import Definition, slug
from sweeps.config.validation import check, splits
from sweeps.errors import BadInput

_WHEREABOUTS = ("name", "output_dir")
_UNSPLIT_GROUPS = (*PRESET_GROUPS, "cluster", "tracking")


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
            definition = assemble(composer, final, sources)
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
        values, secrets = concealed(followers | point, definition.secrets)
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
        yield [values[key] for key in point], part.lightened()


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
    """Add each sweep's own values to its name, where one `name` is given for several sweeps."""
    if len(parts) == 1:
        return [parts[0][1]]
    every_value = [value for values, _ in parts for value in values]
    names, former_names, named = Counter[str](), Counter[str](), []
    for values, definition in parts:
        if name := definition.config.name:
            labels = [_label_of(value, every_value) for value in values]
            definition.config.name = _numbered([name, *labels], names)
            stems = [slug(Path(str(value)).stem) for value in values]
            former_name = _numbered([name, *stems], former_names)
            definition = dataclasses.replace(definition, former_name=former_name)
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


def _numbered(words: list[str], seen: Counter[str]) -> str:
    name = "-".join(words)
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}-{seen[name]}"
