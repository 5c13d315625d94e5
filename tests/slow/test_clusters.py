"""These tests run sweeps on real Ray clusters of several nodes.

The nodes' GPUs are only numbers that Ray schedules by.
"""

import json
import os
import subprocess
from collections import Counter

import psutil
import pytest

from tests.helpers.cluster import Cluster
from tests.helpers.commands import (
    SWEEPS,
    RunningCommand,
    assert_finished,
    mlflow_runs,
    most_at_once,
    quick_sweep,
    sleeping_sweep,
    stop_sleeping,
    sweeps,
    trials_midway,
)

pytestmark = pytest.mark.long


def real_gpus():
    import torch

    return torch.cuda.device_count()


def history(folder, name, metric):
    """Return the values of one metric in the history of a sweep's first trial."""
    rows = json.loads((folder / "runs" / name / "trials/0/history.json").read_text())["rows"]
    return [metrics[metric] for *_, metrics in rows if metric in metrics]


def test_every_node_and_gpu_works_with_no_shared_storage(tiny, project):
    """Run four trials on a GPU each, and then one DD-PPO trial on all four, with a straggler."""
    search = [*quick_sweep(tiny, 8, 900), "search.pruner=none", "cluster.concurrent_trials=4"]
    together = [
        *sleeping_sweep(project, 1, 2560, 0.002),
        "evaluation.count=2",
        "name=one",
        "scenario.env_config.slowdown=40",
    ]
    together += ["cluster.learners=4", "cluster.runners=0", "ppo.decentralized=true"]
    together += ["ppo.train_batch_size=256", "ppo.num_epochs=2", "ppo.lr=0.01", "ppo.gamma=0.3"]
    status = int(real_gpus() < 2)
    with Cluster(hidden=[tiny.parent, project]).add(cpus=4, gpus=2, count=2) as cluster:
        plan = json.loads(sweeps(project, "plan", "--json", *search, env=cluster.env))
        printed = sweeps(project, "run", *search, env=cluster.env)
        sweeps(project, "run", *together, env=cluster.env)
        doctor = sweeps(project, "doctor", env=cluster.env, status=status)
    every_gpu = {(node, gpu) for node in cluster.raylets for gpu in "01"}

    assert plan["used"] == plan["total"] == {"cpus": 8, "gpus": 4}
    trials = assert_finished(project, 8)["trials"]
    assert most_at_once(trials) == 4 and {(t["node"], *t["gpus"]) for t in trials} == every_gpu
    for trial in trials:
        assert [runner["node"] for runner in trial["learners"][0]["runners"]] == [trial["node"]]
    assert len({trial["learners"][0]["runners"][0]["pid"] for trial in trials}) == 4
    tags = [run.data.tags for run in mlflow_runs(project)[1] if run.data.tags["kind"] == "trial"]
    assert {tag["learner0.node"] for tag in tags} == set(cluster.raylets)
    assert ("WARNING: a GPU is reserved" in printed) == (not real_gpus())
    assert "of 4 GPUs learning" in printed

    (trial,) = assert_finished(project, 1, "one")["trials"]
    assert {(learner["node"], learner["gpu"]) for learner in trial["learners"]} == every_gpu
    assert (trial["steps"], trial["objective"]) == (2560, 10)
    # Three learners have their whole rollout of 64, and the fourth a quarter or more.
    assert all(
        3 * 64 + 16 <= size < 256 for size in history(project, "one", "train/batch_steps")[1:-1]
    )

    assert doctor.count("SUMO step") == 3
    assert doctor.count("To fix") == doctor.count("To fix CUDA") == 2 * status


def test_two_learners_on_two_nodes_learn_and_survive_a_kill(project):
    overrides = [
        *sleeping_sweep(project, 2, 3050, 0.06),
        "cluster.learners=2",
        "ppo.decentralized=true",
    ]
    overrides += ["ppo.kl_coeff=0.2", "ppo.train_batch_size=61", "ppo.gamma=0.3"]
    overrides += ["-m", "ppo.lr=0.01,0.009"]
    with (
        Cluster().add(cpus=1, count=2) as cluster,
        RunningCommand(project, "run", *overrides, env=cluster.env) as sweep,
    ):
        (trial,) = sweep.until(lambda: trials_midway(project))
        psutil.Process(trial["learners"][1]["pid"]).kill()
        stop_sleeping(project)
        sweep.finish()
    trial, second = assert_finished(project, 2)["trials"]
    assert [(t["state"], t["retries"]) for t in (trial, second)] == [
        ("complete", 1),
        ("complete", 0),
    ]
    assert {learner["node"] for learner in trial["learners"]} == set(cluster.raylets)
    rewards = history(project, "s", "train/reward")
    assert sum(rewards[-10:]) > sum(rewards[:10]) and trial["objective"] == 10


def test_two_learners_train_on_two_real_gpus(tiny, tmp_path):
    if real_gpus() < 2:
        pytest.skip("needs two real GPUs")
    sweeps(tmp_path, "run", *quick_sweep(tiny, 1), "cluster.learners=2")
    learners = assert_finished(tmp_path, 1)["trials"][0]["learners"]
    assert {learner["device"] for learner in learners} == {"cuda:0"}
    assert len({learner["uuid"] for learner in learners}) == 2


def test_a_lost_node_is_waited_out_and_nodes_that_join_get_work(project):
    with (
        Cluster().add(cpus=1) as cluster,
        RunningCommand(project, "run", *sleeping_sweep(project, 2), env=cluster.env) as sweep,
    ):
        (trial,) = sweep.until(lambda: trials_midway(project))
        cluster.kill(trial["node"])
        sweep.until(lambda: "Waiting for nodes to join" in sweep.output)
        cluster.add(cpus=1).add(cpus=2, gpus=1)  # The nodes differ, so each trial is pinned to one.
        sweep.until(lambda: len(trials_midway(project)) == 2)
        stop_sleeping(project)
        sweep.finish()
    trials = assert_finished(project, 2)["trials"]
    assert {trial["state"] for trial in trials} == {"complete"}
    assert {trial["node"] for trial in trials} == set(cluster.raylets)


def test_a_sweep_is_queued_on_a_head_with_no_cpus_until_a_node_joins(project):
    with (
        Cluster() as cluster,
        RunningCommand(
            project, "run", *sleeping_sweep(project, 2, 200, 0), env=cluster.env
        ) as sweep,
    ):
        sweep.until(lambda: "The sweep is queued. It waits for a node with" in sweep.output)
        (status,) = json.loads(sweeps(project, "status", "--json"))
        cluster.add(cpus=1)
        sweep.finish()
    assert status["state"] == "queued" and "ray start --address" in status["waiting_for"]
    assert_finished(project, 2)


def test_runners_act_exactly_one_update_behind_and_a_closed_pipe_ends_nothing(project, cluster_env):
    run = [*sleeping_sweep(project, 1, 120, 0), "ppo.train_batch_size=20", "ppo.minibatch_size=20"]
    run += ["model=custom", "model.module=models:Versioned", f"model.args.log={project / 'acted'}"]
    run += ["ppo.sample_ahead=true", "cluster.runners=1", "evaluation.count=1"]
    options = {"cwd": project, "env": os.environ | cluster_env, "stdout": subprocess.PIPE}
    with subprocess.Popen([*SWEEPS, "run", *run], **options) as sweep:
        sweep.stdout.readline()
        (project / "acted").unlink()  # The dry run has acted too.
        sweep.stdout.close()
    assert sweep.returncode == 0 and assert_finished(project, 1)["trials"][0]["state"] == "complete"
    evaluation = {6: 10}
    acted = Counter(map(int, (project / "acted").read_text().split()))
    assert acted == {0: 40, 1: 20, 2: 20, 3: 20, 4: 20} | evaluation
