"""This module runs the `sweeps` command in a subprocess, and reads the files that it writes."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter

import psutil

from sweeps.tracking import mlflow_database

PATIENCE_S = 500
"""Every wait has this limit, which only ends a hang: a crowded machine can be 30 times slower."""
SWEEPS = [sys.executable, "-m", "sweeps"]
EXAMPLE = ["--config-dir", "conf", "sweep=junction", "name=s"]
"""These arguments run the sweep in the fixture `example_project`."""


def quick_sweep(sumocfg, trials=2, steps=240, tuning=0):
    """Return the overrides for a sweep called `s` whose trials take a second or two."""
    return [
        *("sweep=smoke", "name=s", f"scenario.sumocfg={sumocfg}", "ppo.train_batch_size=60"),
        *(f"budget.trials={trials}", f"budget.steps={steps}"),
        f"baselines.tuning_episodes={tuning}",
    ]


ONE_PROCESS = ["cluster.concurrent_trials=1", "cluster.runners=0"]
"""These overrides run one trial at a time, so that only one process has to import torch."""


def sleeping_sweep(folder, trials=1, steps=3000, pause_s=0.03):
    """Return the overrides for a sweep called `s` whose trials take time, but no CPU.

    `folder` is the fixture `project`. The environment sleeps at each step, which leaves a test a
    minute or more to cause a fault, however slow the machine. The test then calls `stop_sleeping`.
    """
    config = {"pause_s": pause_s, "hurry": folder / "hurry"}
    return [
        *("sweep=smoke", "name=s", "scenario=gym", "scenario.env=envs:Copy", "search.pruner=none"),
        *(f"scenario.env_config.{key}={value}" for key, value in config.items()),
        *("ppo.train_batch_size=100", "ppo.num_epochs=1", "evaluation.count=30"),
        *(f"budget.trials={trials}", f"budget.steps={steps}"),
    ]


SHORT_THEN_LONG = ["-m", "ppo.lr=0.01", "budget.steps=100,3000"]
"""These overrides give `sleeping_sweep` two trials, of which the first soon ends by itself."""


def stop_sleeping(folder):
    """Let the trials of `sleeping_sweep` run at full speed from here on."""
    (folder / "hurry").touch()


def prepare_output(folder, empty_mlflow):
    """Create `runs/` in a folder, with a copy of the empty MLflow database, and return it."""
    (folder / "runs").mkdir(exist_ok=True)
    shutil.copy(empty_mlflow, folder / "runs")
    return folder / "runs"


def sweeps(folder, *arguments, status=0, env=None):
    """Run the `sweeps` command in a folder, assert its exit status, and return its output."""
    done = subprocess.run(
        [*SWEEPS, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=900,
    )
    output = done.stdout + done.stderr
    assert done.returncode == status, output
    assert "Traceback (most" not in output
    return output


class RunningCommand:
    """A RunningCommand runs a command in the background for the length of a `with` block.

    At the end of the block, it kills the command and all its descendants.
    """

    def __init__(self, folder, *arguments, env=None, program=SWEEPS):
        self._log = folder / f"output-{time.monotonic_ns()}.txt"
        with self._log.open("wb") as log:
            self.process = psutil.Popen(
                [*program, *map(str, arguments)],
                cwd=folder,
                env={**os.environ, **(env or {})},
                stdout=log,
                stderr=log,
            )
        self.seen = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*self.children(), self.process):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    @property
    def output(self):
        """Return what the command has printed so far."""
        return self._log.read_text()

    def children(self):
        """Return the command's live descendants, including orphans that an earlier call saw."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self.seen.update(self.process.children(recursive=True))
        return [process for process in self.seen if is_alive(process)]

    def until(self, condition, timeout=PATIENCE_S):
        """Wait until `condition()` is true and return its value. Fail if the command ends first."""

        def check():
            self.children()
            value = condition()
            assert value or self.process.poll() is None, self.output
            return value

        return wait_for(check, timeout)

    def finish(self, status=0, timeout=900):
        """Wait for the command to end, assert its exit status, and return its output."""
        self.children()
        assert self.process.wait(timeout) == status, self.output
        assert "Traceback (most" not in self.output
        return self.output


def is_alive(process):
    """Return whether a process is running and is not a zombie."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition, timeout=PATIENCE_S):
    """Wait until `condition()` is true and return its value. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return value


def result(folder, name="s"):
    """Return a sweep's result.json, or a result with no trials if it has not been written yet."""
    path = folder / "runs" / name / "result.json"
    return json.loads(path.read_text()) if path.exists() else {"trials": [], "finals": []}


def ended_at_least(folder, trials):
    """Return the number of trials that have ended, or None while it is below `trials`."""
    ended = sum(trial["state"] != "unfinished" for trial in result(folder)["trials"])
    return ended if ended >= trials else None


def trials_midway(folder, name="s", done=0):
    """Return the running trials that have a checkpoint, or none until `done` trials have ended."""
    trials = result(folder, name)["trials"]
    ended = sum(trial["state"] != "unfinished" for trial in trials)
    return [t for t in trials if t["running"] and t["evaluated_steps"]] if ended >= done else []


def working_trials(folder, since):
    """Return the running trials whose first learner and its runners are all alive.

    The list is empty until result.json is newer than the time `since`.
    """
    path = folder / "runs" / "s" / "result.json"
    if not path.exists() or path.stat().st_mtime < since + 1:
        return []
    return [
        trial
        for trial in result(folder)["trials"]
        if trial["running"]
        and all(
            psutil.pid_exists(p["pid"])
            for p in (trial["learners"][0], *trial["learners"][0]["runners"])
        )
    ]


def most_at_once(trials):
    """Return the largest number of these trials that ran at the same time."""
    return max(sum(t["started"] <= u["started"] < t["ended"] for t in trials) for u in trials)


def mlflow_runs(folder, name="s", uri=None):
    """Return an MLflow client, and all the runs of a sweep."""
    client = mlflow_database.open_client(uri, folder / "runs")
    return client, client.search_runs([client.get_experiment_by_name(name).experiment_id])


def assert_finished(folder, trials, name="s", uri=None):
    """Assert that a sweep has finished with nothing lost or duplicated, and return its result.

    It must have exactly `trials` trials, all different, each with one MLflow run and one value for
    each step.
    """
    outcome = result(folder, name)
    assert outcome["state"] == "finished"
    assert [trial["number"] for trial in outcome["trials"]] == list(range(trials))
    assert len({json.dumps(trial["params"]) for trial in outcome["trials"]}) == trials
    client, runs = mlflow_runs(folder, name, uri)
    assert {run.info.status for run in runs} <= {"FINISHED", "FAILED"}
    trial_run_ids = [run.info.run_id for run in runs if run.data.tags["kind"] == "trial"]
    assert sorted(trial_run_ids) == sorted(trial["mlflow_run_id"] for trial in outcome["trials"])
    for trial in outcome["trials"]:
        assert trial["state"] != "unfinished"
        for key in ("train/reward", f"eval/{outcome['objective']['metric']}"):
            history = client.get_metric_history(trial["mlflow_run_id"], key)
            assert set(Counter(metric.step for metric in history).values()) <= {1}
        if trial["state"] != "failed":
            assert max(history, key=lambda metric: metric.step).step == trial["steps"]
    return outcome


def free_port():
    """Return a loopback port that is not in use."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
