"""These tests submit sweeps to a cluster's Jobs API."""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import requests

from tests.helpers.cluster import Cluster
from tests.helpers.commands import (
    ONE_PROCESS,
    RunningCommand,
    assert_finished,
    quick_sweep,
    result,
    sleeping_sweep,
    sweeps,
    wait_for,
)
from tests.helpers.stored_runs import bring_up_to_date, command, restore

KEEPING_NO_QUERIES = """
import sys
from sweeps.cli import main
from sweeps.cluster import jobs

jobs._QUERY_KEPT_S = 0
sys.exit(main(sys.argv[1:]))
"""


def listed_jobs(cluster):
    """Return all jobs that the cluster's Jobs API lists."""
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    return requests.get(f"{cluster.jobs}/api/jobs/", headers=token).json()


def listed_queries(cluster):
    """Return the jobs that only printed something for a command such as `sweeps fetch`."""
    return [job for job in listed_jobs(cluster) if "--print-" in job["entrypoint"]]


@pytest.mark.long
def test_submitted_sweeps_share_a_cluster_outlive_the_submitter_and_can_be_fetched(
    tiny, tmp_path, output_dir
):
    network = shutil.copytree(tiny.parent, tmp_path / "réseau")
    code = shutil.copytree(Path(__file__).parents[1] / "user_code", tmp_path / "mon code")
    overrides = quick_sweep(network / tiny.name, 3)
    with Cluster(jobs=True).add(cpus=2) as cluster:
        address, on_head = ["--address", cluster.jobs], cluster.home / "traffic-sweeps"

        def status(*name):
            return json.loads(sweeps(tmp_path, "status", "--json", *address, *name))

        wrong = {"RAY_AUTH_TOKEN": "0" * 64}
        assert "refused the token" in sweeps(tmp_path, "submit", *address, env=wrong, status=2)
        sweeps(
            code,
            "submit",
            "--no-wait",
            *address,
            *sleeping_sweep(tmp_path, 500),
            "name=endless",
            *ONE_PROCESS,
        )
        shutil.rmtree(code)
        with RunningCommand(tmp_path, "submit", *address, *overrides) as submitter:
            submitter.until(lambda: "Plan" in submitter.output)
        shutil.rmtree(network)
        wait_for(lambda: result(on_head).get("state") == "finished")

        bring_up_to_date(restore("finished", tmp_path))
        plain = [sys.executable, "-m", "sweeps", *command("finished"), f"output_dir={output_dir}"]
        ray = [Path(sys.executable).with_name("ray"), "job", "submit"]
        with RunningCommand(tmp_path, *address, "--", *plain, program=ray) as job:
            job.finish()

        unnamed, ended, endless = status()
        assert [each["state"] for each in (unnamed, ended, endless)] == [
            *["finished"] * 2,
            "running",
        ]
        assert unnamed["progress"].startswith("3 of 3 trials done, 4 of 4 finals")
        assert ended["progress"].startswith("3 of 3 trials done, best ")
        assert " of 500 trials done" in endless["progress"]
        assert "Stopped endless@" in sweeps(tmp_path, "stop", *address)
        assert "(stopped)" in sweeps(tmp_path, "fetch", *address, "endless")
        assert {job["status"] for job in listed_queries(cluster)} == {"SUCCEEDED"}
        assert "FAILED" not in {job["status"] for job in listed_jobs(cluster)}

        program = [sys.executable, "-c", KEEPING_NO_QUERIES]
        with RunningCommand(tmp_path, "fetch", *address, "s", program=program) as fetch:
            fetch.finish()
        (query,) = listed_queries(cluster)
        assert "runs/s;" in query["entrypoint"]
    assert_finished(tmp_path, 3), assert_finished(tmp_path, 3, "finished")
    assert result(tmp_path, "endless")["baselines"]["random"]["mean"] > 0
    assert (output_dir / "s/report.html").exists()


FEED = """
import hashlib
import envs, models

def check(token):
    print("Connecting with", token)
    assert hashlib.sha256(token.encode()).hexdigest() == "{digest}"

class Feed(envs.Copy):
    def __init__(self, config):
        check(config["api_key"])
        if config["broken"]:
            raise ConnectionError("refused " + config["api_key"])
        super().__init__(config)

class Model(models.OnlyAnActor):
    def __init__(self, observation_space, hub_token):
        check(hub_token)
        super().__init__(observation_space, 2)
"""


@pytest.mark.long
def test_a_token_reaches_the_users_code_and_no_byte_of_any_file(project):
    token = "made-up-5d41402abc4b"
    (project / "feed.py").write_text(FEED.format(digest=hashlib.sha256(token.encode()).hexdigest()))
    words = [
        "-m",
        *sleeping_sweep(project, steps=100, pause_s=0),
        *ONE_PROCESS,
        "scenario.env=feed:Feed",
    ]
    words += ["ppo.lr=0.001", "scenario.env_config.broken=0,1", "evaluation.count=1"]
    words += ["scenario.env_config.api_key=${oc.env:FEED}", "model.module=feed:Model"]
    words += [f"model.args.hub_token={token}", "tracking.tensorboard=true"]
    with Cluster(jobs=True, head_cpus=2) as cluster:
        address, on_head = ["--address", cluster.jobs], cluster.home / "traffic-sweeps"
        printed = sweeps(project, "submit", *address, *words, env={"FEED": token})
        sweeps(project, "fetch", *address, "s")
        jobs = listed_jobs(cluster)
        (job,) = (each for each in jobs if each["metadata"].get("sweeps"))
        package = Path(job["runtime_env"]["working_dir"]).stem
        (shipped,) = cluster.home.glob(f"ray/session_2*/runtime_resources/*/{package}")
        folders = [project / "runs", on_head, shipped]
        files = {p: p.read_bytes() for each in folders for p in each.rglob("*") if p.is_file()}
    assert [trial["state"] for trial in result(project)["trials"]] == ["complete", "failed"]
    assert {"definitions.json", "mlflow.db", "policy.json", "report.html", "sweep.log"} <= {
        path.name for path in files
    }
    assert "refused ***" in printed and token not in printed + json.dumps(jobs)
    assert [path for path, data in files.items() if token.encode() in data] == []
