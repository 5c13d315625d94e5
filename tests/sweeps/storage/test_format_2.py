"""These tests check that runs of format 2 open whole, and that their wrong scores are redone."""

import json
from pathlib import Path

import pytest

from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.driver.preflight import preflight
from sweeps.policy import load_policy
from sweeps.storage.definition import parent_definition
from sweeps.storage.policy import read_policy
from sweeps.storage.run_folder import RunFolder
from tests.helpers.commands import result
from tests.helpers.stored_runs import (
    OLD_SECRET,
    WITH_SECRET,
    bring_up_to_date,
    command,
    contains,
    open_run_state,
    restore,
    without_mlflow_ids,
)


@pytest.fixture(autouse=True)
def in_the_tests_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEED", "a-renewed-token")


def checked(*words):
    """Run the preflight checks of each sweep that a command defines, and return their results."""
    overrides = [word for word in words if word not in ("run", "-m")]
    definitions = compose_sweeps(
        overrides, "-m" in words, ConfigSources(read_parent=parent_definition)
    )
    return [preflight(definition) for definition in definitions]


@pytest.mark.parametrize("name", ["tuned", "longer", "stopped", "merge", WITH_SECRET])
def test_its_command_finds_it_and_only_max_pressure_is_scored_again(name, cli, tmp_path):
    folder, before = restore(name, tmp_path), result(tmp_path, name)
    assert "Warning" not in cli("report", name)
    (sweep,) = checked(*command(name))  # For `longer`, without the sweep that it extends.
    assert sweep.folder.path == folder and not any("defaults" in each for each in sweep.warnings)
    sweep_state = open_run_state(folder)[0].sweep_state()
    trials = json.loads(json.dumps(sweep_state.trials, default=vars))
    assert contains(trials, list(map(without_mlflow_ids, before["trials"])))
    assert {spec.name for spec in sweep_state.unscored().values()} <= {"max_pressure"}
    assert "max_pressure" not in {key.controller.baseline for key in sweep_state.scores}


@pytest.mark.parametrize("name", ["tuned", "merge", WITH_SECRET])
def test_its_policy_acts_as_it_did_on_the_scenario_that_it_was_trained_on(name, cli, tmp_path):
    origin = read_policy(restore(name, tmp_path)).origin
    evaluate = ["evaluate", "--json", "--seeds", 1_000_000, "--controller", f"runs/{name}/policy"]
    scored = json.loads(cli(*evaluate))
    assert [scored["mean"]] == pytest.approx([*origin.evaluation.values()])
    assert scored["warnings"] == [] and load_policy(f"runs/{name}/policy").scenario


def test_a_baselines_file_and_the_baselines_beside_it_take_its_sweeps_scenario(cli, tmp_path):
    restore("tuned", tmp_path)
    controllers = "existing,runs/tuned/baselines/actuated.json,runs/tuned/retimed.add.xml"
    scored = json.loads(
        cli("evaluate", "--json", "--seeds", 1_000_000, "--controller", controllers)
    )
    stored = result(tmp_path, "tuned")["baselines"]
    assert [each["mean"] for each in scored["conditions"][0]["controllers"]] == pytest.approx(
        [stored[name]["search_mean"] for name in ("existing", "actuated", "retimed")]
    )


def test_no_code_is_called_on_the_word_of_a_run_folder(cli, tmp_path):
    definition = restore(WITH_SECRET, tmp_path) / "definition.json"
    definition.write_text(definition.read_text().replace("feed:Queues", "json:dumps"))
    printed = cli("evaluate", "--controller", f"runs/{WITH_SECRET}/policy", status=2)
    assert "add scenario=gym scenario.env=json:dumps" in printed


def test_a_policy_that_was_trained_behind_running_statistics_is_not_scored(cli, tmp_path):
    restore("wrapped", tmp_path)
    assert "Warning" not in cli("report", "wrapped")
    printed = cli("evaluate", "--controller", "runs/wrapped/policy", status=2)
    assert "ppo.normalize_observations=true" in printed


def test_folders_under_their_former_names_still_resume(tmp_path):
    folders = [restore(name, tmp_path) for name in ("y-1", "y-1-2")]
    sweeps = checked(*command("y-1"), "scenario.scale=1,1.2,1.5")
    assert [sweep.folder.path for sweep in sweeps] == [*folders, folders[0].with_name("y-1.5")]


def test_where_a_calibrator_cleared_queues_every_score_is_run_again(cli, tmp_path):
    folder, before = restore("calibrated", tmp_path), result(tmp_path, "calibrated")
    policy = read_policy(folder).weights.digest()
    cli(*command("calibrated"), "budget.minutes=1e-9")  # It stops before it has scored anything.
    stopped = result(tmp_path, "calibrated")
    assert stopped["best"] is None and not any(trial["objective"] for trial in stopped["trials"])
    assert read_policy(folder).weights.digest() == policy

    sweep_state = bring_up_to_date(folder)
    evaluate = ["evaluate", "--json", "--seeds", 1_000_000, "--controller"]
    for record in sweep_state.trials:
        fresh = json.loads(cli(*evaluate, f"runs/calibrated/trials/{record.number}"))["mean"]
        assert record.best.objective == pytest.approx(fresh) and not record.curve
        assert record.objective > before["trials"][record.number]["objective"] + 1
        rows = RunFolder(folder).trial("trials", record.number).history()
        values = {row.metrics.get("eval/delay_s") for row in rows}
        assert values <= {None, record.best.objective, record.objective}
    assert sweep_state.baselines["existing"].mean > before["baselines"]["existing"]["mean"] + 1
    assert not open_run_state(folder)[0].sweep_state().awaits_rescoring


def test_old_and_new_scores_are_not_paired(cli, tmp_path):
    for name in ("old", "new"):
        restore("tuned", tmp_path).rename(tmp_path / "runs" / name)
    assert "not told apart from old" in cli("report", "old", "new")
    bring_up_to_date(tmp_path / "runs/new")
    printed = cli("report", "old", "new")
    assert "from old" not in printed and "old come from an earlier release" in printed


def test_a_secret_that_it_stored_is_taken_out_when_it_resumes(cli, tmp_path):
    folder = restore(WITH_SECRET, tmp_path)
    printed = cli(*command(WITH_SECRET))
    assert "Plan" not in printed and "renew it" in printed
    files = [path for path in Path("runs").rglob("*") if path.is_file()]
    assert folder / "report.html" in map(Path.absolute, files)
    secrets = [OLD_SECRET.encode(), b"a-renewed-token"]
    assert not [path for path in files if any(each in path.read_bytes() for each in secrets)]
