"""Writes the definitions of submitted sweeps into a job's files, and reads them on the head.

Ray keeps a job's files, and shows its environment variables in its dashboard and its logs. So
neither holds a secret: the files hold the secrets encrypted, and a variable holds the key.
"""

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path

from cryptography.fernet import Fernet

from sweeps.config.keys import with_values
from sweeps.config.secrets import use_secrets
from sweeps.config.sweep_config import Definition
from sweeps.driver.preflight import Submitted
from sweeps.storage.definition import redacted

_KEY_VARIABLE = "TRAFFIC_SWEEPS_JOB_KEY"


def write_definitions(path: Path, sweeps: Sequence[tuple[Definition, Submitted]]) -> dict[str, str]:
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


def read_definitions(path: Path) -> list[tuple[Definition, Submitted]]:
    """Return the submitted sweeps with their secrets."""
    cipher, sweeps = Fernet(os.environ[_KEY_VARIABLE]), []
    for entry in json.loads(path.read_text()):
        definition = Definition.from_json(entry.pop("definition"))
        secrets, uri = json.loads(cipher.decrypt(entry.pop("secrets")))
        config = with_values(definition.config, {"tracking.uri": uri})
        use_secrets(secrets)
        sweeps.append(
            (dataclasses.replace(definition, config=config, secrets=secrets), Submitted(**entry))
        )
    return sweeps
