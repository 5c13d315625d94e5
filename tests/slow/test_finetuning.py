"""This test runs a whole sweep that fine-tunes, with a crash in the middle of that stage."""

import json

import numpy as np
import pytest

from sweeps import load
from sweeps.config.keys import with_values
from sweeps.models.inference import Policy
from sweeps.problems import load_problem
from sweeps.storage.policy import read_policy
from tests.helpers.commands import ONE_PROCESS, RunningCommand, mlflow_runs, result, sweeps


@pytest.mark.long
def test_a_killed_fine_tuning_resumes_and_delivers_the_weights_that_it_judged(
    tiny, tmp_path, output_dir, cluster_env
):
    command = [
        *("run", "sweep=city", "name=s", f"scenario.sumocfg={tiny}", *ONE_PROCESS),
        *("budget.trials=1", "budget.episodes=1", "ppo.train_batch_size=120", "model.lean=0"),
        *("evaluation.count=1", "evaluation.episodes=2", "finals.episodes=3", "ppo.lr=1e-6"),
        *("finetune.episodes=70", "baselines.skip=[retimed,actuated]", "scenario.scale=1.5"),
    ]
    scores = output_dir / "s/scores.json"

    def candidates():
        episodes = json.loads(scores.read_text())["episodes"] if scores.exists() else []
        return [e for e in episodes if e["contender"]["weights"] and e["case"]["seed"] >= 3_000_000]

    with RunningCommand(tmp_path, *command, env=cluster_env) as running:
        running.until(candidates)
    before = candidates()
    printed = sweeps(tmp_path, *command, env=cluster_env)
    assert len(candidates()) == 70 and candidates()[: len(before)] == before

    outcome, saved = result(tmp_path), read_policy(output_dir / "s/policy")
    finetune, policy = outcome["finetune"], outcome["policy"]
    assert outcome["finals"] == [] and outcome["best"]["mean"] == pytest.approx(policy["mean"])
    assert saved.origin.evaluation["delay_s"] <= finetune["curve"][0]["objective"]
    config = with_values(saved.config, {"scenario.sumocfg": str(tiny), "scenario.scale": 1.5})
    problem, controller = load_problem(config.scenario), Policy(saved.weights, config.model)
    again = [problem.score(controller, int(seed))["delay_s"] for seed in policy["by_seed"]]
    assert np.mean(again) == pytest.approx(policy["mean"])

    assert "70 episodes of fine-tuning" in printed
    assert "Fine-tuning, and the baselines" in (output_dir / "s/report.html").read_text()
    assert (
        len(load(output_dir / "s").episodes.query("stage == 'finetune' & traffic == 'training'"))
        == 70
    )
    client, runs = mlflow_runs(tmp_path)
    (run,) = (each for each in runs if each.data.tags["kind"] == "finetune")
    medians = client.get_metric_history(run.info.run_id, "finetune/round_median")
    assert sorted(each.step for each in medians) == [14, 28, 42, 56, 70]
    assert [r.data.tags["label"] for r in runs if "winner" in r.data.tags] == [saved.origin.run]

    assert "Plan " not in sweeps(tmp_path, *command)
    assert result(tmp_path)["policy"] == policy
