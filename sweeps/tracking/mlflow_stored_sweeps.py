"""This module finds a stored sweep in MLflow, and records it there from its run folder."""

from typing import Any

from sweeps.errors import BadInput
from sweeps.report.stored_result import load_result
from sweeps.storage.definition import stored_definition
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking import mlflow_database
from sweeps.tracking.background_sync import BackgroundSync
from sweeps.tracking.mlflow_tracker import POLICY_TAG, MlflowTracker


def replay_to_mlflow(folder: RunFolder) -> None:
    """Send a stored sweep to the MLflow database beside its run folder, and save the runs' ids.

    A sweep that sets `tracking.uri` is left alone. The caller must hold the run folder's lock.
    """
    definition, result = stored_definition(folder), Result.load(folder.result)
    if definition.config.tracking.uri is None:
        tracker = MlflowTracker(definition, folder)
        BackgroundSync(tracker).on_sweep_end(load_result(folder))
        with folder.not_counting_as_activity():
            result.with_mlflow_ids(tracker.ids()).save(folder.result)


def open_sweep(folder: RunFolder, uri: str | None) -> tuple[Any, Any]:
    """Return a client for the MLflow at `uri`, and the sweep's experiment there.

    With a `uri` of None, that is the database beside the run folder. The sweep is then recorded
    first, if that lacks it or has only what an earlier release recorded of its outcome.

    Raises:
        BadInput: MLflow cannot be opened, or has no record of the sweep.
    """
    output, name = folder.path.parent, folder.path.name
    try:
        client = mlflow_database.open_client(uri, output)
        experiment = client.get_experiment_by_name(name)
        is_current = experiment and (starred_run(client, experiment) or not folder.policy.exists())
        if uri is None and not is_current and not folder.is_running():
            with folder.locked():
                replay_to_mlflow(folder)
            experiment = client.get_experiment_by_name(name)
    except BadInput:
        raise
    except Exception as error:
        shown = mlflow_database.tracking_uri(uri, output)
        raise BadInput(f"Cannot open MLflow at {shown}: {str(error).splitlines()[0]}") from None
    if experiment is None:
        raise BadInput(
            f"MLflow has no record of {name}. If it was recorded elsewhere, pass the same "
            "tracking.uri. Or run the sweep's command again to record it."
        )
    return client, experiment


def starred_run(client: Any, experiment: Any) -> Any | None:
    """Return the run of an experiment that holds the sweep's policy, or None if none does."""
    runs = client.search_runs([experiment.experiment_id], f"tags.`{POLICY_TAG}` != ''")
    return next(iter(runs), None)
