"""This module carries sweeps between the user's machine and the head of a Ray cluster.

For `sweeps submit`, it writes the sweeps' definitions into the job's files and reads them on the
head. Ray keeps a job's files, and shows its environment variables in its dashboard and its logs. So
neither holds a readable secret: the files hold the secrets encrypted, and a variable holds the key.

For `sweeps fetch`, it packs a run folder on the head and unpacks it on the user's machine, without
overwriting work that was done there.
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
from sweeps.storage.definition import read_definition_file, redacted
from sweeps.storage.files import DamagedFile, write_bytes
from sweeps.storage.records import COMPLETE, PRUNED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import has_all_scores

_KEY_VARIABLE = "TRAFFIC_SWEEPS_JOB_KEY"
_PACK_ATTEMPTS = 3


def write_definitions(
    path: Path, sweeps: Sequence[tuple[SweepConfig, Submitted]]
) -> dict[str, str]:
    """Write the sweeps' definitions to a file, with their secrets encrypted.

    Return the environment variables with which the job can decrypt them.
    """
    key, entries = Fernet.generate_key(), []
    for definition, submitted in sweeps:
        public = dataclasses.replace(definition, config=redacted(definition.config))
        private = json.dumps([definition.secrets, definition.config.tracking.uri])
        encrypted = Fernet(key).encrypt(private.encode()).decode()
        entry = {"definition": public.to_json(), "secrets": encrypted}
        entries.append(entry | submitted._asdict())
    path.write_text(json.dumps(entries))
    return {_KEY_VARIABLE: key.decode()}


def read_definitions(path: Path) -> list[tuple[SweepConfig, Submitted]]:
    """Return the sweeps in a file from `write_definitions`, with their secrets decrypted."""
    cipher, sweeps = Fernet(os.environ[_KEY_VARIABLE]), []
    for entry in json.loads(path.read_text()):
        definition = SweepConfig.from_json(entry.pop("definition"))
        secrets, uri = json.loads(cipher.decrypt(entry.pop("secrets")))
        config = with_values(definition.config, {"tracking.uri": uri})
        use_secrets(secrets)
        definition = dataclasses.replace(definition, config=config, secrets=secrets)
        sweeps.append((definition, Submitted(**entry)))
    return sweeps


def pack(folder: RunFolder) -> bytes:
    """Return a run folder as a zip archive. A driver may be writing to the folder meanwhile.

    The files are read again, up to a few times, if the ledger changed while they were being read.
    """
    open_verified_storage(folder)
    for _ in range(_PACK_ATTEMPTS):
        before, files = _snapshot(folder.ledger), _read_files(folder)
        # The ledger is read last, so that it may be ahead of the files but never behind them.
        files[folder.ledger.name] = _snapshot(folder.ledger)
        if files[folder.ledger.name] == before:
            break
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


def unpack(packed: bytes, into: Path) -> RunFolder:
    """Extract an archive from `pack` into the folder `into`, and return that as a run folder."""
    if not zipfile.is_zipfile(io.BytesIO(packed)):
        raise BadInput("The head runs an older traffic-sweeps. Upgrade it, and fetch again.")
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(into)
    return RunFolder(into)


def require_same_sweep(fetched: RunFolder, folder: RunFolder) -> None:
    """Raise `BadInput` if `folder` holds a different sweep than the fetched copy does."""
    with contextlib.suppress(DamagedFile):
        if read_definition_file(folder).id != read_definition_file(fetched).id:
            raise BadInput(f"{folder.path} holds a different sweep of that name. Pass --to DIR.")


def replace_with(fetched: RunFolder, folder: RunFolder) -> None:
    """Copy the files of the `fetched` run folder over those of the local `folder`.

    This raises `BadInput` if `folder` holds any training or score that the fetched copy lacks.
    """
    remote = {record.label: record for record in _records(fetched)}
    ahead = [r.label for r in _records(folder) if not _has_reached(remote.get(r.label), r)]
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


def _has_reached(fetched: TrialRecord | None, local: TrialRecord) -> bool:
    """Return whether a trial's record from the cluster is at least as far along as the local one.

    It is not if it is missing, or if it has other hyperparameters or another seed.
    """
    if fetched is None or (fetched.params, fetched.seed) != (local.params, local.seed):
        return False
    if local.state in (COMPLETE, PRUNED):
        return fetched.ended == local.ended
    return fetched.steps >= local.steps or fetched.state in (COMPLETE, PRUNED)


def _records(folder: RunFolder) -> list[TrialRecord]:
    """Return the trial records in a folder's ledger, or in `result.json` if that is damaged.

    Fetching is also how a damaged copy is repaired, so whatever cannot be read does not count.
    """
    with contextlib.suppress(DamagedFile):
        storage = open_verified_storage(folder)
        return all_records(storage) if storage else []
    with contextlib.suppress(FileNotFoundError, DamagedFile):
        return list(Result.load(folder.result).records)
    return []


def _lacks_scores(fetched: RunFolder, folder: RunFolder) -> bool:
    """Return whether the local `folder` has episode scores that the cluster's `fetched` lacks."""
    if not (folder.scores.exists() and fetched.scores.exists()):
        return folder.scores.exists()
    with contextlib.suppress(DamagedFile):
        return not has_all_scores(fetched.scores, of=folder.scores)
    return False


def _read_files(folder: RunFolder) -> dict[str, bytes]:
    """Return the contents of a run folder's files by path, without hidden files and the ledger."""
    files = {}
    for path in sorted(folder.path.rglob("[!.]*")):
        with contextlib.suppress(FileNotFoundError):  # A running sweep removes checkpoints.
            if path.is_file() and not path.name.startswith(folder.ledger.name):
                files[str(path.relative_to(folder.path))] = path.read_bytes()
    return files


def _snapshot(database: Path) -> bytes:
    """Return a consistent copy of an SQLite database, even while another process writes to it."""
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection:
        return connection.serialize()
