"""This module composes one checked `Config` from Hydra overrides.

It also finds out which keys the user set, and words errors in terms of the user's keys and files.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

import yaml
from hydra.core.default_element import GroupDefault
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sweeps.config.formatting import is_id_like_a_number, quoted
from sweeps.config.hydra.loader import GROUPS, SHIPPED, ConfigFile, HydraLoader, is_shipped
from sweeps.config.interpolation import Interpolations, interpolations_in, references, values_in
from sweeps.config.keys import (
    KEYS,
    OPEN_KEYS,
    checked,
    concealed,
    flatten,
    is_user_key,
    is_variable,
    require_key,
    with_values,
)
from sweeps.config.notify_addresses import conceal_addresses
from sweeps.config.schema import Config
from sweeps.config.search_space import IN_THE_SPACE, from_override, read_dimension
from sweeps.config.secrets import NOTIFY, Secrets
from sweeps.errors import BadInput, first_lines

_KEYS_WITH_IDS = {"lights", "env_config", "existing", "args", "reward_args", "observation_args"}
"""The values under these keys may be SUMO ids."""
_PLUGIN_KEYS = ("hydra.sweeper._target_", "hydra.sweeper.sampler._target_")


@dataclass(frozen=True)
class UserOverrides:
    """UserOverrides lists the dotted keys that the user set, and the group options they chose.

    It covers both the command line and the user's own config files.
    """

    options: dict[str, str]
    """This maps each config group to the option that the user chose."""
    paths: set[str]
    """These are the dotted keys that are set. A mapping such as `model.args` is one path.

    The path of a key that a file searches begins with `search.space`.
    """
    leaves: set[str]
    """These are like `paths`, but with each entry of a mapping in place of the mapping."""

    @property
    def keys(self) -> set[str]:
        """Return the keys that are set or searched, without the prefix `search.space`."""
        return {path.removeprefix(IN_THE_SPACE) for path in self.paths}


class Composed(NamedTuple):
    """A Composed holds a checked config, its unresolved interpolations and its secrets."""

    config: Config
    links: Interpolations
    secrets: Secrets


class Composer:
    """A Composer composes configs from overrides, and reports which keys and files they use."""

    def __init__(self, loader: HydraLoader) -> None:
        self.loader = loader

    def compose(
        self,
        overrides: Sequence[Override],
        searched: Sequence[Override] = (),
        inherited: Mapping[str, Any] | None = None,
    ) -> Composed:
        """Compose the config that these overrides give, check it and conceal its secrets.

        Args:
            overrides: The overrides that give a single value.
            searched: The sweep overrides, to whose keys an interpolation may refer.
            inherited: The parent sweep's values, which replace the composed ones.
        """
        composed, files = self._load(overrides), self._files(overrides)
        for key, value in (inherited or {}).items():
            OmegaConf.update(composed, key, value, merge=key in OPEN_KEYS, force_add=True)
        unresolved = cast(dict[str, Any], OmegaConf.to_container(composed))
        leaves = flatten(unresolved, whole=())
        named = {name for key, value in leaves.items() for name in references(key, value)}
        del unresolved["hydra"]
        try:
            _set_typical_values(composed, set(filter(is_user_key, named - leaves.keys())), searched)
            # An unknown section that no interpolation uses is a mistake, so it gets checked.
            variables = {name.partition(".")[0] for name in named if is_variable(name)}
            wanted = [top for top in unresolved if top not in variables]
            links = interpolations_in(unresolved)
            links.pop(NOTIFY, None)  # Its unresolved text is secret too.
            notify, secrets = conceal_addresses(_resolved(composed, [NOTIFY])[NOTIFY])
            # A variable such as `feed_token` passes its secret on to the keys that use it.
            used_variables = sorted(filter(is_variable, named & {*links}))
            _, secrets = concealed(_resolved(composed, used_variables), secrets)
            values = flatten(_resolved(composed, wanted)) | {NOTIFY: notify}
            values, secrets = concealed(values, secrets)
            self._refuse_stray_sections(values)
            return Composed(with_values(Config(), values), concealed(links, secrets)[0], secrets)
        except BadInput as error:
            typed = any(f"{o.key_or_group} " in f"{error}".replace(". ", " ") for o in overrides)
            raise BadInput(f"{files}: {error}" if files and not typed else str(error)) from None

    def written(self, overrides: Sequence[Override]) -> UserOverrides:
        """Return the keys and options that these overrides and the user's config files set."""
        choices = filter(self._chooses_option, overrides)
        options = {override.key_or_group: self.option_name(override) for override in choices}
        typed = [override for override in overrides if not self._chooses_option(override)]
        keys = {override.key_or_group for override in typed}
        leaves = {leaf for o in typed for leaf in _leaves_of({o.key_or_group: o.value()})}
        for used in self._user_files(overrides):
            keys |= set(flatten(_values_of(used), whole=KEYS.keys() - {"search.space"}))
            leaves |= _leaves_of(_values_of(used))
            _refuse_misread_ids(used)
            for chosen in used.file.defaults_list or ():
                if isinstance(chosen, GroupDefault):
                    options.setdefault(str(chosen.group).lstrip("/"), str(chosen.value))
                elif not chosen.is_self():
                    options[f"file {chosen.get_name()}"] = "included"
        return UserOverrides(options, keys, leaves)

    def leaves_of_options(
        self, overrides: Sequence[Override], options: Mapping[str, str]
    ) -> set[str]:
        """Return the dotted keys that the config files of the chosen group options set.

        `options` maps each config group to its chosen option. Shipped files and the user's both
        count.
        """
        names = {f"{group}/{option}" for group, option in options.items()}
        chosen = [used for used in self.used(overrides) if used.name in names] if names else []
        return {leaf for used in chosen for leaf in _leaves_of(_values_of(used))}

    def values_of(self, overrides: Sequence[Override], keys: Sequence[str]) -> dict[str, Any]:
        """Return the checked values of these keys, without resolving or checking any other key."""
        found = _resolved(self._load(overrides), keys) if keys else {}
        return {key: checked(key, value) for key, value in found.items()}

    def hydra_values(self, overrides: Sequence[Override]) -> dict[str, Any]:
        """Return the `hydra.*` values that the user set, with the chosen sweeper and sampler."""
        written = self.written(overrides)
        keys = {key for key in written.keys if key.startswith("hydra.")}
        if not any(name.startswith("hydra") for name in (*written.keys, *written.options)):
            return {}
        composed = self._load(overrides)
        sections = {".".join(key.split(".")[:3]) for key in keys}
        sections.update(_PLUGIN_KEYS)
        values = flatten(_resolved(composed, sorted(sections)), whole=())
        wanted = (*keys, *_PLUGIN_KEYS)
        return {k: v for k, v in values.items() if any(f"{k}.".startswith(f"{w}.") for w in wanted)}

    def used(self, overrides: Sequence[Override]) -> list[ConfigFile]:
        """Return the config files that Hydra merges for these overrides, in order."""
        return self.loader.used(self._lines(overrides), self._files(overrides))

    def option_name(self, override: Override) -> str:
        """Return the option that a group's override chooses, or the file's stem for a path."""
        option = str(override.value())
        is_path = self.loader.option_for(override.key_or_group, option) != option
        return Path(option).stem if is_path else option

    def _chooses_option(self, override: Override) -> bool:
        return self.loader.is_group(override.key_or_group)

    def _user_files(self, overrides: Sequence[Override]) -> list[ConfigFile]:
        """Return the user's own files among those that Hydra merges for these overrides."""
        chosen = (f"{o.key_or_group}/{o.value()}" for o in overrides if self._chooses_option(o))
        has_user_files = len(self.loader.folders) > 1 or self.loader.user_primary
        if not has_user_files and SHIPPED.issuperset(chosen):
            return []
        return [used for used in self.used(overrides) if used.users_path]

    def _load(self, overrides: Sequence[Override]) -> DictConfig:
        """Return Hydra's unresolved config, after refusing overrides of keys that do not exist."""
        files = self._files(overrides)
        if variables := [o for o in overrides if self._is_unknown(o)]:
            others = [override for override in overrides if override not in variables]
            known = self.loader.load(self._lines(others), files)
            for override in variables:
                if override.key_or_group.partition(".")[0] not in known and not override.is_add():
                    require_key(override.key_or_group)
        return self.loader.load(self._lines(overrides), files)

    def _is_unknown(self, override: Override) -> bool:
        """Return whether the override sets neither one of our keys, a group nor a Hydra key."""
        key = override.key_or_group
        return is_variable(key) and not (
            self._chooses_option(override) or override.is_hydra_override()
        )

    def _files(self, overrides: Sequence[Override]) -> str:
        """Return the paths of the user's files that the command names, for an error message."""
        loader = self.loader
        chosen = [
            loader.file_of(group, loader.option_for(group, option))
            for group, option in ((o.key_or_group, o.value()) for o in overrides)
            if loader.is_group(group) and isinstance(option, str)
        ]
        user_files = [loader.user_primary, *(f for f in chosen if not is_shipped(f))]
        return ", ".join(map(str, filter(None, user_files)))

    def _lines(self, overrides: Sequence[Override]) -> list[str]:
        """Return the overrides as the text to pass to Hydra.

        This adds the `+` that Hydra wants for a group that is not in the defaults list, so that the
        user need not write it.
        """
        lines: list[str] = []
        is_extending = any(override.key_or_group == "extends" for override in overrides)
        for override in overrides:
            line, group = override.input_line or "", override.key_or_group
            if group == "sweep" and isinstance(option := override.value(), str):
                # A sweep file may set any key, with or without Hydra's `@package _global_` header.
                line = f"sweep@_global_={quoted(self.loader.option_for(group, option))}"
            elif self._chooses_option(override) and group not in GROUPS and line.startswith(group):
                choices = [each for each in lines if self.loader.is_group(_key_of(each))]
                if group not in self.loader.chosen_groups(choices, self._files(overrides)):
                    line = f"+{line}"
            elif override.is_delete() and is_user_key(group) and is_extending:
                lines.append(f"++{group}=0")  # Hydra deletes only a key that it has itself.
            lines.append(line)
        return lines

    def _refuse_stray_sections(self, values: dict[str, Any]) -> None:
        """Raise `BadInput` for unused keys that a user's config group put under its own name.

        That happens when the group's files lack `# @package _global_`. The key `optimized_metric`
        is refused too, with the advice to write `scenario.objective`.
        """
        for key in filter(is_variable, values):
            if self.loader.is_group(group := key.partition(".")[0]):
                raise BadInput(
                    f"There is no key {key}, and no interpolation uses {group}. If the files in "
                    f"{group}/ set the sweep's keys, begin them with `# @package _global_`."
                )
        if "optimized_metric" in values:
            raise BadInput("There is no key optimized_metric. Write scenario.objective.")


def _values_of(used: ConfigFile) -> dict[str, Any]:
    """Return a config file's values, under the keys at which Hydra places them."""
    values = OmegaConf.to_container(used.file.config)
    if not isinstance(values, dict):
        raise BadInput(f"{used.users_path} holds a list, but must hold keys with values.")
    prefix = f"{used.package}." if used.package else ""
    return {f"{prefix}{name!s}": value for name, value in values.items()}


def _leaves_of(values: Mapping[str, Any]) -> set[str]:
    """Return the dotted key of each innermost value in nested config mappings.

    An empty mapping whose keys the user chooses, such as `model.args={}`, is a value too.
    """
    leaves = set()
    for key, value in values.items():
        if isinstance(value, Mapping) and (value or not (key in OPEN_KEYS or is_user_key(key))):
            leaves |= _leaves_of({f"{key}.{name}": inner for name, inner in value.items()})
        else:
            leaves.add(key)
    return leaves


def _refuse_misread_ids(used: ConfigFile) -> None:
    """Refuse a user's file with an unquoted id such as 12_34, which YAML reads as a number."""
    assert used.users_path is not None
    for word in _unquoted_ids(yaml.compose(used.users_path.read_bytes(), yaml.SafeLoader)):
        if is_id_like_a_number(word):
            raise BadInput(
                f"{used.users_path} has {word}, which YAML reads as a number. If it is an "
                f'id, write "{word}". If not, leave out the underscores.'
            )


def _unquoted_ids(node: yaml.Node | None, may_be_id: bool = False) -> Iterator[str]:
    """Yield the unquoted scalars of a YAML document that lie under a key that can hold ids.

    Those keys are `lights`, `env_config`, `existing` and `args`, whose values may be SUMO ids.
    `may_be_id` says that `node` already lies under one of them.
    """
    if isinstance(node, yaml.ScalarNode) and may_be_id and node.style is None:
        yield node.value
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _unquoted_ids(item, may_be_id)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            holds_ids = not _KEYS_WITH_IDS.isdisjoint(str(key.value).split("."))
            yield from _unquoted_ids(key, may_be_id)
            yield from _unquoted_ids(value, may_be_id or holds_ids)


def _key_of(line: str) -> str:
    return line.lstrip("+~").partition("=")[0].partition("@")[0]


def _set_typical_values(
    composed: DictConfig, unset: set[str], searched: Sequence[Override]
) -> None:
    """Give each searched key in `unset` a value in `composed`, so that references to it resolve.

    The value is the middle of the key's range or its first choice, as `search.space` or the sweep
    overrides in `searched` give them. This is needed because the keys within the user's mappings,
    such as `model.args`, have no default value.
    """
    space = (
        flatten(_resolved(composed, ["search.space"])["search.space"], whole=()) if unset else {}
    )
    dimensions = {key: read_dimension(key, space[key]) for key in unset & space.keys()}
    dimensions |= {o.key_or_group: from_override(o) for o in searched if o.key_or_group in unset}
    for key, dimension in dimensions.items():
        OmegaConf.update(composed, key, dimension.typical(), force_add=True)


def _resolved(composed: DictConfig, keys: Sequence[str]) -> dict[str, Any]:
    """Return the resolved values of these keys, or raise `BadInput` if an interpolation fails."""
    try:
        with _as_current_config(composed):
            return values_in(composed, keys)
    except OmegaConfBaseException as error:
        raise BadInput(f"Cannot resolve the config: {first_lines(error)}") from None


@contextlib.contextmanager
def _as_current_config(composed: DictConfig) -> Iterator[None]:
    """Make this Hydra's current config for a while, so that `${hydra:runtime.cwd}` resolves.

    The previous config is restored afterwards, because the caller may be a Hydra program itself.
    """
    holder = HydraConfig.instance()
    before, holder.cfg = holder.cfg, cast(Any, composed)
    try:
        yield
    finally:
        holder.cfg = before
