"""Tying a run folder to one definition, so that trials which do not compare are never mixed."""

import contextlib
import copy
import dataclasses
import functools
import json
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sweeps.config.formatting import as_written
from sweeps.config.keys import OPEN_KEYS, as_flat, flatten, is_users, nested
from sweeps.config.resume import as_begun, given_in_format_1
from sweeps.config.schema import Config
from sweeps.config.search_space import Params
from sweeps.config.secrets import require_same_places, without_secrets
from sweeps.config.sweep_config import CONTENTS, HASH_LENGTH, Definition
from sweeps.errors import BadInput
from sweeps.storage.files import Damaged, read_json, write_bytes, write_json
from sweeps.storage.records import SEARCH
from sweeps.storage.run_folder import RunFolder, output_folder
from sweeps.store.versions import Versions, installed_versions

FORMAT = 3
"""Of `definition.json`, which speaks for the ledger too."""
_WAY_OUT = "Restore it, or start afresh: remove that folder, or choose another name."


class AnotherSweep(BadInput):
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
class Stored:
    """What `definition.json` holds."""

    id: str
    definition: Definition
    scenario_digest: str
    versions: tuple[Versions, ...]
    """Those that it was begun with, and then any others that it has run under."""
    format: int = FORMAT


def read_stored(folder: RunFolder) -> Stored:
    try:
        data = read_json(folder.definition, FORMAT)
        return Stored(
            data["id"],
            Definition.from_json(data["definition"]),
            data["identity"][CONTENTS],
            (data["versions"], *data.get("later_versions", ())),
            data["format"],
        )
    except FileNotFoundError:
        raise Damaged(
            f"{folder.path} holds results, but {folder.definition.name} is gone. {_WAY_OUT}"
        ) from None
    except Damaged as error:
        raise Damaged(f"{error} {_WAY_OUT}") from None
    except KeyError as error:
        raise Damaged(f"{folder.definition} is damaged: it lacks {error}. {_WAY_OUT}") from None


def stored_definition(folder: RunFolder) -> Definition:
    return read_stored(folder).definition


def folder_for(
    definition: Definition, scenario_name: str, scenario_digest: str, name: str | None = None
) -> RunFolder:
    """Where this command's results lie, even if defaults, and so its name, have changed since.

    A submitted sweep brings the `name` that it has on the machine that it came from.
    """
    output = output_folder(definition.config.output_dir)
    usual = RunFolder(output / (name or definition.name(scenario_name, scenario_digest)))
    if definition.config.name:
        former = RunFolder(output / (definition.former_name or usual.path.name))
        return former if _holds(former, definition, scenario_digest) else usual
    for folder in (usual, *_named_alike(usual.path)):
        if _holds(folder, definition, scenario_digest):
            return folder
    with contextlib.suppress(BadInput):  # `adopt` tells of a definition that cannot be read.
        read_stored(usual)
        return RunFolder(output / definition.name(scenario_name, scenario_digest, True))
    return usual


def resumed(folder: RunFolder, definition: Definition, scenario_digest: str) -> Definition:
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
        removed = [key for key in flatten(was, whole=()) if is_users(key) and key not in entries]
        raise AnotherSweep(
            folder,
            differences,
            {key: value for key, value in unwritten.items() if key not in OPEN_KEYS},
            [key for key in removed if not key.startswith("tracking.")],
        )
    require_same_places(as_flat(stored.definition.config), as_flat(continued.config))
    return continued


def adopt(folder: RunFolder, definition: Definition, scenario_digest: str) -> Stored:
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
    return Stored(sweep_id, definition, scenario_digest, tuple(versions))


def redacted(config: Config) -> Config:
    uri = config.tracking.uri and without_secrets(config.tracking.uri)
    return dataclasses.replace(config, tracking=dataclasses.replace(config.tracking, uri=uri))


def as_yaml(definition: Definition) -> str:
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


def _holds(folder: RunFolder, definition: Definition, scenario_digest: str) -> bool:
    with contextlib.suppress(BadInput):
        stored = read_stored(folder)
        return not _differences(stored, _continued(definition, stored), scenario_digest)
    return False


def _named_alike(path: Path) -> list[RunFolder]:
    """The folders whose default names differ from this one in the hash alone."""
    stem = path.name[:-HASH_LENGTH]
    others = path.parent.glob(f"{stem}{'[0-9a-f]' * HASH_LENGTH}")
    return [RunFolder(other) for other in sorted(others) if other != path]


def _continued(definition: Definition, stored: Stored) -> Definition:
    begun = stored.definition
    if stored.format == 1:
        begun = dataclasses.replace(begun, given=given_in_format_1(begun, definition.given.options))
    return as_begun(definition, begun)


def _differences(stored: Stored, definition: Definition, scenario_digest: str) -> list[str]:
    was = stored.definition.identity(stored.scenario_digest)
    now = definition.identity(scenario_digest)
    return [
        f"  {key}: was {_shown(was, key)}, now {_shown(now, key)}"
        for key in {**was, **now}
        if was.get(key) != now.get(key)
    ]


def _shown(identity: dict[str, Any], key: str) -> str:
    return json.dumps(identity[key], ensure_ascii=False) if key in identity else "not set"
