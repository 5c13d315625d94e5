"""Tying a run folder to one definition, so that trials which do not compare are never mixed.

The versions of the software that a sweep's figures depend on.

Finding the sweep that `extends` names.

Going on with a sweep under the defaults that it was begun with.
"""

import contextlib
import copy
import dataclasses
import functools
import importlib.metadata
import importlib.resources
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

PACKAGES = ("traffic-sweeps", "ray", "torch", "eclipse-sumo", "libsumo", "optuna", "mlflow")

Versions = dict[str, str]


def installed_versions() -> Versions:
    installed = {package: importlib.metadata.version(package) for package in PACKAGES}
    return {"python": platform.python_version(), **installed}


def release(version: str) -> str:
    """Without the build, such as torch's +cpu."""
    return version.partition("+")[0]


def version_warnings(history: Sequence[Versions]) -> list[str]:
    """If a sweep has run under other versions than it was begun with."""
    begun, *later = history
    changes = {
        f"{name} {begun[name]} then {version}": None
        for versions in later
        for name, version in versions.items()
        if name in begun and release(version) != release(begun[name])
    }
    if not changes:
        return []
    return [
        f"The software has changed since this sweep was begun: {', '.join(changes)}. Figures from "
        "before and after may not compare, above all across versions of SUMO. For a verdict "
        "from one version, run it under another name."
    ]


FORMAT = 3
"""Of `definition.json`, which speaks for the ledger too."""
_WAY_OUT = "Restore it, or start afresh: remove that folder, or choose another name."


class DefinitionMismatch(BadInput):
    def __init__(
        self, folder: RunFolder, differences: list[str], unwritten: Params, removed: list[str]
    ) -> None:
        super().__init__(
            f"{folder.path} holds a sweep whose trials would not compare with these:\n"
            + "\n".join(differences)
            + "\nChoose another name, or restore those values to resume it."
        )
        self.overrides = [f"{key}={as_written(value)}" for key, value in unwritten.items()]
        self.overrides += [f"~{key}" for key in removed]
        self.overrides += [f"extends={folder.path.name}", f"name={folder.next_name()}"]
        """With these, the command builds on that sweep instead."""


@dataclass(frozen=True)
class StoredDefinition:
    """What `definition.json` holds."""

    id: str
    definition: SweepConfig
    scenario_digest: str
    versions: tuple[Versions, ...]
    """Those that it was begun with, and then any others that it has run under."""
    format: int = FORMAT


def read_stored(folder: RunFolder) -> StoredDefinition:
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
    return read_stored(folder).definition


def folder_for(
    definition: SweepConfig, scenario_name: str, scenario_digest: str, name: str | None = None
) -> RunFolder:
    """Where this command's results lie, even if defaults, and so its name, have changed since.

    A submitted sweep brings the `name` that it has on the machine that it came from.
    """
    output = output_folder(definition.config.output_dir)
    usual = RunFolder(output / (name or definition.name(scenario_name, scenario_digest)))
    if definition.config.name:
        former = RunFolder(output / (old_formats.former_name(definition) or usual.path.name))
        return former if _holds(former, definition, scenario_digest) else usual
    for folder in (usual, *_named_alike(usual.path)):
        if _holds(folder, definition, scenario_digest):
            return folder
    with contextlib.suppress(
        BadInput
    ):  # `write_definition` tells of a definition that cannot be read.
        read_stored(usual)
        return RunFolder(output / definition.name(scenario_name, scenario_digest, True))
    return usual


def resumed(folder: RunFolder, definition: SweepConfig, scenario_digest: str) -> SweepConfig:
    """The definition under the defaults that its folder was begun with. Raises if it is another."""
    if not _is_begun(folder):
        return definition
    stored = read_stored(folder)
    continued = _continued(definition, stored)
    if differences := _differences(stored, continued, scenario_digest):
        # `extends` would keep a value that the user has only stopped writing.
        was, given = as_flat(stored.definition.config), continued.given.keys
        now = {k: v for k, v in as_flat(continued.config).items() if was.get(k, v) != v}
        shaping = continued.identity(scenario_digest)
        unwritten = {k: v for k, v in now.items() if k in shaping and k not in given}
        entries = flatten(as_flat(continued.config), whole=())
        removed = [key for key in flatten(was, whole=()) if is_user_key(key) and key not in entries]
        raise DefinitionMismatch(
            folder,
            differences,
            {key: value for key, value in unwritten.items() if key not in OPEN_KEYS},
            [key for key in removed if not key.startswith("tracking.")],
        )
    require_same_places(as_flat(stored.definition.config), as_flat(continued.config))
    return continued


def write_definition(
    folder: RunFolder, definition: SweepConfig, scenario_digest: str
) -> StoredDefinition:
    """Record the definition, or refuse it if the folder holds another."""
    definition = resumed(folder, definition, scenario_digest)
    sweep_id, versions = uuid.uuid4().hex, [installed_versions()]
    if _is_begun(folder):
        earlier = read_stored(folder)
        sweep_id = earlier.id
        versions = [*earlier.versions, *(v for v in versions if v not in earlier.versions)]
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


def redacted(config: Config) -> Config:
    uri = config.tracking.uri and without_secrets(config.tracking.uri)
    return dataclasses.replace(config, tracking=dataclasses.replace(config.tracking, uri=uri))


def as_yaml(definition: SweepConfig) -> str:
    """In the form of a sweep file. It is resolved, but for what follows a searched key."""
    config = copy.deepcopy(nested(as_flat(redacted(definition.config))))
    config["search"]["space"] = {key: d.written() for key, d in definition.space.items()}
    for key, link in definition.links.items():
        *sections, name = key.split(".")
        holder = functools.reduce(
            lambda within, part: within.setdefault(part, {}), sections, config
        )
        holder[name] = link
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def _is_begun(folder: RunFolder) -> bool:
    """Until then there are no trials to protect."""
    return any(path.exists() for path in (folder.ledger, folder.scores, folder.path / SEARCH))


def _holds(folder: RunFolder, definition: SweepConfig, scenario_digest: str) -> bool:
    with contextlib.suppress(BadInput):
        stored = read_stored(folder)
        return not _differences(stored, _continued(definition, stored), scenario_digest)
    return False


def _named_alike(path: Path) -> list[RunFolder]:
    """The folders whose default names differ from this one in the hash alone."""
    stem = path.name[:-HASH_LENGTH]
    others = path.parent.glob(f"{stem}{'[0-9a-f]' * HASH_LENGTH}")
    return [RunFolder(other) for other in sorted(others) if other != path]


def _continued(definition: SweepConfig, stored: StoredDefinition) -> SweepConfig:
    begun = old_formats.with_given_keys(stored.definition, stored.format, definition.given.options)
    return with_stored_defaults(definition, begun)


def _differences(
    stored: StoredDefinition, definition: SweepConfig, scenario_digest: str
) -> list[str]:
    was = stored.definition.identity(stored.scenario_digest)
    now = definition.identity(scenario_digest)
    return [
        f"  {key}: was {_shown(was, key)}, now {_shown(now, key)}"
        for key in {**was, **now}
        if was.get(key) != now.get(key)
    ]


def _shown(identity: dict[str, Any], key: str) -> str:
    return json.dumps(identity[key], ensure_ascii=False) if key in identity else "not set"


def parent_folder(name: str, output_dir: str) -> RunFolder:
    folder = find_sweep(name, output_dir)
    if folder.is_running():
        raise BadInput(
            f"extends names {name}, which is running. Let it end, or use `sweeps stop {name}`."
        )
    return folder


def parent_definition(
    name: str, output_dir: str, own_name: str | None, changes: tuple[str, ...]
) -> SweepConfig:
    """Return the definition of the sweep `name`, for the command that extends it.

    If that sweep has been deleted, the sweep that this same command began stands in, so that it
    can still resume. It is known by its `own_name`, or else by the command's `changes`.
    """
    try:
        return stored_definition(find_sweep(name, output_dir))
    except BadInput:
        for folder in sorted(find_sweeps(output_dir), key=lambda each: each.path.name != own_name):
            with contextlib.suppress(BadInput):
                definition = stored_definition(folder)
                if definition.config.extends == name and _is_own(definition, own_name, changes):
                    return definition
        raise


def _is_own(begun: SweepConfig, own_name: str | None, changes: tuple[str, ...]) -> bool:
    name = begun.config.name
    if name and name == own_name:
        return True
    # One command may give several sweeps, each with its values added to the name.
    if not (name.startswith(f"{own_name}-") if name else own_name is None):
        return False
    return old_formats.has_same_changes(begun.given, changes)


_WHOLE_SPACE = "search.space"


def with_stored_defaults(wanted: SweepConfig, begun: SweepConfig) -> SweepConfig:
    """`wanted`, with `begun`'s value wherever the user wrote none, neither then nor now.

    What then still differs between the two, the user has changed.
    """
    # The order of the keys numbers a grid's trials.
    ordered = {
        key: wanted.space[key] for key in (*begun.space, *wanted.space) if key in wanted.space
    }
    wanted = dataclasses.replace(wanted, space=ordered)
    same_kind = wanted.config.scenario.kind == begun.config.scenario.kind
    if not same_kind or wanted.given.options != begun.given.options:
        return wanted
    given = {*wanted.given.keys, *begun.given.keys}

    def merged(then: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
        sources = {key: now if _is_among(key, given) else then for key in (*then, *now)}
        return {key: source[key] for key, source in sources.items() if key in source}

    try:
        config = with_values(wanted.config, merged(as_flat(begun.config), as_flat(wanted.config)))
    except BadInput:  # The user's new values do not go with the old defaults.
        return wanted
    presets = {
        group: {
            option: merged(begun.presets.get(group, {}).get(option, values), values)
            for option, values in options.items()
        }
        for group, options in wanted.presets.items()
    }
    space = wanted.space if _WHOLE_SPACE in given else merged(begun.space, wanted.space)
    return dataclasses.replace(wanted, config=config, space=space, presets=presets)


def kept_defaults(wanted: SweepConfig, continued: SweepConfig) -> list[str]:
    """A warning, if `with_stored_defaults` has kept any value that a new sweep would not have."""

    def values(definition: SweepConfig) -> dict[str, Any]:
        flat = {key: value for key, value in as_flat(definition.config).items() if key != "name"}
        ranges = {f"the range of {key}": str(each) for key, each in definition.space.items()}
        return flat | ranges | {f"{group}'s presets": p for group, p in definition.presets.items()}

    now, then = values(wanted), values(continued)
    if not (kept := [key for key in now | then if now.get(key) != then.get(key)]):
        return []
    return [
        f"The shipped defaults have changed since this sweep was begun, in {', '.join(kept)}. It "
        "goes on under the earlier ones. For the present ones, give it another name."
    ]


def _is_among(key: str, given: set[str]) -> bool:
    """A mapping such as `model.args` and the keys within it are given together."""
    return any(
        key == other
        or other.startswith(f"{key}.")
        or (key.startswith(f"{other}.") and "." in other)
        for other in given
    )
