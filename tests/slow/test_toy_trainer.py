"""This test runs a whole sweep with a second trainer, through the `Trainer` protocol alone."""

import json
import signal
import sys
from pathlib import Path

from sweeps.storage.policy import read_policy
from tests.helpers.commands import (
    RunningCommand,
    assert_finished,
    result,
    stop_sleeping,
    trials_midway,
)

TOY = Path(__file__).parents[1] / "helpers" / "toy_trainer.py"


def test_a_toy_trainer_runs_a_sweep_with_pruning_a_resume_and_finals(project, cluster_env):
    overrides = [
        *("name=s", "scenario=gym", "scenario.env=envs:Copy", "scenario.env_config.pause_s=0.05"),
        *(f"scenario.env_config.hurry={project / 'hurry'}", "ppo.lr=0.01,0.02,0.03,1e-9"),
        *("search.pruner=median", "budget.steps=1200", "evaluation.count=15"),
        *("evaluation.episodes=1", "cluster.concurrent_trials=1", "finals.top=1", "finals.seeds=2"),
    ]
    program = [sys.executable, TOY]
    with RunningCommand(project, *overrides, env=cluster_env, program=program) as sweep:
        sweep.until(lambda: trials_midway(project))
        sweep.process.send_signal(signal.SIGTERM)
        sweep.finish(status=143)
    assert (
        result(project)["state"] == "stopped" and 0 < result(project)["trials"][0]["steps"] < 1200
    )

    stop_sleeping(project)
    with RunningCommand(project, *overrides, env=cluster_env, program=program) as sweep:
        sweep.finish()
    outcome = assert_finished(project, trials=4)
    assert [outcome["trials"][n]["state"] for n in (0, 3)] == ["complete", "pruned"]
    rows = json.loads((project / "runs/s/trials/0/history.json").read_text())["rows"]
    restored = [metrics["toy/restored"] for *_, metrics in rows if "toy/restored" in metrics]
    assert (restored[0], restored[-1]) == (0, 1)
    assert {final["state"] for final in outcome["finals"]} == {"complete"}
    comparisons = {each["against"]: each for each in outcome["verdict"]["comparisons"]}
    assert outcome["best"]["mean"] > 9 and comparisons["random"]["gain"] > 2
    assert read_policy(project / "runs/s").weights.kind == "linear"
    assert (project / "runs/s/report.html").exists()
    assert len(TOY.read_text().splitlines()) < 100
