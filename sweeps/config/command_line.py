"""From the overrides on a command line to the sweeps that they ask for."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from sweeps.config.composer import GROUPS, Composer
from sweeps.config.conditions import settled
from sweeps.config.deadline import due
from sweeps.config.definition import Definition, Given, slug
from sweeps.config.keys import KEYS, OPEN_KEYS, as_flat, flatten, role_of, with_values
from sweeps.config.roles import Role, Trait
from sweeps.config.schema import Config
from sweeps.config.space import (
    Choice,
    Space,
    from_override,
    grid,
    read_dimension,
    sweep_values,
)
from sweeps.config.spelling import quoted
from sweeps.errors import BadInput

_SPLITTING_GROUPS = ("sweep", "scenario", "search")
_PRESET_GROUPS = ("ppo", "model")
_LONGEST_NAME_BYTES = 200


def define(
    arguments: Sequence[str], multirun: bool = False, config_dir: str | None = None
) -> list[Definition]:
    composer = Composer(config_dir)
    parsed = [composer.parse(argument, multirun) for argument in arguments]
    # As in Hydra, the last word on a key counts. `make sweep` puts its own sweep= first.
    overrides = list({override.key_or_group: override for override in parsed}.values())
    swept = [override for override in overrides if override.is_sweep_override()]
    if swept and not multirun:
        raise BadInput(
            f"{swept[0].input_line} lists several values. Add -m to sweep over them, "
            "or write a list as key=[a,b]."
        )
    plain = [override for override in overrides if not override.is_sweep_override()]
    splitting = [override for override in swept if override.key_or_group in _SPLITTING_GROUPS]
    searched = [override for override in swept if override not in splitting]
    parts = []
    for chosen in itertools.product(*(_options(composer, override) for override in splitting)):
        definition = _define_one(composer, [*plain, *chosen], searched)
        parts += [
            ([*(override.value() for override in chosen), *values], part)
            for values, part in _split(definition)
        ]
    return _named_apart(parts)


def _splits(key: str) -> bool:
    """Scores do not compare across such a key's values, so each gets a sweep of its own."""
    return role_of(key) in (Role.TRAFFIC, Role.SEARCH)


def _options(composer: Composer, override: Override) -> list[Override]:
    key = override.key_or_group
    return [composer.parse(f"{key}={quoted(str(o))}", False) for o in sweep_values(override)]


def _define_one(composer: Composer, plain: list[Override], searched: list[Override]) -> Definition:
    groups = {
        override.key_or_group: _options(composer, override)
        for override in searched
        if override.key_or_group in _PRESET_GROUPS
    }
    config = composer.compose([*plain, *(options[0] for options in groups.values())])
    presets = {
        group: _presets(group, {str(o.value()): composer.compose([*plain, o]) for o in options})
        for group, options in groups.items()
    }
    typed = {override.key_or_group: override for override in plain}
    written = {
        key: value
        for key, value in flatten(config.search.space, whole=KEYS.keys() - OPEN_KEYS).items()
        if key not in typed
    }
    for key in [*written, *(override.key_or_group for override in searched)]:
        if key not in groups and (key in GROUPS or role_of(key) is Role.INVOCATION):
            raise BadInput(f"{key} cannot be swept. Give it one value, and run a sweep for each.")
    swept: Space = {
        key: Choice(list(presets[key])) if key in groups else from_override(override)
        for key, override in ((override.key_or_group, override) for override in searched)
    }
    space = {key: read_dimension(key, value) for key, value in written.items()} | swept
    config.search.space = {}
    given = _given(composer, plain, searched, groups)
    if _counts_in_steps({*typed, *space}, given):
        config.budget.episodes = None
    elif "budget.episodes" in given.keys:  # The steps that they come to are the user's too.
        given = Given(given.options, (*given.keys, "budget.steps"))
    listed = {key: dimension for key, dimension in space.items() if not _splits(key)}
    only_lists = all(isinstance(swept.get(key), Choice) for key in listed)
    if "search" in typed and "search.sampler" not in typed:  # It outranks the sweep file.
        config.search.sampler = composer.compose([typed["search"]]).search.sampler
    elif listed and only_lists and "search.sampler" not in typed and config.search.sampler == "tpe":
        config.search.sampler = "grid"
    label = typed["sweep"].value() if "sweep" in typed else None
    return Definition(
        config,
        space,
        presets,
        str(label or ("multirun" if searched else "run")),
        given=given,
    )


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
    options, keys = composer.written(plain)
    keys |= {override.key_or_group for override in searched}
    for option in itertools.chain(*groups.values()):
        keys |= composer.written([option])[1]
    shaping = {g: option for g, option in options.items() if g not in ("cluster", "tracking")}
    return Given(shaping, tuple(sorted(keys)))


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
    apart = {key: d for key, d in definition.space.items() if _splits(key)}
    space = {key: d for key, d in definition.space.items() if key not in apart}
    if conditional := [key for key, dimension in apart.items() if dimension.condition]:
        raise BadInput(f"Each value of {conditional[0]} gets a sweep, so it can have no condition.")
    for point in grid(apart):
        config = with_values(definition.config, point)
        part = dataclasses.replace(definition, config=config, space=settled(space, config))
        _check(part)
        yield list(point.values()), part.lightened()


def _check(definition: Definition) -> None:
    """Try every listed value and both ends of every range."""
    config = definition.config
    for variant in definition.variants():
        _check_lean(variant)
    if config.search.sampler == "grid":
        grid(definition.space)
    _check_addresses(config)
    if config.budget.deadline:
        due(config.budget.deadline, datetime.now())
    if not config.model.module and (config.model.args or _has_model_args(definition)):
        raise BadInput("model.args go to your own model. Name it: model.module=my_file:MyModel.")
    name = config.name
    if name and (
        name in (".", "..")
        or "/" in name
        or name.startswith("mlflow.db")
        or not name.isprintable()
        or len(name.encode()) > _LONGEST_NAME_BYTES
    ):
        raise BadInput(
            f"name is {name!r}, which cannot be a folder's name. Use a short name with no slash, "
            "and output_dir for where it goes."
        )


def _check_lean(config: Config) -> None:
    if config.model.lean and (config.scenario.kind != "signals" or config.model.module):
        raise BadInput(
            "model.lean works on the built-in model of signal control alone. Leave it out, or "
            "set model.lean=0 if the sweep's file searches it."
        )


def _has_model_args(definition: Definition) -> bool:
    searched = definition.space
    return "model.module" not in searched and any(key.startswith("model.args") for key in searched)


def _check_addresses(config: Config) -> None:
    """Without repeating them, since they may hold a password."""
    if "://" in (config.cluster.address or ""):
        raise BadInput(
            "cluster.address is a URL, but needs the head's host:port, on a machine of the "
            "cluster. From anywhere else, use `sweeps submit --address URL`."
        )
    uri = config.tracking.uri or ""
    credentials = "" if uri.startswith("sqlite:") else uri.partition("://")[2].rpartition("@")[0]
    if "***" in uri:
        raise BadInput("tracking.uri has *** where a secret was hidden. Write the real value.")
    if re.search(r"[\s/#?]", credentials):
        raise BadInput(
            "The credentials in tracking.uri have a space, /, # or ?. Percent-encode them, or "
            "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD instead."
        )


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
