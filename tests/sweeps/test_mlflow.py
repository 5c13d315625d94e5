import shutil

from sweeps.store.identity import stored_definition
from sweeps.store.result import Result
from sweeps.store.run_folder import RunFolder
from sweeps.tracking import mlflow_store
from sweeps.tracking.mirror import Mirror
from sweeps.tracking.mlflow_runs import MlflowRuns
from tests.driving import mlflow_runs
from tests.sweeps.test_format_1 import FIXTURE


def test_an_unusable_file_store_holds_up_no_metric_and_is_made_good_later(tmp_path):
    folder, notes = RunFolder(shutil.copytree(FIXTURE, tmp_path / "runs" / "s")), []

    def deliver():
        tracker = MlflowRuns(stored_definition(folder), folder)
        Mirror(tracker, notes.append).close(Result.load(folder.result))
        client, runs = mlflow_runs(tmp_path)
        assert sorted(run.info.status for run in runs) == [*["FINISHED"] * 4, "KILLED"]
        assert all("eval/delay_s" in run.data.metrics for run in runs)
        return client, runs

    (obstacle := tmp_path / "runs" / mlflow_store.ARTIFACTS).touch()
    deliver()
    obstacle.unlink()
    client, runs = deliver()
    assert sum(len(client.list_artifacts(run.info.run_id)) for run in runs) == 2
    assert len(notes) == 1 and "does not have everything" in notes[0]
