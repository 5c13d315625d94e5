"""These tests use one small cluster as colleagues would, each from a folder of their own."""

import json
import shutil

import pytest
import ray

from tests.helpers.cluster import Cluster
from tests.helpers.commands import (
    RunningCommand,
    assert_finished,
    result,
    sleeping_sweep,
    stop_sleeping,
    sweeps,
    wait_for,
)
from tests.helpers.webhook import Webhook

pytestmark = pytest.mark.long


def test_three_sweeps_of_two_owners_take_turns_and_each_command_reaches_the_right_one(project):
    laptops = {"ana": project, "ben": shutil.copytree(project, project.with_name("ben's laptop"))}
    with Cluster(jobs=True, head_cpus=1) as cluster, Webhook() as hook:
        on_head = cluster.home / "traffic-sweeps"
        common = [
            *sleeping_sweep(project, 2, 200, 0),
            "evaluation.count=1",
            "evaluation.episodes=1",
        ]
        common += [f"tracking.notify={hook.url}"]
        slowly = ["budget.steps=3000", "scenario.env_config.pause_s=0.2"]

        def run(owner, verb, *words, status=0):
            words = verb, "--address", cluster.jobs, *words
            return sweeps(laptops[owner], *words, status=status, env={"SWEEPS_OWNER": owner})

        def waits(name):
            return (on_head / "runs" / name / ".waiting").exists()

        run("ana", "submit", "--no-wait", *common, *slowly)
        wait_for(lambda: any(trial["running"] for trial in result(on_head)["trials"]))
        run("ben", "submit", "--no-wait", *common, "seed=5")
        wait_for(lambda: waits("s@ben"))
        run("ben", "submit", "--no-wait", *common, "name=t")
        wait_for(lambda: waits("t"))

        listed = json.loads(run("ana", "status", "--json"))
        assert [(each["name"], each["owner"], each["state"]) for each in listed] == [
            ("t", "ben", "queued"),
            ("s", "ben", "queued"),
            ("s", "ana", "running"),
        ]
        assert listed[0]["waiting_for"] == "1 CPU, in use by s@ana, after s@ben"
        assert "Write s@ben or s@ana." in run("ben", "stop", "s", status=2)
        assert "s@ana is running, so nothing" in run("ben", "delete", "-y", "s@ana", status=2)
        assert "Stopped t@ben." in run("ben", "stop", "t")
        same_folder = f"output_dir={on_head}/runs"
        run("ben", "submit", "--no-wait", *common, "name=t", same_folder)
        wait_for(lambda: waits("t"))

        following = "logs", "--follow", "--address", cluster.jobs, "s@ben"
        with RunningCommand(project, *following) as logs:
            logs.until(lambda: "It waits for 1 CPU, in use by s@ana" in logs.output)
            stop_sleeping(project)
            assert "runs/s@ben/report.html" in logs.finish()
        wait_for(lambda: len(hook.notices) == 4)
        ended = {name: result(on_head, name) for name in ("s", "s@ben", "t")}

        run("ben", "fetch", "s@ben")
        # At home the parent is called s, which on the head is the name of Ana's sweep.
        child = "extends=s", "name=more", "budget.trials=3", "tracking.notify=null"
        run("ben", "submit", *child)
        run("ben", "fetch", "s@ana")
        assert "Deleted s@ana." in run("ana", "delete", "--yes", "s@ana")
        left = json.loads(run("ana", "status", "--json"))
        reused = result(on_head, "more")["trials"][:2]

    assert [(each["name"], each["owner"], each["state"], each["best"] > 0) for each in left] == [
        (name, "ben", "finished", True) for name in ("more", "t", "s")
    ]
    starts = sorted((t["started"], name) for name, each in ended.items() for t in each["trials"])
    assert [name for _, name in starts] == ["s", "s@ben", "t"] * 2
    assert sorted((notice["sweep"], notice["state"]) for notice in hook.notices) == [
        *((name, "finished") for name in ended),
        ("t", "stopped"),
    ]
    assert assert_finished(laptops["ben"], 2)["id"] == ended["s@ben"]["id"]
    assert result(laptops["ben"], "s@ana")["id"] == ended["s"]["id"]
    assert [t["ended"] for t in reused] == [t["ended"] for t in ended["s@ben"]["trials"]]


def test_a_sweep_frees_its_trials_resources_while_its_finalists_are_scored(project):
    words = [*sleeping_sweep(project, 1, 100), "evaluation.count=1", "evaluation.episodes=1"]
    words += ["finals.enabled=true", "finals.seeds=2", "finals.episodes=1000"]
    with (
        Cluster(head_cpus=1) as cluster,
        ray.init(cluster.env["RAY_ADDRESS"]),
        RunningCommand(project, "run", *words, env=cluster.env) as sweep,
    ):
        sweep.until(lambda: [t["state"] for t in result(project)["finals"]] == ["complete"] * 2)
        sweep.until(lambda: ray.available_resources().get("CPU") == 1)
        assert result(project)["state"] == "running" and not result(project)["verdict"]
        stop_sleeping(project)
        sweep.finish()
    assert result(project)["verdict"]["traffic_seeds"] == 1000


def test_a_sweep_without_a_job_is_followed_and_a_shared_job_goes_with_its_last_sweep(project):
    words = [*sleeping_sweep(project, pause_s=0.2), "evaluation.count=1", "evaluation.episodes=1"]
    with Cluster(jobs=True, head_cpus=1) as cluster:
        address, on_head = ["--address", cluster.jobs], cluster.home / "traffic-sweeps"
        on_cluster = *words, f"output_dir={on_head}/runs"
        with RunningCommand(project, "run", *on_cluster, env=cluster.env) as sweep:
            sweep.until(lambda: any(trial["running"] for trial in result(on_head)["trials"]))
            with RunningCommand(project, "logs", "--follow", *address, "s") as logs:
                logs.until(lambda: "Plan" in logs.output)
                stop_sleeping(project)
                sweep.finish()
                assert "runs/s/report.html" in logs.finish()
        assert logs.output == sweeps(on_head, "logs", "s")

        two = "-m", "name=two", "budget.steps=100", "evaluation.episodes=1,2"
        sweeps(project, "submit", *address, *words, *two)
        assert "Ray's record" not in sweeps(project, "delete", *address, "--yes", "two-1")
        assert "output of 1 job" in sweeps(project, "delete", *address, "--yes", "two-2")
        left = json.loads(sweeps(project, "status", "--json", *address))
    assert [(each["name"], each["job"]) for each in left] == [("s", None)]
