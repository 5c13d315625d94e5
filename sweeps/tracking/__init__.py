"""Recorders: one for each destination of a sweep's events."""

import importlib.util
from typing import TextIO

from sweeps.config.schema import TrackingConfig
from sweeps.config.sweep_config import Definition
from sweeps.errors import BadInput
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking.background_sync import Mirror, Tracker
from sweeps.tracking.callbacks import Recorders, ReportFile, ResultFile
from sweeps.tracking.console import ConsoleRecorder
from sweeps.tracking.mlflow_database import check_uri
from sweeps.tracking.mlflow_tracker import MlflowRuns, check_tags
from sweeps.tracking.tensorboard import TensorBoardRuns
from sweeps.tracking.wandb import WandbRuns


def make_recorders(
    definition: Definition, folder: RunFolder, terminal: TextIO, command: str
) -> Recorders:
    tracking = definition.config.tracking
    mlflow = MlflowRuns(definition, folder)
    trackers: list[Tracker] = [mlflow]
    trackers += [TensorBoardRuns(folder)] if tracking.tensorboard else []
    trackers += [WandbRuns(definition, folder)] if tracking.wandb else []
    console = ConsoleRecorder(definition, folder, terminal, command)
    mirrors = [Mirror(tracker) for tracker in trackers]
    result_file = ResultFile(folder)
    # result.json closes twice: first in case closing is cut short, then with MLflow's run ids.
    return Recorders([result_file, ReportFile(folder), *mirrors, result_file, console], mlflow.ids)


def check_tracking(tracking: TrackingConfig, runs_here: bool) -> None:
    check_uri(tracking.uri, runs_here)
    check_tags(tracking.tags)
    if tracking.wandb and importlib.util.find_spec("wandb") is None:
        raise BadInput(
            "tracking.wandb=true needs the wandb extra: pip install '.[wandb]' in the checkout."
        )
