"""These tests run whole sweeps of RLlib configs, and take their results back to RLlib."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sweeps.storage.policy import read_policy
from tests.helpers.cluster import Cluster
from tests.helpers.commands import (
    ONE_PROCESS,
    RunningCommand,
    assert_finished,
    mlflow_runs,
    result,
    stop_sleeping,
    sweeps,
    trials_midway,
)

pytestmark = pytest.mark.long

OPEN_CHECKPOINT = """\
import os, numpy, ray
from ray.rllib.algorithms.algorithm import Algorithm
ray.init()
algorithm = Algorithm.from_checkpoint(os.path.abspath("runs/s/policy/rllib_checkpoint"))
coins, act = numpy.float32([[1000], [1001]]), algorithm.compute_single_action
actions = [act(coin, policy_id=name, explore=False) for name in ("same", "other") for coin in coins]
print("OPENED", algorithm.config.lr, *actions, algorithm.train()["training_iteration"] > 1)
"""


def python(folder, program, env):
    """Run a Python program in a folder, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=folder,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_an_old_stack_script_is_swept_on_gpu_nodes_through_a_crash_and_goes_back_to_rllib(
    project, cli
):
    command = [
        *("run", "-m", "name=s", "rllib.config=rllib_scripts:old_stack", "ppo.lr=1e-9,0.02"),
        *(f"scenario.env_config.hurry={project / 'hurry'}", "scenario.env_config.api_key=hush-42x"),
        *("scenario.objective=misses", "scenario.direction=min", "budget.iterations=12"),
        *("evaluation.count=12", "evaluation.episodes=1", "search.pruner=none"),
        *("finals.seeds=2", "finals.episodes=2"),
    ]
    with Cluster(hidden=[project / "runs"]).add(1, 1, count=2) as cluster:
        with RunningCommand(project, *command, env=cluster.env) as sweep:
            sweep.until(lambda: len(trials_midway(project)) == 2)
            assert "asks for 6 runner(s) and 1 GPU(s). The plan decides" in sweep.output
            sweep.process.kill()
        begun = result(project)["trials"]
        assert len({trial["node"] for trial in begun}) == 2 and all(t["gpus"] for t in begun)
        stop_sleeping(project)
        sweeps(project, *command, env=cluster.env)
        assert "OPENED 0.02 0 1 1 0 True" in python(project, OPEN_CHECKPOINT, cluster.env)
    outcome = assert_finished(project, trials=2)
    assert outcome["best"]["params"] == {"ppo.lr": 0.02} and outcome["best"]["mean"] == 0
    assert [trial["steps"] for trial in outcome["trials"]] == [1200, 1200]
    assert outcome["baselines"]["random"]["mean"] > 5

    client, runs = mlflow_runs(project)
    run = next(run for run in runs if run.info.run_id == outcome["trials"][1]["mlflow_run_id"])
    ours = {key for key in run.data.metrics if key.startswith("rllib/")}
    assert ours == {"rllib/misses", "rllib/entropy_bonus"}
    assert "ppo.gamma" not in run.data.params and "model.hidden" not in run.data.params
    bonus = [
        each.value for each in client.get_metric_history(run.info.run_id, "rllib/entropy_bonus")
    ]
    assert len(bonus) == 12 and bonus == sorted(bonus, reverse=True)  # The schedule went on.
    files = [path for path in (project / "runs").rglob("*") if path.is_file()]
    assert not [path for path in files if b"hush-42x" in path.read_bytes()]

    checkpoint = "runs/s/policy/rllib_checkpoint"
    secret = "scenario.env_config.api_key=hush-42x"
    scored = cli("evaluate", "--controller", checkpoint, secret, "--seeds", "1", "--json")
    assert '"mean": 0.0' in scored
    (project / "rllib_scripts.py").unlink()
    assert "no file in this folder defines" in cli("evaluate", "--controller", checkpoint, status=2)
    program = "import sweeps, sys; from sweeps.cli import main; sweeps.load('s').trials\n"
    program += "assert main(['report', 's']) == main(['status']) == 0\n"
    python(project, program + "assert not {'ray.rllib', 'torch'} & set(sys.modules)", {})


def test_a_config_object_runs_from_python_resumes_and_is_extended(
    tmp_path, output_dir, cluster_env
):
    shutil.copy(Path(__file__).parents[2] / "examples/rllib_script/train.py", tmp_path)
    program = """\
import sweeps, train
config = train.training_config().training(gamma=0.7)
sweep = sweeps.run(config, "budget.iterations=2", "evaluation.count=1", "cluster.runners=0")
print("RAN", sweep.path.name, sweep.result.trials[0].ended, *set(sweep.curves.metric))
"""
    first, again = (python(tmp_path, program, cluster_env).split("RAN")[1].split() for _ in "12")
    assert first[:2] == again[:2]
    assert [name for name in first if name.startswith("rllib/")] == ["rllib/longest_queue"]
    more = ["budget.iterations=5", "name=s", *ONE_PROCESS]
    assert "Training goes on in trial 0" in sweeps(
        tmp_path, "run", f"extends={first[0]}", *more, env=cluster_env
    )
    outcome = result(tmp_path)
    assert outcome["trials"][0]["steps"] == 2000
    assert outcome["trials"][0]["objective"] > outcome["baselines"]["random"]["search_mean"]
    assert read_policy(tmp_path / "runs/s").config.rllib.config.startswith(".sweeps/PPOConfig-")


def test_dqn_meets_the_baselines_on_signals_and_is_replayed(tmp_path, tiny, cli, cluster_env):
    short = ["num_steps_sampled_before_learning_starts=60", "min_sample_timesteps_per_iteration=60"]
    sweeps(
        *(tmp_path, "run", "name=s", "rllib.config=DQN", f"scenario.sumocfg={tiny}"),
        *(f"rllib.set.{each}" for each in short),
        *("budget.iterations=2", "evaluation.count=1", "evaluation.episodes=1"),
        *("baselines.tuning_episodes=0", "scenario.limits.teleports=existing"),
        env=cluster_env,
    )
    outcome = assert_finished(tmp_path, trials=1)
    assert set(outcome["baselines"]) == {"existing", "actuated", "max_pressure", "retimed"}
    roads = json.loads((tmp_path / "runs/s/roads.json").read_text())
    assert set(roads["lost_s"]) == {"existing", "policy"}
    assert "Wrote" in cli("replay", "runs/s/policy/rllib_checkpoint", "--seconds", "10")
    assert "export/rllib_checkpoint" in cli("export", "s")
    assert "ppo" not in (tmp_path / "runs/s/export/sweep/winner.yaml").read_text()
    assert "was trained by RLlib" in cli("run", "model.init=runs/s/policy", status=2)
