"""Carrying a run folder to another machine, without overwriting work that was done there.

Writes the definitions of submitted sweeps into a job's files, and reads them on the head.

Ray keeps a job's files, and shows its environment variables in its dashboard and its logs. So
neither holds a secret: the files hold the secrets encrypted, and a variable holds the key.
"""

import contextlib
import dataclasses
import io
import json
import os
import sqlite3
import zipfile
from collections.abc import Sequence
from pathlib import Path

from cryptography.fernet import Fernet

from sweeps.config.keys import with_values
from sweeps.config.secrets import use_secrets
from sweeps.config.sweep_config import SweepConfig
from sweeps.driver.preflight import Submitted
from sweeps.errors import BadInput
from sweeps.search.trial_store import all_records, open_verified_storage
from sweeps.storage.definition import read_stored, redacted
from sweeps.storage.files import DamagedFile, write_bytes
from sweeps.storage.records import COMPLETE, PRUNED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import has_all_scores

_KEY_VARIABLE = "TRAFFIC_SWEEPS_JOB_KEY"


def write_definitions(
    path: Path, sweeps: Sequence[tuple[SweepConfig, Submitted]]
) -> dict[str, str]:
    """Write the file, and return the environment variables with which the job can read it."""
    key, entries = Fernet.generate_key(), []
    for definition, submitted in sweeps:
        public = dataclasses.replace(definition, config=redacted(definition.config))
        private = json.dumps([definition.secrets, definition.config.tracking.uri])
        encrypted = Fernet(key).encrypt(private.encode()).decode()
        entries.append(
            {"definition": public.to_json(), "secrets": encrypted, **submitted._asdict()}
        )
    path.write_text(json.dumps(entries))
    return {_KEY_VARIABLE: key.decode()}


def read_definitions(path: Path) -> list[tuple[SweepConfig, Submitted]]:
    """Return the submitted sweeps with their secrets."""
    cipher, sweeps = Fernet(os.environ[_KEY_VARIABLE]), []
    for entry in json.loads(path.read_text()):
        definition = SweepConfig.from_json(entry.pop("definition"))
        secrets, uri = json.loads(cipher.decrypt(entry.pop("secrets")))
        config = with_values(definition.config, {"tracking.uri": uri})
        use_secrets(secrets)
        sweeps.append(
            (dataclasses.replace(definition, config=config, secrets=secrets), Submitted(**entry))
        )
    return sweeps


_TRIES = 3


def pack(folder: RunFolder) -> bytes:
    """Also while a driver writes to it."""
    open_verified_storage(folder)
    for _ in range(_TRIES):
        before, files = _snapshot(folder.ledger), _read_files(folder)
        # Last, so that at worst the ledger is ahead of the files, and never behind them.
        files[folder.ledger.name] = _snapshot(folder.ledger)
        if files[folder.ledger.name] == before:
            break
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


def unpack(packed: bytes, into: Path) -> RunFolder:
    if not zipfile.is_zipfile(io.BytesIO(packed)):
        raise BadInput("The head runs an older traffic-sweeps. Upgrade it, and fetch again.")
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(into)
    return RunFolder(into)


def require_same_sweep(fetched: RunFolder, folder: RunFolder) -> None:
    with contextlib.suppress(DamagedFile):
        if read_stored(folder).id != read_stored(fetched).id:
            raise BadInput(f"{folder.path} holds a different sweep of that name. Pass --to DIR.")


def replace_with(fetched: RunFolder, folder: RunFolder) -> None:
    """Refuses if `folder` holds any training or score that the fetched copy lacks."""
    theirs = {record.label: record for record in _records(fetched)}
    ahead = [r.label for r in _records(folder) if not _has_reached(theirs.get(r.label), r)]
    if not ahead and _lacks_scores(fetched, folder):
        ahead = ["scored episodes"]
    if ahead:
        raise BadInput(
            f"{folder.path} has been taken further than the cluster's copy ({ahead[0]}), and "
            "fetching would lose that. Pass --to DIR."
        )
    for path in fetched.path.rglob("*"):
        if path.is_file():
            write_bytes(folder.path / path.relative_to(fetched.path), path.read_bytes())


def _has_reached(theirs: TrialRecord | None, ours: TrialRecord) -> bool:
    if theirs is None or (theirs.params, theirs.seed) != (ours.params, ours.seed):
        return False
    if ours.state in (COMPLETE, PRUNED):
        return theirs.ended == ours.ended
    return theirs.steps >= ours.steps or theirs.state in (COMPLETE, PRUNED)


def _records(folder: RunFolder) -> list[TrialRecord]:
    """Fetching is also how a damaged copy is mended, so what cannot be read does not count."""
    with contextlib.suppress(DamagedFile):
        storage = open_verified_storage(folder)
        return all_records(storage) if storage else []
    with contextlib.suppress(FileNotFoundError, DamagedFile):
        return list(Result.load(folder.result).records)
    return []


def _lacks_scores(fetched: RunFolder, folder: RunFolder) -> bool:
    if not (folder.scores.exists() and fetched.scores.exists()):
        return folder.scores.exists()
    with contextlib.suppress(DamagedFile):
        return not has_all_scores(fetched.scores, of=folder.scores)
    return False


def _read_files(folder: RunFolder) -> dict[str, bytes]:
    files = {}
    for path in sorted(folder.path.rglob("[!.]*")):
        with contextlib.suppress(FileNotFoundError):  # A running sweep removes checkpoints.
            if path.is_file() and not path.name.startswith(folder.ledger.name):
                files[str(path.relative_to(folder.path))] = path.read_bytes()
    return files


def _snapshot(database: Path) -> bytes:
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection:
        return connection.serialize()
