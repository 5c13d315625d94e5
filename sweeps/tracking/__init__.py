"""Recorders: one for each destination of a sweep's events."""

import importlib.util
from typing import TextIO

from sweeps.config.schema import TrackingConfig
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking.background_sync import BackgroundSync, Tracker
from sweeps.tracking.callbacks import CallbackList, ReportCallback, ResultFileCallback
from sweeps.tracking.console import ConsoleCallback
from sweeps.tracking.mlflow_database import check_uri
from sweeps.tracking.mlflow_tracker import MlflowTracker, check_tags
from sweeps.tracking.tensorboard import TensorBoardTracker
from sweeps.tracking.wandb import WandbTracker


def make_callbacks(
    definition: SweepConfig, folder: RunFolder, terminal: TextIO, command: str
) -> CallbackList:
    tracking = definition.config.tracking
    mlflow = MlflowTracker(definition, folder)
    trackers: list[Tracker] = [mlflow]
    trackers += [TensorBoardTracker(folder)] if tracking.tensorboard else []
    trackers += [WandbTracker(definition, folder)] if tracking.wandb else []
    console = ConsoleCallback(definition, folder, terminal, command)
    mirrors = [BackgroundSync(tracker) for tracker in trackers]
    result_file = ResultFileCallback(folder)
    # result.json closes twice: first in case closing is cut short, then with MLflow's run ids.
    return CallbackList(
        [result_file, ReportCallback(folder), *mirrors, result_file, console], mlflow.ids
    )


def check_tracking(tracking: TrackingConfig, runs_here: bool) -> None:
    check_uri(tracking.uri, runs_here)
    check_tags(tracking.tags)
    if tracking.wandb and importlib.util.find_spec("wandb") is None:
        raise BadInput(
            "tracking.wandb=true needs the wandb extra: pip install '.[wandb]' in the checkout."
        )
