"""This module checks `tracking.uri`, and opens the MLflow server or database that it names.

MLflow is set up to print little and to give up quickly. Without `tracking.uri`, the database is a
SQLite file in the output folder. A database that the user names may be shared with others, so it is
never migrated.
"""

import contextlib
import os
import shlex
import sqlite3
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import NullPool, create_engine, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput
from sweeps.storage.files import DamagedFile, database_damage, sqlite_url

DATABASE = "mlflow.db"
ARTIFACTS = "mlflow-artifacts"
_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql")
_ARTIFACT_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
_CONNECT_TIMEOUT_S = 5


def open_client(uri: str | None, output: Path) -> Any:
    """Return an `MlflowClient` for `uri`, or for the database in `output` if `uri` is None.

    Raise `BadInput` if a named database would have to be migrated, and `DamagedFile` if the default
    database is damaged.
    """
    prepare_environment()
    from mlflow import MlflowClient

    with locked(output):
        if uri and not is_server(uri):
            require_no_migration(uri)
        if uri is None and (output / DATABASE).exists():
            _require_undamaged(output / DATABASE)
            _relocate_artifacts(output)
        client = MlflowClient(tracking_uri(uri, output), registry_uri=tracking_uri(uri, output))
        client.get_experiment_by_name("Default")  # The first call creates the tables.
    return client


def prepare_environment() -> None:
    """Set MLflow's environment variables: no telemetry, no retries and no printed links."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # With the default retries, a dead server blocks each call for about four minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")


def tracking_uri(uri: str | None, output: Path) -> str:
    """Return `uri`, or else the URI of the default SQLite database in the `output` folder."""
    return uri or sqlite_url(output / DATABASE)


def is_server(uri: str) -> bool:
    """Return whether a tracking URI names an HTTP server, as opposed to a database."""
    return uri.startswith(("http://", "https://"))


def locked(output: Path) -> FileLock:
    """Return the file lock that guards the opening of the database in the `output` folder.

    Without it, two sweeps that start on a new database would race to create its tables.
    """
    return FileLock(output / f".{DATABASE}.lock")


def latest_steps(run: Any) -> dict[str, int]:
    """Return the last step of each of a run's metrics, without a request for each metric."""
    return {metric.key: metric.step for metric in run.data._metric_objs}


def check_uri(uri: str | None, runs_here: bool = True) -> None:
    """Raise `BadInput` unless `uri` is unset, or names a server or a database for MLflow.

    A database is also examined with `check_database` if `runs_here`, which says that the sweep will
    run on this machine.
    """
    if not uri:
        return
    if uri.startswith("databricks"):
        raise BadInput(
            "tracking.uri cannot name Databricks, which needs an experiment's name to be a path. "
            "Here an experiment is named after its sweep. Name an MLflow server or a database."
        )
    if uri.partition(":")[0].partition("+")[0] not in _SCHEMES:
        raise BadInput(
            "tracking.uri must name an MLflow server or a database, such as http://host:5000 or "
            "sqlite:////data/mlflow.db. MLflow cannot record into a plain folder."
        )
    if runs_here and not is_server(uri):
        prepare_environment()
        check_database(uri)


def check_database(uri: str) -> None:
    """Raise `BadInput` if a sweep cannot record into the database at `uri`.

    A database that does not answer passes, because a sweep goes on through an outage and sends its
    results later.
    """
    try:
        url = make_url(uri)
        url.get_dialect().import_dbapi()
    except (ArgumentError, ValueError):
        raise BadInput(
            f"tracking.uri is {without_secrets(uri)}, which names no database that SQLAlchemy "
            "knows. Write it like postgresql://user@host/mlflow or sqlite:////data/mlflow.db."
        ) from None
    except ImportError as error:
        raise BadInput(
            f"tracking.uri needs the database driver {error.name}, which is not installed. "
            "`pip install 'mlflow[db]'` installs the drivers for postgresql+psycopg2://, "
            "mysql+pymysql:// and mssql+pymssql://."
        ) from None
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        raise BadInput(
            "tracking.uri names a database in memory, which would be lost when the sweep ends. "
            "Name a file, as in sqlite:////data/mlflow.db."
        )
    with contextlib.suppress(DBAPIError):
        require_no_migration(uri)


def require_no_migration(uri: str) -> None:
    """Raise `BadInput` if the database at `uri` has the schema of another MLflow version.

    MLflow would migrate it without asking, and its owner's older server would then refuse to start.
    """
    url = make_url(uri)
    if url.get_backend_name() == "sqlite" and not os.path.exists(url.database or ""):
        return
    import mlflow
    import mlflow.store.tracking.dbmodels.models
    from mlflow.store.db import utils

    waits = url.get_backend_name() in ("postgresql", "mysql") and "pg8000" not in url.drivername
    options = {"connect_timeout": _CONNECT_TIMEOUT_S} if waits else {}
    engine = create_engine(url, poolclass=NullPool, connect_args=options)
    if not inspect(engine).has_table("experiments"):
        return
    is_this_version = utils._get_schema_version(engine) == utils._get_latest_schema_revision()
    if not (is_this_version and utils._all_tables_exist(engine)):
        raise BadInput(
            f"{without_secrets(uri)} was made by another version of MLflow than this one, "
            f"{mlflow.__version__}. Recording into it would migrate it, and its own server might "
            "then refuse to start. Set tracking.uri to that server's http:// address. If the "
            "database is yours and older, back it up and run `mlflow db upgrade` on it."
        )


def _require_undamaged(database: Path) -> None:
    """Raise `DamagedFile`, with the way to rebuild it, if the SQLite database is damaged."""
    if damage := database_damage(database):
        command = shlex.join(["sweeps", "ui", f"output_dir={database.parent}"])
        raise DamagedFile(
            f"{database} is damaged: {damage}. The run folders hold all that the sweeps recorded: "
            f"move that file away, and `{command}` rebuilds it from them. Registered models must "
            "then be registered again."
        )


def _relocate_artifacts(output: Path) -> None:
    """Point the artifact locations in the default database at the present `output` folder.

    MLflow stores them as absolute URIs, which go out of date when the folder is moved.
    """
    here, marker = (output / ARTIFACTS).as_uri(), f"/{ARTIFACTS}/"
    with contextlib.closing(sqlite3.connect(output / DATABASE, timeout=30)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        for table, column in _ARTIFACT_COLUMNS.items():
            if table not in tables:
                continue
            for rowid, uri in database.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
                if uri and uri.startswith("file:") and marker in uri and not uri.startswith(here):
                    moved = f"{here}/{uri.rpartition(marker)[2]}"
                    database.execute(f"UPDATE {table} SET {column}=? WHERE rowid=?", (moved, rowid))
