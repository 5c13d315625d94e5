"""These tests run the sweeps of `examples/plugins` on two nodes that share no files."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from sweeps.policy import load_policy
from sweeps.storage.policy import read_policy
from tests.helpers.cluster import Cluster
from tests.helpers.commands import assert_finished, mlflow_runs, prepare_output, sweeps

pytestmark = pytest.mark.long
SHORT = [
    *("scenario.end=240", "budget.trials=2", "budget.steps=120", "ppo.train_batch_size=60"),
    *("evaluation.count=1", "evaluation.episodes=1", "finals.seeds=2", "finals.episodes=2"),
]


def test_the_examples(tmp_path, empty_mlflow, cli, monkeypatch):
    source = Path(__file__).parents[2] / "examples/plugins"
    project = shutil.copytree(source, tmp_path / "mes idées", ignore=lambda *_: ["runs"])
    prepare_output(project, empty_mlflow)
    monkeypatch.chdir(project)
    with Cluster(hidden=[project]).add(cpus=1, count=2) as cluster:

        def run(name, *more):
            command = ["run", f"sweep={name}", f"name={name}", *SHORT, *more]
            printed = sweeps(project, *command, env=cluster.env)
            return assert_finished(project, 2, name), " ".join(printed.split())

        outcome, _ = run("pressure", "baselines.tuning_episodes=2")
        assert {t["node"] for t in outcome["trials"] + outcome["finals"]} == set(cluster.raylets)
        assert "longest_queue" in outcome["verdict"]["sentence"]
        assert outcome["baselines"]["longest_queue"]["tuning_episodes"] == 2
        assert "longest_queue" in {r.info.run_name for r in mlflow_runs(project, "pressure")[1]}
        assert "longest_queue" in (project / "runs/pressure/report.html").read_text()

        quick = ["finals.enabled=false", "baselines.tuning_episodes=0"]
        outcome, _ = run("buses", *quick, "scenario.limits.passenger_delay_s=existing")
        assert outcome["objective"]["metric"] == "bus_delay_s"
        assert outcome["best"]["mean"] < 0.7 * outcome["baselines"]["existing"]["mean"]
        assert load_policy("runs/buses").scenario["priority"]["bus"] >= 3

        outcome, printed = run("loops", *quick, "scenario.objective=[delay_s,co2_kg]")
    point = outcome["pareto"][-1]
    trial = outcome["trials"][point["trial"]]
    assert point["values"] == {key: trial["measures"][key] for key in ("delay_s", "co2_kg")}
    assert f"trial {point['trial']}: delay_s" in printed
    cli("report", "loops")
    page = (project / "runs/loops/report.html").read_text()
    assert "Pareto front" in page
    cli(*shlex.split(re.search("<code>sweeps (export .+?)</code>", page)[1]))
    folder = project / f"runs/loops/trials/{point['trial']}"
    assert read_policy(folder / "export/policy").weights.digest() == trial["last"]["digest"]
    assert (folder / "export/policy.onnx").exists()
