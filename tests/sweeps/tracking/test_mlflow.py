"""These tests cover how a sweep's results become MLflow runs."""

import dataclasses
import html
import re
from collections import Counter

import mlflow
import numpy as np
import pytest

from sweeps.errors import BadInput
from sweeps.policy import load_policy
from sweeps.report.stored_result import load_result
from sweeps.storage.definition import stored_definition
from sweeps.storage.old_formats import complete_result
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking import mlflow_database, mlflow_view
from sweeps.tracking.background_sync import BackgroundSync
from sweeps.tracking.mlflow_tracker import MlflowTracker
from tests.helpers.commands import mlflow_runs
from tests.helpers.stored_runs import OLD_SECRET, WITH_SECRET, restore


def deliver(folder, result, **tags):
    """Send a result to MLflow, and return the client and the sweep's runs."""
    (definition := stored_definition(folder)).config.tracking.tags = tags
    BackgroundSync(MlflowTracker(definition, folder)).on_sweep_end(result)
    return mlflow_runs(folder.path.parents[1], result.name)


def test_an_unusable_file_store_holds_up_no_metric_and_is_made_good_later(
    output_dir, tmp_path, notes
):
    folder = RunFolder(restore("s", tmp_path))
    (obstacle := output_dir / mlflow_database.ARTIFACTS).touch()
    for _ in range(2):
        client, runs = deliver(folder, Result.load(folder.result))
        assert sorted(run.info.status for run in runs) == [*["FINISHED"] * 4, "KILLED"]
        assert all("eval/delay_s" in run.data.metrics for run in runs)
        if obstacle.is_file():
            obstacle.unlink()
    assert sum(len(client.list_artifacts(run.info.run_id)) for run in runs) == 2
    assert len(notes) == 1 and "does not have everything" in notes[0]


def test_what_later_finals_change_reaches_the_runs_that_had_ended(output_dir, tmp_path):
    folder = RunFolder(restore("finished", tmp_path))
    deliver(folder, before := Result.load(folder.result))
    after = dataclasses.replace(
        before,
        trials=(dataclasses.replace(before.trials[0], disqualified="collisions"),),
        finals=(dataclasses.replace(before.finals[0], finals_objective=1.5),),
        baselines={"existing": dataclasses.replace(before.baselines["existing"], mean=2.5)},
    )
    runs = {run.data.tags["label"]: run.data for run in deliver(folder, after)[1]}
    means = [runs[label].metrics["finals/delay_s"] for label in ("final 0", "existing", "final 1")]
    assert means == pytest.approx([1.5, 2.5, before.finals[1].finals_objective])
    assert runs["trial 0"].tags["disqualified"] == "collisions"


def test_the_winner_comes_first_and_finals_are_children_of_their_settings(output_dir, tmp_path):
    folder = RunFolder(restore("finished", tmp_path))
    result = complete_result(Result.load(folder.result), stored_definition(folder), folder.history)
    runs = deliver(folder, result, study="ring")[1]
    by_label = {run.data.tags["label"]: run for run in runs}
    top = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    winner, *others = sorted(top, key=lambda run: run.data.metrics["order"])
    assert [run for run in runs if run.data.metrics["order"] <= 1] == [winner]
    assert winner.info.run_name.startswith(f"★ winner: trial {result.best.trial} ")
    assert winner.data.metrics["finals/delay_s"] == pytest.approx(result.best.mean)
    assert [run.data.tags["kind"] for run in others] == ["trial", *["baseline"] * 3, "trial"]
    for final in result.finals:
        run, parent = by_label[final.label], by_label[f"trial {final.of_trial}"]
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert f"of trial {final.of_trial} " in run.info.run_name
    assert {(run.data.params["network"], run.data.tags["study"]) for run in runs} == {
        ("arterial", "ring")
    }
    assert by_label["trial 0"].data.params["log10.ppo.lr"] == "-2.824"


def test_replicates_are_children_of_a_run_for_their_setting(output_dir, tmp_path):
    folder = RunFolder(restore("seeds", tmp_path))
    runs = deliver(folder, Result.load(folder.result))[1]
    settings = {run.info.run_id for run in runs if run.data.tags["kind"] == "setting"}
    trials = [run.data.tags for run in runs if run.data.tags["kind"] == "trial"]
    parents = Counter(tags["mlflow.parentRunId"] for tags in trials)
    assert parents.keys() <= settings and list(parents.values()) == [2, 2]
    assert {run.info.status for run in runs} == {"FINISHED"}


@pytest.mark.parametrize("name", ["highway", WITH_SECRET])
def test_a_stored_policy_is_registered_and_acts_alike_after_its_folder_has_moved(
    cli, tmp_path, monkeypatch, name
):
    written = (stored := restore(name, tmp_path) / "result.json").stat().st_mtime_ns
    assert "Registered models:/mine/1" in cli("export", "--register", "mine")
    assert stored.stat().st_mtime_ns == written  # The latest sweep is still the same one.
    assert "models:/mine/2" in cli("export", f"runs/{name}/trials/0", "--register", "mine")
    assert "needs a name of letters" in cli("export", "--register", "a/b", status=2)
    (tmp_path / "moved").mkdir()
    runs = (tmp_path / "runs").rename(tmp_path / "moved/runs")
    with pytest.raises(BadInput, match="has no MLflow database"):
        load_policy("models:/mine/1")
    monkeypatch.chdir(runs.parent)
    saved, registered = load_policy(runs / name), load_policy("models:/mine/1")
    with pytest.raises(BadInput, match="cannot fetch models:/mine/3"):
        load_policy("models:/mine/3")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{runs}/mlflow.db")
    model = mlflow.pyfunc.load_model("models:/mine/1")
    shape = 5, *saved.spaces.observation.shape
    observations = np.random.default_rng(0).random(shape, np.float32)
    actions, (output,) = model.predict(observations), model.metadata.signature.outputs.inputs
    assert np.array_equal(actions, saved(observations))
    assert np.array_equal(actions, registered(observations))
    assert (output.type, output.shape[1:]) == (actions.dtype, actions.shape[1:])
    uploaded = (path for path in (runs / mlflow_database.ARTIFACTS).rglob("*") if path.is_file())
    assert not any(OLD_SECRET.encode() in path.read_bytes() for path in uploaded)
    assert not list(tmp_path.glob("mlflow.db")) and not list(runs.parent.glob("mlflow.db"))


def test_names_stay_text_in_the_description(tmp_path):
    folder = RunFolder(restore("tuned", tmp_path))
    result = load_result(folder)
    odd = dataclasses.replace(result.recommendation, reason="At a_b, ![x](y) <i>*_c_*.", notes=())
    result = dataclasses.replace(result, recommendation=odd)
    shown = mlflow_view.description(stored_definition(folder), result).splitlines()[0]
    assert html.unescape(shown) == odd.reason and not re.search(r"[\[<*]|_c|c_", shown)
    assert shown.startswith("At a_b")
