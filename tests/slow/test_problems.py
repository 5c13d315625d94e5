"""Whole sweeps on the highway and on users' own code."""

import json
import sys

import numpy as np
import onnxruntime
import pytest

from sweeps.errors import BadInput
from sweeps.policy import load_policy
from tests.cluster import Cluster
from tests.driving import (
    ALONE,
    EXAMPLE,
    Running,
    assert_whole,
    prepare_output,
    result,
    sweeps,
)

MODEL = "model.module=model:TrafficLightModel"
pytestmark = pytest.mark.long


def test_the_example_runs_on_two_nodes_that_lack_its_files_and_survives_a_kill(
    example, monkeypatch, empty_mlflow
):
    prepare_output(example, empty_mlflow)
    short = ["budget.trials=2", "budget.steps=500", "evaluation.episodes=1"]
    command = ["run", *EXAMPLE, *short, "finals.seeds=2", "finals.episodes=2"]
    with Cluster(hidden=[example]).add(cpus=1, count=2) as cluster:
        with Running(example, *command, env=cluster.env) as sweep:
            # These trials are too short to be sure of catching one midway.
            sweep.until(lambda: any(trial["steps"] for trial in result(example)["trials"]))
        assert result(example)["state"] == "running"
        printed = sweeps(example, *command, env=cluster.env)
    outcome = assert_whole(example, 2)
    assert {t["node"] for t in outcome["trials"] + outcome["finals"]} == set(cluster.raylets)
    assert outcome["objective"] == {"metric": "standing", "direction": "min"}
    assert outcome["best"]["ci95"] and outcome["verdict"]["sentence"] in " ".join(printed.split())
    assert outcome["best"]["mean"] < outcome["baselines"]["random"]["mean"]
    assert "the existing control" in (example / "runs/s/report.html").read_text()

    evaluate = ["evaluate", "--json", "--seeds", "1", "--controller", "runs/s/policy"]
    assert MODEL in sweeps(example, *evaluate, status=2)
    scored = json.JSONDecoder().raw_decode(sweeps(example, *evaluate, *EXAMPLE))[0]
    assert scored["mean"] < outcome["baselines"]["random"]["mean"]

    sweeps(example, "export", "s", MODEL)
    with pytest.raises(BadInput, match="model="):
        load_policy(example / "runs/s/policy")
    monkeypatch.syspath_prepend(example)
    from model import TrafficLightModel

    del sys.modules["model"]
    policy = load_policy(example / "runs/s/policy", model=TrafficLightModel)
    observations = 3 * np.random.default_rng(0).random((50, 5), np.float32)
    onnx = onnxruntime.InferenceSession(example / "runs/s/export/policy.onnx")
    assert (onnx.run(["actions"], {"observations": observations})[0] == policy(observations)).all()


def test_a_highway_sweep_ends_with_a_verdict_beside_sumos_drivers(tmp_path, cli, shared):
    short = ["scenario.episode_steps=150", "ppo.train_batch_size=150", "budget.steps=450"]
    finals = ["budget.trials=2", "finals.top=1", "finals.seeds=2", "finals.episodes=2"]
    run = ["run", "sweep=highway", "name=s", *short, *finals, "evaluation.count=1", *ALONE]
    sweeps(tmp_path, *run, env=shared)
    outcome = assert_whole(tmp_path, 2)
    assert "SUMO's own drivers" in outcome["verdict"]["sentence"]
    measures = outcome["baselines"]["existing"]["measures"]
    assert measures["collisions"] == 0 < min(measures["fuel_kg"], measures["throughput_per_hour"])
    cli("replay", "s", "--output", "cars.gif")
    assert (tmp_path / "cars.gif").read_bytes().startswith(b"GIF")
