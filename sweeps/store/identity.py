"""Tying a run folder to one definition, so that trials which do not compare are never mixed."""

import dataclasses
import importlib.metadata
import json
import platform
import uuid
from typing import Any

import yaml

from sweeps.config.definition import Definition
from sweeps.config.keys import DEFAULTS, as_flat, nested, without_secrets
from sweeps.config.schema import Config
from sweeps.errors import BadInput
from sweeps.store.files import read_json, write_bytes, write_json
from sweeps.store.result import SEARCH
from sweeps.store.run_folder import RunFolder

PACKAGES = ("traffic-sweeps", "ray", "torch", "eclipse-sumo", "libsumo", "optuna", "mlflow")


def adopt(folder: RunFolder, definition: Definition, scenario_digest: str) -> str:
    """Record the definition, or refuse it if the folder holds another. Returns the sweep's id."""
    identity = definition.identity(scenario_digest)
    sweep_id = uuid.uuid4().hex
    # Until the ledger exists there are no trials to protect.
    begun = any(path.exists() for path in (folder.ledger, folder.scores, folder.path / SEARCH))
    if begun:
        for needed in (folder.definition, folder.ledger):
            if not needed.exists():
                raise BadInput(
                    f"{folder.path} holds results, but {needed.name} is gone. Restore it, or "
                    "start afresh: remove that folder, or choose another name."
                )
        stored = read_json(folder.definition)
        _require_same(folder, stored["identity"], identity)
        sweep_id = stored["id"]
    public = dataclasses.replace(definition, config=redacted(definition.config))
    stored = {"id": sweep_id, "identity": identity, "definition": public.to_json()}
    write_json(folder.definition, {**stored, "versions": versions()}, indent=2)
    write_bytes(folder.config, as_yaml(public).encode())
    return sweep_id


def stored_definition(folder: RunFolder) -> Definition:
    return Definition.from_json(read_json(folder.definition)["definition"])


def redacted(config: Config) -> Config:
    uri = config.tracking.uri and without_secrets(config.tracking.uri)
    return dataclasses.replace(config, tracking=dataclasses.replace(config.tracking, uri=uri))


def as_yaml(definition: Definition) -> str:
    """The resolved config, in the form of a sweep file."""
    config = nested(as_flat(redacted(definition.config)))
    config["search"]["space"] = {key: d.written() for key, d in definition.space.items()}
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def versions() -> dict[str, str]:
    installed = {package: importlib.metadata.version(package) for package in PACKAGES}
    return {"python": platform.python_version(), **installed}


def _require_same(folder: RunFolder, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    # A key that the stored release did not have counts as its default.
    stored = {key: value for key, value in DEFAULTS.items() if key in wanted} | stored
    differences = [
        f"  {key}: was {_shown(stored, key)}, now {_shown(wanted, key)}"
        for key in {**stored, **wanted}
        if stored.get(key) != wanted.get(key)
    ]
    if differences:
        raise BadInput(
            f"{folder.path} holds a sweep whose trials would not compare with these:\n"
            + "\n".join(differences)
            + "\nChoose another name, or restore those values to resume it."
        )


def _shown(identity: dict[str, Any], key: str) -> str:
    return json.dumps(identity[key], ensure_ascii=False) if key in identity else "not set"
