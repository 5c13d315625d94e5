"""Sending a stored sweep to the MLflow database beside its folder."""

from sweeps.search.history import completed
from sweeps.storage.definition import stored_definition
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking.background_sync import Mirror
from sweeps.tracking.mlflow_tracker import MlflowRuns


def replay_to_mlflow(folder: RunFolder) -> None:
    """The caller holds the folder's lock. A sweep that records elsewhere is left alone."""
    definition, result = stored_definition(folder), Result.load(folder.result)
    if definition.config.tracking.uri is None:
        tracker = MlflowRuns(definition, folder)
        Mirror(tracker).close(completed(result, definition, folder))
        result.with_mlflow_ids(tracker.ids()).save(folder.result)
