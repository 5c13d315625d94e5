"""These tests resume and extend sweeps, above all the stored ones of formats 1 and 2."""

import json
import shutil

import pytest

from tests.helpers import scenarios
from tests.helpers.commands import (
    ONE_PROCESS,
    assert_finished,
    mlflow_runs,
    quick_sweep,
    result,
    sweeps,
)
from tests.helpers.stored_runs import (
    STOPPED,
    WITH_SECRET,
    bring_up_to_date,
    command,
    contains,
    later_conf,
    restore,
    without_mlflow_ids,
)

pytestmark = pytest.mark.long


def test_one_that_was_stopped_in_mid_trial_goes_on(tmp_path, output_dir, cluster_env):
    folder, before = restore("s", tmp_path), result(tmp_path)
    history = (folder / "trials/1/history.json").read_text().removesuffix("]}\n")
    assert "damaged" not in sweeps(tmp_path, *command("s"), *ONE_PROCESS, env=cluster_env)
    after = assert_finished(tmp_path, 2)
    assert after["trials"][0]["objective"] == before["trials"][0]["objective"]
    assert (folder / "trials/1/history.json").read_text().startswith(history)


def test_a_stopped_one_resumes_by_its_command_under_the_defaults_it_began_with(
    tmp_path, output_dir, cluster_env
):
    folder = restore(STOPPED, tmp_path)
    before = result(tmp_path, STOPPED)
    assert [trial["state"] for trial in before["trials"]] == ["complete", *["unfinished"] * 2]
    history = (folder / "trials/1/history.json").read_text().removesuffix("]}\n")
    later = {"PYTHONPATH": str(later_conf(tmp_path))}
    printed = sweeps(tmp_path, *command(STOPPED), *ONE_PROCESS, env=cluster_env | later)
    after = assert_finished(tmp_path, 4, STOPPED)
    assert "damaged" not in printed and after["verdict"]["sentence"] in " ".join(printed.split())
    assert "baselines.skip, the range of ppo.lambda_, the range of ppo.lr. It" in printed
    assert contains(after["trials"][0], without_mlflow_ids(before["trials"][0]))
    assert {tuple(trial["params"]) for trial in after["trials"]} == {
        ("ppo.lr", "ppo.entropy_coeff")
    }
    assert (folder / "trials/1/history.json").read_text().startswith(history)


def test_one_on_the_highway_takes_on_the_baselines_that_came_later(
    tmp_path, output_dir, cluster_env
):
    restore("highway", tmp_path)
    before = result(tmp_path, "highway")
    more_baselines = ["baselines.skip=null", "baselines.tuning_episodes=2"]
    sweeps(tmp_path, *command("highway"), *more_baselines, *ONE_PROCESS, env=cluster_env)
    after = assert_finished(tmp_path, 2, "highway")
    assert list(after["baselines"]) == ["existing", "drivers", "full_throttle", "metering"]
    assert contains(after["baselines"], before["baselines"]) and contains(
        after["best"], before["best"]
    )
    assert "full throttle" in after["verdict"]["sentence"]


def test_a_moved_one_takes_more_trials_and_more_episodes(tmp_path, output_dir, cli, cluster_env):
    bring_up_to_date(restore("finished", tmp_path))
    cli(*command("finished"))
    before, moved = result(tmp_path, "finished"), tmp_path / "moved"
    shutil.copytree(output_dir, moved / "runs")
    untouched, policy = (
        scenarios.snapshot(output_dir),
        scenarios.snapshot(moved / "runs/finished/policy"),
    )
    more = [*command("finished"), "budget.trials=4", "finals.episodes=3"]
    sweeps(moved, *more, "cluster.runners=999", status=2, env=cluster_env)
    assert scenarios.snapshot(moved / "runs/finished/policy") == policy

    sweeps(moved, *more, *ONE_PROCESS, env=cluster_env)
    after = assert_finished(moved, 4, "finished")
    assert (
        contains(after["trials"][:3], before["trials"]) and after["verdict"]["traffic_seeds"] == 3
    )
    assert scenarios.snapshot(output_dir) == untouched
    runs = {run.data.tags["label"]: run.data.metrics for run in mlflow_runs(moved, "finished")[1]}
    for final in after["finals"]:
        assert runs[f"final {final['number']}"]["finals/delay_s"] == final["finals_objective"]


def test_a_sweep_trains_on_from_its_parent_and_follows_a_dropped_trial(
    tmp_path, cli, tiny, cluster_env
):
    finals = ["finals.enabled=true", "finals.seeds=2", "finals.episodes=2", *ONE_PROCESS]
    sweeps(tmp_path, "run", *quick_sweep(tiny, trials=3), "name=first", *finals, env=cluster_env)
    longer = ["run", "extends=first", "name=s", "budget.steps=480", *ONE_PROCESS]
    assert "It takes over 3 of its 3 trials" in sweeps(tmp_path, *longer, env=cluster_env)
    outcome, first = assert_finished(tmp_path, 3), result(tmp_path, "first")
    assert outcome["baselines"]["existing"] == first["baselines"]["existing"]
    for reused, original in zip(outcome["trials"], first["trials"], strict=True):
        assert (
            reused["minibatches"] == original["minibatches"] * reused["steps"] // original["steps"]
        )

    (finalist,) = (each["trial"] for each in outcome["verdict"]["settings"] if each["trial"])
    sweeps(tmp_path, *longer, "--rerun", finalist, env=cluster_env)
    outcome, (_, runs) = result(tmp_path), mlflow_runs(tmp_path)
    statuses = {run.data.tags["label"]: run.info.status for run in runs}
    assert (statuses[f"trial {finalist}"], statuses["trial 3"]) == ("FAILED", "FINISHED")
    assert outcome["trials"][3]["params"] == outcome["trials"][finalist]["params"]
    assert finalist not in [each["trial"] for each in outcome["verdict"]["settings"]]
    assert " first: " in cli("report", "first", "s")


def test_a_stopped_one_of_format_2_resumes_and_a_finished_one_is_extended(
    tmp_path, output_dir, cluster_env
):
    restore("stopped", tmp_path), restore(WITH_SECRET, tmp_path)
    before = result(tmp_path, "stopped")
    sweeps(tmp_path, *command("stopped"), env=cluster_env)
    after = assert_finished(tmp_path, 2, "stopped")
    assert contains(after["trials"][0], without_mlflow_ids(before["trials"][0]))
    assert list(after["baselines"]) == list(before["baselines"])

    more = ["run", f"extends={WITH_SECRET}", "name=s", "budget.steps=300", *ONE_PROCESS]
    assert "add scenario.env_config.api_key=VALUE" in sweeps(tmp_path, *more, status=2)
    printed = sweeps(tmp_path, *more, "scenario.env_config.api_key=renewed", env=cluster_env)
    assert "It takes over 2 of its 2 trials" in printed
    assert [trial["steps"] for trial in assert_finished(tmp_path, 2)["trials"]] == [300, 300]


def test_one_of_format_2_whose_scores_were_wrong_scores_its_weights_again(
    tmp_path, cli, cluster_env
):
    restore("calibrated", tmp_path)
    before = result(tmp_path, "calibrated")
    printed = sweeps(tmp_path, *command("calibrated"), env=cluster_env)
    after = assert_finished(tmp_path, 2, "calibrated")
    assert "scored again" in printed and after["verdict"]
    for stage in ("trials", "finals"):
        assert [r["last"]["digest"] for r in after[stage]] == [
            r["last"]["digest"] for r in before[stage]
        ]
    evaluate = [
        "evaluate",
        "--json",
        "--controller",
        "runs/calibrated/policy",
        "--seeds",
        1_000_000,
    ]
    origin = json.loads((tmp_path / "runs/calibrated/policy/policy.json").read_text())["origin"]
    assert json.loads(cli(*evaluate))["mean"] == pytest.approx(origin["delay_s"])
