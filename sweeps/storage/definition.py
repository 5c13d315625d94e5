"""This module stores a sweep's definition in its run folder, and checks commands against it.

A run folder belongs to one definition, so that trials which are not comparable are never mixed. A
resumed sweep keeps the defaults that it began with, and records the software versions that it has
run under. The module also finds the parent sweep that `extends` names.
"""

import contextlib
import copy
import dataclasses
import importlib.metadata
import json
import platform
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sweeps.config.formatting import as_written
from sweeps.config.keys import OPEN_KEYS, as_flat, flatten, is_user_key, nested, with_values
from sweeps.config.schema import Config
from sweeps.config.search_space import Params
from sweeps.config.secrets import require_same_places, without_secrets
from sweeps.config.sweep_config import CONTENTS, HASH_LENGTH, SweepConfig
from sweeps.errors import BadInput
from sweeps.storage import old_formats
from sweeps.storage.files import DamagedFile, read_json, write_bytes, write_json
from sweeps.storage.records import SEARCH
from sweeps.storage.run_folder import RunFolder, find_sweep, find_sweeps, output_folder

FORMAT = 3
"""The format of `definition.json`, which also counts as the format of the ledger."""
PACKAGES = ("traffic-sweeps", "ray", "torch", "eclipse-sumo", "libsumo", "optuna", "mlflow")
"""The packages whose versions a sweep records, because its results may depend on them."""
_WAY_OUT = "Restore it, or start afresh: remove that folder, or choose another name."
_WHOLE_SPACE = "search.space"
_CONTENTS_CHANGED = "\nThe contents are the scenario's files and the files of your own code."
Versions = dict[str, str]


@dataclass(frozen=True)
class StoredDefinition:
    """A StoredDefinition holds the contents of a run folder's `definition.json`.

    That is the sweep's id and definition, the digest of its scenario, the software versions that it
    has run under, and the file's format number.
    """

    id: str
    definition: SweepConfig
    scenario_digest: str
    versions: tuple[Versions, ...]
    """The software versions that the sweep began with, then any others that it has run under."""
    format: int = FORMAT


class DefinitionMismatch(BadInput):
    """The run folder holds a sweep whose definition differs from the command's."""

    def __init__(
        self, folder: RunFolder, differences: list[str], unwritten: Params, removed: list[str]
    ) -> None:
        super().__init__(
            f"{folder.path} holds a sweep whose trials would not compare with these:\n"
            + "\n".join(differences)
            + (_CONTENTS_CHANGED if any(CONTENTS in line for line in differences) else "")
            + "\nChoose another name, or restore those values to resume it."
        )
        self.overrides = [f"{key}={as_written(value)}" for key, value in unwritten.items()]
        self.overrides += [f"~{key}" for key in removed]
        self.overrides += [f"extends={folder.path.name}", f"name={folder.next_name()}"]
        """The overrides that make the command extend the stored sweep instead."""


def read_definition_file(folder: RunFolder) -> StoredDefinition:
    """Read a run folder's `definition.json`. Raise `DamagedFile` if it is missing or damaged."""
    try:
        data = read_json(folder.definition, FORMAT)
        return StoredDefinition(
            data["id"],
            SweepConfig.from_json(old_formats.complete_definition(data["definition"])),
            data["identity"][CONTENTS],
            (data["versions"], *data.get("later_versions", ())),
            data["format"],
        )
    except FileNotFoundError:
        raise DamagedFile(
            f"{folder.path} holds results, but {folder.definition.name} is gone. {_WAY_OUT}"
        ) from None
    except DamagedFile as error:
        raise DamagedFile(f"{error} {_WAY_OUT}") from None
    except KeyError as error:
        raise DamagedFile(f"{folder.definition} is damaged: it lacks {error}. {_WAY_OUT}") from None


def stored_definition(folder: RunFolder) -> SweepConfig:
    """Return the definition of the sweep in a run folder."""
    return read_definition_file(folder).definition


def write_definition(
    folder: RunFolder, definition: SweepConfig, scenario_digest: str
) -> StoredDefinition:
    """Write `definition.json` and `config.yaml`, or raise if the folder holds a different sweep.

    `scenario_digest` is the hash of the scenario's contents, which must match too. Return what is
    now stored. A sweep that has already begun keeps its id and its defaults.
    """
    definition = resumed_definition(folder, definition, scenario_digest)
    sweep_id, versions = uuid.uuid4().hex, [installed_versions()]
    if _has_begun(folder):
        stored = read_definition_file(folder)
        sweep_id = stored.id
        versions = [*stored.versions, *(v for v in versions if v not in stored.versions)]
    public = dataclasses.replace(definition, config=redacted(definition.config))
    data = {
        "format": FORMAT,
        "id": sweep_id,
        "identity": definition.identity(scenario_digest),
        "definition": public.to_json(),
        "versions": versions[0],
        "later_versions": versions[1:],
    }
    write_json(folder.definition, data, indent=2)
    write_bytes(folder.config, as_yaml(public).encode())
    return StoredDefinition(sweep_id, definition, scenario_digest, tuple(versions))


def folder_for(
    definition: SweepConfig, scenario_name: str, scenario_digest: str, name: str | None = None
) -> RunFolder:
    """Return the run folder in which a command's sweep is stored, or is to be stored.

    An existing folder is found even if the defaults, and with them the sweep's default name, have
    changed since it began. A submitted sweep passes the `name` that it has on the machine that
    submitted it. `scenario_name` and `scenario_digest`, the hash of the scenario's contents, go
    into the default name.
    """
    output = output_folder(definition.config.output_dir)
    usual = RunFolder(output / (name or definition.name(scenario_name, scenario_digest)))
    if definition.config.name:
        former = RunFolder(output / (old_formats.former_name(definition) or usual.path.name))
        return former if _holds_sweep(former, definition, scenario_digest) else usual
    for folder in (usual, *_named_alike(usual.path)):
        if _holds_sweep(folder, definition, scenario_digest):
            return folder
    with contextlib.suppress(BadInput):  # `write_definition` reports an unreadable definition.
        read_definition_file(usual)
        return RunFolder(output / definition.name(scenario_name, scenario_digest, True))
    return usual


def resumed_definition(
    folder: RunFolder, definition: SweepConfig, scenario_digest: str
) -> SweepConfig:
    """Return the definition with the defaults that the folder's sweep began with.

    If no sweep has begun in the folder, the definition is returned unchanged. `scenario_digest` is
    the hash of the scenario's contents, which must equal the stored one.

    Raises:
        DefinitionMismatch: The folder holds a sweep with a different definition.
    """
    if not _has_begun(folder):
        return definition
    stored = read_definition_file(folder)
    continued = _continued(definition, stored)
    was, now = as_flat(stored.definition.config), as_flat(continued.config)
    if differences := _differences(stored, continued, scenario_digest):
        # With `extends`, a key that the command omits keeps the parent's value. So the suggested
        # overrides must set or remove each such key.
        identity = continued.identity(scenario_digest)
        changed = {k: v for k, v in now.items() if k in identity and was.get(k, v) != v}
        unwritten = {k: changed[k] for k in changed if k not in (*continued.given.keys, *OPEN_KEYS)}
        entries = flatten(now, whole=())
        gone = [key for key in flatten(was, whole=()) if is_user_key(key) and key not in entries]
        removed = [key for key in gone if not key.startswith("tracking.")]
        raise DefinitionMismatch(folder, differences, unwritten, removed)
    require_same_places(was, now)
    return continued


def with_stored_defaults(wanted: SweepConfig, stored: SweepConfig) -> SweepConfig:
    """Return `wanted`, with `stored`'s value for each key that the user set in neither of them.

    Whatever still differs between the two after that is a change that the user made.
    """
    # Keep the stored order of the keys, since it determines how a grid's trials are numbered.
    keys = (*stored.space, *wanted.space)
    ordered = {key: wanted.space[key] for key in keys if key in wanted.space}
    wanted = dataclasses.replace(wanted, space=ordered)
    same_kind = wanted.config.scenario.kind == stored.config.scenario.kind
    if not same_kind or wanted.given.options != stored.given.options:
        return wanted
    given = {*wanted.given.keys, *stored.given.keys}

    def merged(then: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
        sources = {key: now if _is_explicit(key, given) else then for key in (*then, *now)}
        return {key: source[key] for key, source in sources.items() if key in source}

    try:
        config = with_values(wanted.config, merged(as_flat(stored.config), as_flat(wanted.config)))
    except BadInput:  # The user's new values do not go with the old defaults.
        return wanted
    presets = {
        group: {
            option: merged(stored.presets.get(group, {}).get(option, values), values)
            for option, values in options.items()
        }
        for group, options in wanted.presets.items()
    }
    space = wanted.space if _WHOLE_SPACE in given else merged(stored.space, wanted.space)
    return dataclasses.replace(wanted, config=config, space=space, presets=presets)


def changed_defaults_warnings(wanted: SweepConfig, continued: SweepConfig) -> list[str]:
    """Return a warning if a resumed sweep keeps any default that a new sweep would not have.

    `continued` is what `with_stored_defaults` made of `wanted`.
    """

    def values(definition: SweepConfig) -> dict[str, Any]:
        flat = {key: value for key, value in as_flat(definition.config).items() if key != "name"}
        ranges = {f"the range of {key}": str(each) for key, each in definition.space.items()}
        return flat | ranges | {f"{group}'s presets": p for group, p in definition.presets.items()}

    now, then = values(wanted), values(continued)
    if not (kept := [key for key in now | then if now.get(key) != then.get(key)]):
        return []
    return [
        f"The shipped defaults have changed since this sweep was begun, in {', '.join(kept)}. It "
        "goes on under the earlier ones. To use the current defaults, give the sweep another name."
    ]


def parent_folder(name: str, output_dir: str) -> RunFolder:
    """Return the run folder of the parent sweep that `extends` names. Raise if it is running."""
    folder = find_sweep(name, output_dir)
    if folder.is_running():
        raise BadInput(
            f"extends names {name}, which is running. Let it end, or use `sweeps stop {name}`."
        )
    return folder


def parent_definition(
    name: str, output_dir: str, child_name: str | None, changes: tuple[str, ...]
) -> SweepConfig:
    """Return the definition of the parent sweep `name`, for the command that extends it.

    If the parent has been deleted, this returns the definition of the child sweep that the same
    command began, so that the child can still resume. The child is recognised by `child_name`, or
    else by the `changes` that the command makes to the parent.
    """
    try:
        return stored_definition(find_sweep(name, output_dir))
    except BadInput:
        folders = sorted(find_sweeps(output_dir), key=lambda each: each.path.name != child_name)
        for folder in folders:
            with contextlib.suppress(BadInput):
                stored = stored_definition(folder)
                if stored.config.extends == name and _is_same_child(stored, child_name, changes):
                    return stored
        raise


def redacted(config: Config) -> Config:
    """Return the config without any credentials in `tracking.uri`."""
    uri = config.tracking.uri and without_secrets(config.tracking.uri)
    return dataclasses.replace(config, tracking=dataclasses.replace(config.tracking, uri=uri))


def as_yaml(definition: SweepConfig) -> str:
    """Return a definition as the text of a sweep file.

    Interpolations are resolved, except for those that depend on a searched key. With
    `rllib.config`, the defaults of our own PPO are left out, since they do not apply.
    """
    values = as_flat(redacted(definition.config))
    if definition.config.rllib.config:
        values = {key: value for key, value in values.items() if definition.is_in_effect(key)}
    config = copy.deepcopy(nested(values))
    config["search"]["space"] = {key: d.written() for key, d in definition.space.items()}
    for key, link in definition.links.items():
        *sections, name = key.split(".")
        holder = config
        for section in sections:
            holder = holder.setdefault(section, {})
        holder[name] = link
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def installed_versions() -> Versions:
    """Return the installed versions of Python and of the packages that results may depend on.

    `PACKAGES` lists them, among them Ray, torch and SUMO.
    """
    installed = {package: importlib.metadata.version(package) for package in PACKAGES}
    return {"python": platform.python_version(), **installed}


def release(version: str) -> str:
    """Return a version without its build suffix, such as torch's `+cpu`."""
    return version.partition("+")[0]


def version_warnings(history: Sequence[Versions]) -> list[str]:
    """Return a list with one warning if software versions changed during a sweep, or else none.

    `history` holds the versions that the sweep began with, then any that it ran under later.
    """
    first, *later = history
    changes = {
        f"{name} {first[name]} then {version}": None
        for versions in later
        for name, version in versions.items()
        if name in first and release(version) != release(first[name])
    }
    if not changes:
        return []
    return [
        f"The software has changed since this sweep was begun: {', '.join(changes)}. Results from "
        "before and after may not be comparable, especially across versions of SUMO. For a verdict "
        "from one version, run the sweep under another name."
    ]


def _has_begun(folder: RunFolder) -> bool:
    """Return whether a run folder has a ledger (its trial database), scores or trial files.

    Until it has, a different sweep definition may replace the one in it.
    """
    return any(path.exists() for path in (folder.ledger, folder.scores, folder.path / SEARCH))


def _holds_sweep(folder: RunFolder, definition: SweepConfig, scenario_digest: str) -> bool:
    """Return whether the folder holds the sweep that this definition would resume.

    The stored sweep must have the same `scenario_digest`, the hash of the scenario's contents, and
    may differ only in defaults and in keys that leave trials comparable.
    """
    with contextlib.suppress(BadInput):
        stored = read_definition_file(folder)
        return not _differences(stored, _continued(definition, stored), scenario_digest)
    return False


def _named_alike(path: Path) -> list[RunFolder]:
    """Return the run folders beside `path` whose names differ from it only in the final hash."""
    stem = path.name[:-HASH_LENGTH]
    others = path.parent.glob(f"{stem}{'[0-9a-f]' * HASH_LENGTH}")
    return [RunFolder(other) for other in sorted(others) if other != path]


def _continued(definition: SweepConfig, stored: StoredDefinition) -> SweepConfig:
    """Return a command's definition with the defaults that the stored sweep began with."""
    begun = old_formats.with_given_keys(stored.definition, stored.format, definition.given.options)
    return with_stored_defaults(definition, begun)


def _differences(stored: StoredDefinition, wanted: SweepConfig, scenario_digest: str) -> list[str]:
    """Return a line for each difference that makes two definitions' trials incomparable.

    Each line reads `key: was X, now Y`, from `stored` to `wanted`. `scenario_digest` is the hash of
    the contents of `wanted`'s scenario.
    """
    was = stored.definition.identity(stored.scenario_digest)
    now = wanted.identity(scenario_digest)
    changed = (key for key in was | now if was.get(key) != now.get(key))
    return [f"  {key}: was {_shown(was, key)}, now {_shown(now, key)}" for key in changed]


def _shown(identity: dict[str, Any], key: str) -> str:
    return json.dumps(identity[key], ensure_ascii=False) if key in identity else "not set"


def _is_same_child(stored: SweepConfig, child_name: str | None, changes: tuple[str, ...]) -> bool:
    """Return whether a stored sweep was begun by the same `extends` command as the present one.

    `child_name` is the `name` that the command sets, if any, and `changes` are the keys and group
    options by which it departs from its parent sweep.
    """
    name = stored.config.name
    if name and name == child_name:
        return True
    # One command may give several sweeps, each with its values added to the name.
    if not (name.startswith(f"{child_name}-") if name else child_name is None):
        return False
    return old_formats.has_same_changes(stored.given, changes)


def _is_explicit(key: str, given: set[str]) -> bool:
    """Return whether the user set this key, a key within it, or a mapping that contains it.

    `given` holds the dotted keys that the user set. A mapping such as `model.args` and the keys
    within it count as set together.
    """
    holds_a_given_key = any(other.startswith(f"{key}.") for other in given)
    is_in_a_given_mapping = any(key.startswith(f"{other}.") for other in given if "." in other)
    return key in given or holds_a_given_key or is_in_a_given_mapping
