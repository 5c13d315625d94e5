"""DD-PPO, and the diagnosis of real trials.

A trial compares its learners' weights after every update, and fails if they differ.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.cluster import Cluster
from tests.driving import assert_whole, result, sweeps

COPY = ["run", "name=s", "scenario=gym", "scenario.env=envs:Copy", "evaluation.episodes=1"]
DECENTRALIZED = [*COPY, "ppo.decentralized=true", "ppo.lr=0.01", "ppo.gamma=0.3"]


@pytest.fixture
def own(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "own", tmp_path / "own")


def batch_sizes(folder):
    rows = json.loads((folder / "runs/s/trials/0/history.json").read_text())["rows"]
    return [metrics["train/batch_steps"] for *_, metrics in rows if "train/batch_steps" in metrics]


def test_four_workers_cut_off_a_straggler_and_learn(own):
    slow = ["scenario.env_config.pause_s=0.002", "scenario.env_config.slowdown=20"]
    size = ["ppo.train_batch_size=256", "budget.steps=2560", "ppo.num_epochs=2"]
    with Cluster().add(cpus=2, gpus=2, count=2) as cluster:
        sweeps(own, *DECENTRALIZED, *slow, *size, "cluster.learners=4", env=cluster.env)
    (trial,) = assert_whole(own, 1)["trials"]
    assert len({(learner["node"], learner["gpu"]) for learner in trial["learners"]}) == 4
    assert (trial["steps"], trial["objective"]) == (2560, 10)
    # Three workers have their whole rollout of 64, and the fourth a quarter or more.
    assert all(3 * 64 + 16 <= size < 256 for size in batch_sizes(own)[1:-1])


@pytest.mark.parametrize(
    ("burden", "bottleneck", "advice"),
    [
        ("scenario.env_config.pause_s=0.01", "simulation", "A GPU would not help"),
        ("model.hidden=[1024,1024,1024]", "learning", "A GPU would help"),
    ],
)
def test_the_terminal_and_the_report_name_the_bottleneck(own, burden, bottleneck, advice):
    size = ["budget.steps=1000", "ppo.train_batch_size=500", "cluster.runners=0"]
    printed = sweeps(own, *COPY, *size, burden, "evaluation.count=1")
    diagnosis = result(own)["diagnosis"]
    assert diagnosis["bottleneck"] == bottleneck and advice in diagnosis["advice"]
    assert sum(diagnosis["shares"].values()) == pytest.approx(1, abs=0.01)
    assert advice in " ".join(printed.split())
    assert advice in (own / "runs/s/report.html").read_text()
