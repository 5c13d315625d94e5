"""These tests run whole sweeps on the merge and on users' own code."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from ray.rllib.core.rl_module import RLModule

from sweeps.errors import BadInput
from sweeps.policy import load_policy
from tests.helpers.cluster import Cluster
from tests.helpers.commands import (
    EXAMPLE,
    ONE_PROCESS,
    RunningCommand,
    assert_finished,
    prepare_output,
    result,
    sweeps,
)
from tests.helpers.user_training import NORMALIZED, QUICK

MODEL = "model.module=model:TrafficLightModel"
pytestmark = pytest.mark.long


def test_the_example_runs_on_two_nodes_that_lack_its_files_and_survives_a_kill(
    example_project, monkeypatch, empty_mlflow
):
    prepare_output(example_project, empty_mlflow)
    short = ["budget.trials=2", "budget.steps=500", "evaluation.episodes=1"]
    command = ["run", *EXAMPLE, *short, "finals.seeds=2", "finals.episodes=2"]
    with Cluster(hidden=[example_project]).add(cpus=1, count=2) as cluster:
        with RunningCommand(example_project, *command, env=cluster.env) as sweep:
            # These trials are too short to be sure of catching one midway.
            sweep.until(lambda: any(trial["steps"] for trial in result(example_project)["trials"]))
        assert result(example_project)["state"] == "running"
        printed = sweeps(example_project, *command, env=cluster.env)
    outcome = assert_finished(example_project, 2)
    assert {t["node"] for t in outcome["trials"] + outcome["finals"]} == set(cluster.raylets)
    assert outcome["objective"] == {"metric": "standing", "direction": "min"}
    assert outcome["best"]["ci95"] and outcome["verdict"]["sentence"] in " ".join(printed.split())
    assert outcome["best"]["mean"] < outcome["baselines"]["random"]["mean"]
    assert "the existing control" in (example_project / "runs/s/report.html").read_text()

    evaluate = ["evaluate", "--json", "--seeds", "1", "--controller", "runs/s/policy"]
    assert MODEL in sweeps(example_project, *evaluate, status=2)
    scored = json.JSONDecoder().raw_decode(sweeps(example_project, *evaluate, *EXAMPLE))[0]
    assert scored["mean"] < outcome["baselines"]["random"]["mean"]

    sweeps(example_project, "export", "s", MODEL)
    assert RLModule.from_checkpoint(example_project / "runs/s/export/rl_module").action_space.n == 2
    with pytest.raises(BadInput, match="model="):
        load_policy(example_project / "runs/s/policy")
    monkeypatch.syspath_prepend(example_project)
    from model import TrafficLightModel

    del sys.modules["model"]
    policy = load_policy(example_project / "runs/s/policy", model=TrafficLightModel)
    observations = 3 * np.random.default_rng(0).random((50, 5), np.float32)
    onnx = onnxruntime.InferenceSession(example_project / "runs/s/export/policy.onnx")
    assert (onnx.run(["actions"], {"observations": observations})[0] == policy(observations)).all()


def test_a_recurrent_trial_resumes_after_a_kill_and_solves_its_task(project, cluster_env):
    line = (
        f"scenario=gym scenario.env=hard:Recall {QUICK} {NORMALIZED} ppo.gamma=0.9 model.memory=16"
    )
    longer = ["budget.steps=4000", "scenario.env_config.pause_s=0.002", "evaluation.count=8"]
    # At a higher rate, PPO now and then unlearns a task that it has solved, with or without a kill.
    steady = ["ppo.lr=0.001", "evaluation.episodes=20"]
    command = ["run", "name=s", *line.split(), *longer, *steady, *ONE_PROCESS]
    with RunningCommand(project, *command, env=cluster_env) as sweep:
        sweep.until(lambda: any(trial["evaluated_steps"] for trial in result(project)["trials"]))
    assert result(project)["trials"][0]["steps"] < 4000
    assert "Resuming" in sweeps(project, *command, env=cluster_env)
    (trial,) = assert_finished(project, 1)["trials"]
    assert trial["objective"] == trial["measures"]["info/named"] == 1 and not trial["health"]
    curves = (project / "runs/s/curves.csv").read_text()
    assert all(
        f"train/{name}" in curves for name in ("episode_return", "episode_length", "info/named")
    )


def test_the_five_lights_are_told_why_they_do_not_learn_unnormalised(
    tmp_path, output_dir, cluster_env
):
    shutil.copytree(
        Path(__file__).parents[2] / "examples/five_lights", tmp_path, dirs_exist_ok=True
    )
    raw = [
        "ppo.normalize_observations=false",
        "ppo.normalize_rewards=false",
        "finals.enabled=false",
    ]
    short = ["budget.steps=480", "evaluation.count=1", "evaluation.episodes=1"]
    searched = ["-m", "ppo.lr=1e-4", "ppo.lambda_=0.95", "ppo.train_batch_size=120,240"]
    command = ["run", "sweep=five_lights", "name=s", *raw, *short, *ONE_PROCESS, *searched]
    printed = " ".join(sweeps(tmp_path, *command, env=cluster_env).split())
    assert "The clip has silenced the critic" in printed and "makes only" not in printed
    assert printed.index("Set ppo.normalize_rewards=true") < printed.index("complete at")
    assert all("critic" in trial["health"] for trial in result(tmp_path)["trials"])
    assert "silenced the critic" in (tmp_path / "runs/s/report.html").read_text()


def test_a_merge_sweep_ends_with_a_verdict_beside_its_baselines(tmp_path, cli, cluster_env):
    short = ["scenario.episode_steps=200", "ppo.train_batch_size=50", "budget.steps=150"]
    finals = ["budget.trials=2", "finals.top=1", "finals.seeds=2", "finals.episodes=2"]
    run = ["run", "sweep=merge", "name=s", *short, *finals, "evaluation.count=1", *ONE_PROCESS]
    sweeps(tmp_path, *run, env=cluster_env)
    outcome = assert_finished(tmp_path, 2)
    for baseline in ("SUMO's own drivers", "full throttle", "the metering rule had 3 episodes"):
        assert baseline in outcome["verdict"]["sentence"]
    assert list(outcome["baselines"]) == ["existing", "drivers", "full_throttle", "metering"]
    measures = outcome["baselines"]["existing"]["measures"]
    assert measures["collisions"] == 0 < min(measures["fuel_kg"], measures["throughput_per_hour"])
    drawn = {"existing", "policy", outcome["recommendation"]["controller"]}
    assert (tmp_path / "runs/s/report.html").read_text().count(">Speed (m/s)<") == len(drawn)
    both = "runs/s/baselines/metering.json,runs/s/policy"
    assert "against" in cli("evaluate", "--controller", both, "scenario=merge", short[0])
    cli("replay", "s", "--output", "cars.gif")
    assert (tmp_path / "cars.gif").read_bytes().startswith(b"GIF")
