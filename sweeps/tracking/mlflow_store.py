"""Reaching an MLflow server or database, quietly and without long waits."""

import contextlib
import os
import sqlite3
from pathlib import Path
from typing import Any

from filelock import FileLock

from sweeps.errors import BadInput
from sweeps.store.files import sqlite_url

DATABASE = "mlflow.db"
ARTIFACTS = "mlflow-artifacts"
_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql", "databricks")


def prepare_environment() -> None:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # With the default retries, a dead server blocks each call for about four minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")


def check_uri(uri: str | None) -> None:
    if uri and uri.partition(":")[0].partition("+")[0] not in _SCHEMES:
        raise BadInput(
            "tracking.uri must name an MLflow server or a database, such as http://host:5000 or "
            "sqlite:////data/mlflow.db. MLflow no longer records into a plain folder."
        )


def tracking_uri(uri: str | None, output: Path) -> str:
    return uri or sqlite_url(output / DATABASE)


def is_server(uri: str) -> bool:
    return uri.startswith(("http", "databricks"))


def open_client(uri: str | None, output: Path) -> Any:
    prepare_environment()
    from mlflow import MlflowClient

    with locked(output):
        if uri is None:
            _follow_move(output)
        client = MlflowClient(tracking_uri(uri, output))
        client.get_experiment_by_name("Default")  # The first call creates the tables.
    return client


def locked(output: Path) -> FileLock:
    """Two first starts on one database would race on creating its tables."""
    return FileLock(output / f".{DATABASE}.lock")


def _follow_move(output: Path) -> None:
    """MLflow stores where artifacts lie as absolute addresses, which a moved folder outdates."""
    if not (output / DATABASE).exists():
        return
    here, marker = (output / ARTIFACTS).as_uri(), f"/{ARTIFACTS}/"
    with contextlib.closing(sqlite3.connect(output / DATABASE, timeout=30)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            rows = (
                database.execute(f"SELECT rowid, {column} FROM {table}") if table in tables else ()
            )
            for rowid, address in list(rows):
                if (
                    address.startswith("file:")
                    and marker in address
                    and not address.startswith(here)
                ):
                    moved = f"{here}/{address.rpartition(marker)[2]}"
                    database.execute(f"UPDATE {table} SET {column}=? WHERE rowid=?", (moved, rowid))
