"""An MLflow database that the user named, which may be someone else's too."""

import contextlib
import os

from sqlalchemy import NullPool, create_engine, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput

_CONNECT_TIMEOUT_S = 5


def check_database(uri: str) -> None:
    """One that does not answer passes: a sweep goes on through an outage, and delivers later."""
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
            "`pip install 'mlflow[db]'` brings those for postgresql+psycopg2://, mysql+pymysql:// "
            "and mssql+pymssql://."
        ) from None
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        raise BadInput(
            "tracking.uri names a database in memory, which would be gone with the sweep. "
            "Name a file, as in sqlite:////data/mlflow.db."
        )
    with contextlib.suppress(DBAPIError):
        require_no_migration(uri)


def require_no_migration(uri: str) -> None:
    """MLflow migrates without asking, and the owner's older server then refuses to start."""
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
