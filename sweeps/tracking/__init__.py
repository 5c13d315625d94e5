"""This package sends a sweep's events to the terminal, the run folder and trackers like MLflow."""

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
    """Return the callbacks that record a sweep in its files, its trackers and the terminal.

    `command` is the command line that the terminal shows for resuming a stopped sweep.
    """
    tracking = definition.config.tracking
    mlflow = MlflowTracker(definition, folder)
    trackers: list[Tracker] = [mlflow]
    trackers += [TensorBoardTracker(folder)] if tracking.tensorboard else []
    trackers += [WandbTracker(definition, folder)] if tracking.wandb else []
    console = ConsoleCallback(definition, folder, terminal, command)
    syncs = [BackgroundSync(tracker) for tracker in trackers]
    result_file = ResultFileCallback(folder)
    # At the end, result.json is saved twice: first in case the later callbacks are cut short, and
    # then with MLflow's run ids.
    callbacks = [result_file, ReportCallback(folder), *syncs, result_file, console]
    return CallbackList(callbacks, mlflow.ids)


def check_tracking(tracking: TrackingConfig, runs_here: bool) -> None:
    """Raise `BadInput` if the `tracking.*` keys cannot work.

    The database in `tracking.uri` is checked only if the sweep `runs_here`, on this machine.
    """
    check_uri(tracking.uri, runs_here)
    check_tags(tracking.tags)
    if tracking.wandb and importlib.util.find_spec("wandb") is None:
        raise BadInput(
            "tracking.wandb=true needs the wandb extra: pip install '.[wandb]' in the checkout."
        )
