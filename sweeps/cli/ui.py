"""This module implements `sweeps ui`, which serves the MLflow UI for the sweeps in a folder."""

import argparse
import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweeps.cli.arguments import add_target, read_target
from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput, SweepFailed
from sweeps.logs import capture_messages
from sweeps.storage.run_folder import find_sweep, find_sweeps
from sweeps.tracking import mlflow_database
from sweeps.tracking.mlflow_stored_sweeps import open_sweep, replay_to_mlflow
from sweeps.tracking.mlflow_view import runs_link

_HOST = "127.0.0.1"
_DEFAULT_PORT = 5000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sweeps ui` to the parser."""
    add_target(parser)
    parser.add_argument("--port", type=int, help=f"by default {_DEFAULT_PORT}, or any free one")


def main(args: argparse.Namespace) -> int:
    """Print a link to the sweep in MLflow, serve the UI until Ctrl-C, and return the exit status.

    If `tracking.uri` names an MLflow server, only the link is printed.
    """
    target = read_target(args)
    mlflow_database.check_uri(target.tracking_uri)
    folder = find_sweep(target.name, target.output_dir)
    sweep = folder.path
    uri = mlflow_database.tracking_uri(target.tracking_uri, sweep.parent)
    with capture_messages(logging.INFO, print):
        client, experiment = open_sweep(folder, target.tracking_uri)
    if target.tracking_uri is None:
        _record_missing_sweeps(client, sweep.parent)
    if mlflow_database.is_server(uri):
        print(f"{sweep.name}: {runs_link(without_secrets(uri), experiment.experiment_id)}")
        return 0
    port = _free_port(args.port)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with _mlflow_server(uri, port, sweep.parent) as server:
        link = runs_link(f"http://{_HOST}:{port}", experiment.experiment_id)
        print(f"{sweep.name}: {link}\nCtrl-C ends the server.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            return server.wait()
    return 0


def _record_missing_sweeps(client: Any, output: Path) -> None:
    """Add the folder's sweeps to its MLflow database, unless they are there already or running."""
    for folder in reversed(find_sweeps(str(output))):
        if client.get_experiment_by_name(folder.path.name) is None and not folder.is_running():
            try:
                with folder.locked(), capture_messages(logging.INFO, print):
                    replay_to_mlflow(folder)
            except BadInput as error:
                print(f"{folder.path.name} is left out: {error}")


@contextlib.contextmanager
def _mlflow_server(uri: str, port: int, output: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Start an MLflow server, yield its process once it listens, and stop it on exit.

    The server reads the database at `uri` and listens on the local `port`. It runs in the folder
    `output`, and logs to `mlflow-ui.log` there.
    """
    log = output / "mlflow-ui.log"
    # One worker and no job runner take about 400 MB, where the defaults take 2.5 GB.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = ["--host", _HOST, "--port", str(port), "--workers", "1"]
    with log.open("wb") as file:
        server = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *options],
            env={**os.environ, **settings},
            stdout=file,
            stderr=file,
            cwd=output,
            start_new_session=True,
        )
    try:
        while not _is_listening(port):
            if server.poll() is not None:
                raise SweepFailed(f"The MLflow server did not start. See {log}.")
            time.sleep(0.2)
        yield server
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _free_port(requested: int | None) -> int:
    """Return a free local port for the MLflow UI: `requested`, or else 5000 or any other.

    Raise `BadInput` if a port was requested and is not free.
    """
    for port in (_DEFAULT_PORT, 0) if requested is None else (requested,):
        with (
            contextlib.suppress(OSError, OverflowError),
            socket.create_server((_HOST, port)) as probe,
        ):
            return int(probe.getsockname()[1])
    raise BadInput(f"Port {requested} is not free. Choose another --port, or leave it out.")


def _is_listening(port: int) -> bool:
    """Return whether a server accepts connections on this local port."""
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
