"""Real Ray clusters of several nodes. Their GPUs are only numbers that Ray schedules by."""

import json
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from tests.cluster import Cluster
from tests.driving import (
    EXAMPLE,
    Running,
    assert_whole,
    midway,
    mlflow_runs,
    most_at_once,
    quick,
    result,
    sweeps,
    wait_for,
)


def real_gpus():
    import torch

    return torch.cuda.device_count()


def test_every_node_works_with_no_shared_storage(tiny, tmp_path):
    with Cluster(hidden=[tiny.parent, tmp_path]).add(cpus=2, gpus=1, count=4) as cluster:
        plan = json.loads(sweeps(tmp_path, "plan", "--json", *quick(tiny, 8), env=cluster.env))
        printed = sweeps(
            tmp_path, "run", *quick(tiny, 8, 1500), "search.pruner=none", env=cluster.env
        )
    assert plan["used"] == plan["total"] == {"cpus": 8, "gpus": 4}
    trials = assert_whole(tmp_path, 8)["trials"]
    assert most_at_once(trials) == 4 and {trial["node"] for trial in trials} == set(cluster.raylets)
    for trial in trials:
        assert [runner["node"] for runner in trial["learners"][0]["runners"]] == [trial["node"]]
        assert trial["gpus"] == ["0"]
    assert len({trial["learners"][0]["runners"][0]["pid"] for trial in trials}) == 4
    tags = [run.data.tags for run in mlflow_runs(tmp_path)[1] if run.data.tags["kind"] == "trial"]
    assert {tag["learner0.node"] for tag in tags} == set(cluster.raylets)
    assert ("WARNING: a GPU is reserved" in printed) == (not real_gpus())
    assert "of 4 GPUs learning" in printed


def test_trials_and_learners_each_hold_a_different_gpu(tiny, tmp_path):
    with Cluster().add(cpus=4, gpus=4) as cluster:
        sweeps(tmp_path, "run", *quick(tiny, 4, 900), env=cluster.env)
        sweeps(tmp_path, "run", *quick(tiny, 1), "name=one", "cluster.learners=4", env=cluster.env)
        assert "largest has 4" in sweeps(
            tmp_path, "run", *quick(tiny), "name=x", "cluster.runners=4", env=cluster.env, status=2
        )
        status = int(real_gpus() < 4)
        checkup = sweeps(tmp_path, "doctor", env=cluster.env, status=status)
    assert sorted(gpu for trial in result(tmp_path)["trials"] for gpu in trial["gpus"]) == list(
        "0123"
    )
    assert sorted(result(tmp_path, "one")["trials"][0]["gpus"]) == list("0123")
    assert (
        checkup.count("SUMO step") == 2
        and checkup.count("To mend") == checkup.count("To mend CUDA") == status
    )


def test_two_workers_on_two_nodes_stay_identical_learn_and_survive_a_kill(tiny, tmp_path):
    """A trial compares its learners' weights after every update, and fails if they differ."""
    overrides = [
        *quick(tiny, 2, 3600),
        "cluster.learners=2",
        "ppo.decentralized=true",
        "ppo.kl_coeff=0.2",
        "evaluation.count=5",
        "ppo.train_batch_size=61",
    ]
    with (
        Cluster().add(cpus=1, count=2) as cluster,
        Running(tmp_path, "run", *overrides, env=cluster.env) as sweep,
    ):
        (trial,) = sweep.until(lambda: midway(tmp_path))
        psutil.Process(trial["learners"][1]["pid"]).kill()
        sweep.finish()
    outcome = assert_whole(tmp_path, 2)
    assert [(t["state"], t["retries"]) for t in outcome["trials"]] == [
        ("complete", 1),
        ("complete", 0),
    ]
    assert {learner["node"] for learner in outcome["trials"][0]["learners"]} == set(cluster.raylets)
    rows = json.loads((tmp_path / "runs/s/trials/0/history.json").read_text())["rows"]
    rewards = [metrics["train/reward"] for _, _, metrics in rows if "train/reward" in metrics]
    assert sum(rewards[-10:]) > sum(rewards[:10])
    assert outcome["best"]["mean"] < 0.5 * outcome["baselines"]["existing"]["mean"]


def test_two_learners_train_on_two_real_gpus(tiny, tmp_path):
    if real_gpus() < 2:
        pytest.skip("needs two real GPUs")
    sweeps(tmp_path, "run", *quick(tiny, 1), "cluster.learners=2")
    learners = assert_whole(tmp_path, 1)["trials"][0]["learners"]
    assert {learner["device"] for learner in learners} == {"cuda:0"}
    assert len({learner["uuid"] for learner in learners}) == 2


def test_a_lost_node_is_waited_out_and_nodes_that_join_get_work(tiny, tmp_path):
    overrides = [*quick(tiny, 4, 3000), "evaluation.count=6", "search.pruner=none"]
    with (
        Cluster().add(cpus=1) as cluster,
        Running(tmp_path, "run", *overrides, env=cluster.env) as sweep,
    ):
        (trial,) = sweep.until(lambda: midway(tmp_path))
        cluster.kill(trial["node"])
        sweep.until(lambda: "Waiting for nodes to join" in sweep.output)
        cluster.add(cpus=1).add(cpus=2, gpus=1)  # Unlike nodes, so each trial is pinned to its own.
        sweep.finish()
    trials = assert_whole(tmp_path, 4)["trials"]
    assert {trial["state"] for trial in trials} == {"complete"}
    assert {trial["node"] for trial in trials} == set(cluster.raylets)


def test_submitted_sweeps_share_a_cluster_outlive_the_submitter_and_can_be_fetched(
    tiny, example, tmp_path
):
    own = shutil.copytree(tiny.parent, tmp_path / "réseau")
    overrides = [*quick(own / tiny.name, 2, 600), "budget.trials=3"]
    with Cluster(jobs=True).add(cpus=2) as cluster:
        address = ["--address", cluster.jobs]
        wrong = {"RAY_AUTH_TOKEN": "0" * 64}
        assert "refused the token" in sweeps(
            tmp_path, "submit", *address, *overrides, env=wrong, status=2
        )
        endless = [*EXAMPLE, "name=endless", "budget.trials=500", "budget.steps=100"]
        sweeps(
            example,
            "submit",
            "--no-wait",
            *address,
            *endless,
            "cluster.concurrent_trials=1",
            "cluster.runners=0",
        )
        shutil.rmtree(example)
        with Running(tmp_path, "submit", *address, *overrides) as submitter:
            submitter.until(lambda: "Plan" in submitter.output)
        shutil.rmtree(own)

        def state(name):
            return json.loads(sweeps(tmp_path, "status", "--json", *address, name))[0]["state"]

        assert wait_for(lambda: (now := state("s")) != "running" and now, 300) == "finished"
        assert state("endless") == "running"
        assert "Stopped endless" in sweeps(tmp_path, "stop", *address)
        assert "(stopped)" in sweeps(tmp_path, "fetch", *address, "endless")
        sweeps(tmp_path, "fetch", *address, "s")

        plain = [
            "job",
            "submit",
            *address,
            "--",
            sys.executable,
            "-m",
            "sweeps",
            "run",
            *quick(tiny, 1),
            "name=plain",
            f"output_dir={tmp_path}/runs",
        ]
        with Running(tmp_path, *plain, program=[Path(sys.executable).with_name("ray")]) as job:
            job.finish()
    assert_whole(tmp_path, 3), assert_whole(tmp_path, 1, "plain")
    assert result(tmp_path, "endless")["baselines"]["existing"]["mean"] > 0
    assert (tmp_path / "runs/s/report.html").exists()
