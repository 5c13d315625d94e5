"""These tests check that a real sweep's terminal output, report and result all say the same."""

import html
import shutil

import pytest

from tests.helpers.commands import ONE_PROCESS, assert_finished, mlflow_runs, quick_sweep, sweeps
from tests.helpers.scenarios import CASES


@pytest.mark.long
def test_replicates_rules_and_failures_reach_the_terminal_the_report_and_the_result(
    tiny, tmp_path, output_dir, cli, cluster_env
):
    grid = ["seed=1,2", "scenario.yellow_s=1,6", "ppo.vf_loss_coeff=0.5,1e39", "ppo.lr=0.002"]
    run = ["run", "-m", *quick_sweep(tiny, steps=120, tuning=3), *grid, *ONE_PROCESS]
    printed = sweeps(tmp_path, *run, env=cluster_env)
    outcome = assert_finished(tmp_path, 8)
    assert [trial["state"] for trial in outcome["trials"]] == ["complete", "failed"] * 4
    assert "Diverged" in outcome["trials"][1]["error"]
    first, second, *failed = outcome["settings"]
    assert [setting["trials"] for setting in (first, second)] == [[0, 4], [2, 6]]
    assert [setting["mean"] for setting in failed] == [None, None]
    assert outcome["best"]["params"] == {"scenario.yellow_s": 1, "ppo.vf_loss_coeff": 0.5}
    assert (outcome["best"]["mean"], outcome["best"]["ci95"]) == (first["mean"], None)

    page = html.unescape((output_dir / "s/report.html").read_text())
    for shown in (printed, page):
        for low, high in (first["ci95"], second["ci95"]):
            assert f"{low:.1f} to {high:.1f}" in shown
        assert "other baselines run with yellows of 1 s in place of 3 s" in shown
        assert "The best seed" not in shown

    for name, controller, rules in (
        ("actuated", "runs/s/baselines/actuated.json", ["scenario.yellow_s=1"]),
        ("retimed", "runs/s/retimed.add.xml", []),
        ("existing", "existing", []),
    ):
        evaluate = ["evaluate", "--controller", controller, "--seeds", 1_000_000, *rules]
        scored = cli(*evaluate, f"scenario.sumocfg={tiny}")
        assert f"a mean delay of {outcome['baselines'][name]['mean']:.1f} s" in scored
    assert "actuated yellow_s=1" in {run.info.run_name for run in mlflow_runs(tmp_path)[1]}


@pytest.mark.long
def test_an_environment_that_ignores_its_seed_gets_no_claim_of_other_traffic(
    tmp_path, output_dir, cluster_env
):
    shutil.copy(CASES / "env-ignores-seed/fixed.py", tmp_path)
    run = [
        "run",
        "name=s",
        "scenario=gym",
        "scenario.env=fixed:Fixed",
        "scenario.existing.timed=true",
    ]
    run += ["ppo.train_batch_size=40", "budget.steps=40", "finals.enabled=true", "finals.seeds=2"]
    printed = sweeps(tmp_path, *run, "budget.trials=1", *ONE_PROCESS, env=cluster_env)
    outcome, page = assert_finished(tmp_path, 1), (output_dir / "s/report.html").read_text()
    assert "reset(seed=…)" in printed and "unseen traffic" not in page + printed
    assert not outcome["seed_matters"] and "seed changes nothing" in outcome["verdict"]["sentence"]
    assert [baseline["ci95"] for baseline in outcome["baselines"].values()] == [None, None]
