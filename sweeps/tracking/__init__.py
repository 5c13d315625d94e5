"""Recorders: one for each destination of a sweep's events."""

from typing import TextIO

from sweeps.config.definition import Definition
from sweeps.store.run_folder import RunFolder
from sweeps.tracking.console import ConsoleRecorder
from sweeps.tracking.mirror import Mirror
from sweeps.tracking.mlflow_runs import MlflowRuns
from sweeps.tracking.recorder import Recorders
from sweeps.tracking.result_file import ResultFile


def make_recorders(
    definition: Definition, folder: RunFolder, terminal: TextIO, command: str
) -> Recorders:
    console = ConsoleRecorder(definition, folder, terminal, command)
    result_file = ResultFile(folder)
    mlflow = Mirror(MlflowRuns(definition, folder), console.note)
    # result.json closes twice: first in case closing is cut short, then with MLflow's run ids.
    return Recorders([result_file, mlflow, result_file, console])
