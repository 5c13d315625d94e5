"""Sweeps that are sent to a cluster's Jobs API."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.cluster import Cluster
from tests.driving import ALONE, Running, assert_whole, quick, result, sleeping, sweeps, wait_for
from tests.stored import command, restore


@pytest.mark.long
def test_submitted_sweeps_share_a_cluster_outlive_the_submitter_and_can_be_fetched(
    tiny, tmp_path, output
):
    network = shutil.copytree(tiny.parent, tmp_path / "réseau")
    code = shutil.copytree(Path(__file__).parents[1] / "own", tmp_path / "mon code")
    overrides = quick(network / tiny.name, 3)
    with Cluster(jobs=True).add(cpus=2) as cluster:
        address, on_head = ["--address", cluster.jobs], cluster.home / "traffic-sweeps"

        def status(*name):
            return json.loads(sweeps(tmp_path, "status", "--json", *address, *name))

        wrong = {"RAY_AUTH_TOKEN": "0" * 64}
        assert "refused the token" in sweeps(tmp_path, "submit", *address, env=wrong, status=2)
        sweeps(
            code, "submit", "--no-wait", *address, *sleeping(tmp_path, 500), "name=endless", *ALONE
        )
        shutil.rmtree(code)
        with Running(tmp_path, "submit", *address, *overrides) as submitter:
            submitter.until(lambda: "Plan" in submitter.output)
        shutil.rmtree(network)
        wait_for(lambda: result(on_head).get("state") == "finished")

        restore("finished", tmp_path)
        plain = [sys.executable, "-m", "sweeps", *command("finished"), f"output_dir={output}"]
        ray = [Path(sys.executable).with_name("ray"), "job", "submit"]
        with Running(tmp_path, *address, "--", *plain, program=ray) as job:
            job.finish()

        unnamed, ended, endless = status()
        assert [each["state"] for each in (unnamed, ended, endless)] == [
            *["finished"] * 2,
            "running",
        ]
        assert unnamed["progress"].startswith("3 of 3 trials done, 4 of 4 finals")
        assert ended["progress"].startswith("3 of 3 trials done, best ")
        assert " of 500 trials done" in endless["progress"]
        assert "Stopped endless" in sweeps(tmp_path, "stop", *address)
        assert "(stopped)" in sweeps(tmp_path, "fetch", *address, "endless")
        sweeps(tmp_path, "fetch", *address, "s")
    assert_whole(tmp_path, 3), assert_whole(tmp_path, 3, "finished")
    assert result(tmp_path, "endless")["baselines"]["random"]["mean"] > 0
    assert (output / "s/report.html").exists()
