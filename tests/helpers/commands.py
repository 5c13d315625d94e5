"""Running the real command in a process of its own, and reading what it leaves behind."""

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
"""For any wait. It only ends a hang: on a crowded machine, a step can take 30 times as long."""
SWEEPS = [sys.executable, "-m", "sweeps"]
EXAMPLE = ["--config-dir", "conf", "sweep=junction", "name=s"]
"""Overrides for the folder that the fixture `example` gives."""


def quick(sumocfg, trials=2, steps=240, tuning=0):
    """Overrides for a sweep called `s` whose trials take a second or two."""
    return [
        *("sweep=smoke", "name=s", f"scenario.sumocfg={sumocfg}", "ppo.train_batch_size=60"),
        *(f"budget.trials={trials}", f"budget.steps={steps}"),
        f"baselines.tuning_episodes={tuning}",
    ]


ALONE = ["cluster.concurrent_trials=1", "cluster.runners=0"]
"""One trial at a time, so that only one process has to import torch."""


def sleeping(folder, trials=1, steps=3000, pause_s=0.03):
    """Overrides for the fixture `own`: a sweep called `s` whose trials take time, but no CPU.

    They leave a test a minute or more to do its harm, however slow the machine, and then `hurry`.
    """
    config = {"pause_s": pause_s, "hurry": folder / "hurry"}
    return [
        *("sweep=smoke", "name=s", "scenario=gym", "scenario.env=envs:Copy", "search.pruner=none"),
        *(f"scenario.env_config.{key}={value}" for key, value in config.items()),
        *("ppo.train_batch_size=100", "ppo.num_epochs=1", "evaluation.count=30"),
        *(f"budget.trials={trials}", f"budget.steps={steps}"),
    ]


SHORT_THEN_LONG = ["-m", "ppo.lr=0.01", "budget.steps=100,3000"]
"""Two trials of `sleeping`, of which the first ends by itself."""


def hurry(folder):
    (folder / "hurry").touch()


def prepare_output(folder, empty_mlflow):
    (folder / "runs").mkdir(exist_ok=True)
    shutil.copy(empty_mlflow, folder / "runs")
    return folder / "runs"


def sweeps(folder, *arguments, status=0, env=None):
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


class Running:
    """A command in the background. Whatever is left of it is killed at the end."""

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
        return self._log.read_text()

    def children(self):
        """Those of its descendants, past and present, that are alive."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self.seen.update(self.process.children(recursive=True))
        return [process for process in self.seen if is_alive(process)]

    def until(self, condition):
        def check():
            self.children()
            value = condition()
            assert value or self.process.poll() is None, self.output
            return value

        return wait_for(check)

    def finish(self, status=0, timeout=900):
        self.children()
        assert self.process.wait(timeout) == status, self.output
        assert "Traceback (most" not in self.output
        return self.output


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return value


def result(folder, name="s"):
    path = folder / "runs" / name / "result.json"
    return json.loads(path.read_text()) if path.exists() else {"trials": [], "finals": []}


def ended_at_least(folder, trials):
    """The number of trials that have ended, once there are so many."""
    ended = sum(trial["state"] != "unfinished" for trial in result(folder)["trials"])
    return ended if ended >= trials else None


def midway(folder, name="s", done=0):
    """The running trials that have a checkpoint, once `done` trials have ended."""
    trials = result(folder, name)["trials"]
    ended = sum(trial["state"] != "unfinished" for trial in trials)
    return [t for t in trials if t["running"] and t["evaluated_steps"]] if ended >= done else []


def working(folder, since):
    """The running trials whose learner is a live process, by a result.json newer than `since`."""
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
    return max(sum(t["started"] <= u["started"] < t["ended"] for t in trials) for u in trials)


def mlflow_runs(folder, name="s", uri=None):
    client = mlflow_database.open_client(uri, folder / "runs")
    return client, client.search_runs([client.get_experiment_by_name(name).experiment_id])


def assert_whole(folder, trials, name="s", uri=None):
    """Exactly the budgeted trials, all different, each with one MLflow run and one value a step."""
    outcome = result(folder, name)
    assert outcome["state"] == "finished"
    assert [trial["number"] for trial in outcome["trials"]] == list(range(trials))
    assert len({json.dumps(trial["params"]) for trial in outcome["trials"]}) == trials
    client, runs = mlflow_runs(folder, name, uri)
    assert {run.info.status for run in runs} <= {"FINISHED", "FAILED"}
    own = [run.info.run_id for run in runs if run.data.tags["kind"] == "trial"]
    assert sorted(own) == sorted(trial["mlflow_run_id"] for trial in outcome["trials"])
    for trial in outcome["trials"]:
        assert trial["state"] != "unfinished"
        for key in ("train/reward", f"eval/{outcome['objective']['metric']}"):
            history = client.get_metric_history(trial["mlflow_run_id"], key)
            assert set(Counter(metric.step for metric in history).values()) <= {1}
        if trial["state"] != "failed":
            assert max(history, key=lambda metric: metric.step).step == trial["steps"]
    return outcome


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
