"""Real processes, killed and starved. Each sweep must still end whole."""

import contextlib
import signal
import subprocess
import sys
import time

import psutil
import pytest
import requests

from tests.driving import (
    Running,
    assert_whole,
    free_port,
    midway,
    mlflow_runs,
    quick,
    result,
    sweeps,
    wait_for,
)


@pytest.fixture
def long(tiny):
    return [*quick(tiny, 3, 3000), "evaluation.count=6", "search.pruner=none"]


def ended(folder):
    keys = ("number", "params", "objective", "started", "ended")
    return [[t[key] for key in keys] for t in result(folder)["trials"] if t["state"] == "complete"]


def test_it_resumes_after_every_kind_of_stop(long, tmp_path):
    long = [*long, "budget.steps=6000"]

    def steps():
        return sum(trial["steps"] for trial in result(tmp_path)["trials"])

    def resumed(sweep):
        before = steps()
        sweep.until(
            lambda: (
                result(tmp_path).get("state") == "running" and steps() > before and midway(tmp_path)
            )
        )

    with Running(tmp_path, "run", *long) as sweep:
        resumed(sweep)
        assert "already running" in sweeps(tmp_path, "run", *long, status=2)
        sweep.process.terminate()
        assert "To resume: sweeps run sweep=smoke" in sweep.finish(143)
        wait_for(lambda: not sweep.children(), 20)
    assert result(tmp_path)["state"] == "stopped"
    assert "RUNNING" not in {run.info.status for run in mlflow_runs(tmp_path)[1]}
    for trial in result(tmp_path)["trials"]:  # Nothing at all is lost to a stop.
        saved = (
            tmp_path
            / f"runs/s/trials/{trial['number']}/checkpoint-{trial['steps']:012}.safetensors"
        )
        assert saved.exists() or trial["state"] == "complete" or not trial["steps"]

    with Running(tmp_path, "run", *long) as sweep:
        resumed(sweep)
        assert "Stopped s" in sweeps(tmp_path, "stop")
        sweep.finish(143)

    with Running(tmp_path, "run", *long) as sweep:
        sweep.until(lambda: midway(tmp_path, done=2))
        sweep.process.kill()
        wait_for(lambda: not sweep.children(), 60)
    assert "interrupted" in sweeps(tmp_path, "status")
    earlier = ended(tmp_path)
    newest = max(tmp_path.glob("runs/s/trials/*/checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:100])

    assert "is damaged" in sweeps(tmp_path, "run", *long, "cluster.runners=1")
    assert_whole(tmp_path, 3)
    assert earlier and all(trial in ended(tmp_path) for trial in earlier)
    assert not list(tmp_path.glob("runs/s/trials/*/checkpoint-*"))


def test_ctrl_c_stops_a_second_one_exits_at_once_and_minutes_run_out(long, tmp_path):
    with Running(tmp_path, "run", *long) as sweep:
        sweep.until(lambda: midway(tmp_path))
        sweep.process.send_signal(signal.SIGINT)
        assert "Stopped by SIGINT" in sweep.finish(130)
    assert (tmp_path / "runs/s/policy/policy.safetensors").exists()
    with Running(tmp_path, "run", *long) as sweep:
        sweep.until(lambda: "Plan" in sweep.output)
        for _ in range(2):
            sweep.process.send_signal(signal.SIGINT)
            time.sleep(0.05)
        assert "To resume" not in sweep.finish(130)
        wait_for(lambda: not sweep.children(), 60)
    assert "budget.minutes=0.1 ran out" in sweeps(tmp_path, "run", *long, "budget.minutes=0.1")


def test_a_killed_runner_or_trial_is_retried_and_a_hung_one_fails(long, tmp_path):
    overrides = [*long, "budget.steps=9000", "cluster.runners=1", "cluster.stall_minutes=0.6"]
    with Running(tmp_path, "run", *overrides, "cluster.concurrent_trials=1") as sweep:
        (trial, *_) = sweep.until(lambda: midway(tmp_path))
        psutil.Process(trial["learners"][0]["runners"][0]["pid"]).kill()
        (trial, *_) = sweep.until(lambda: [t for t in midway(tmp_path) if t["retries"]])
        psutil.Process(trial["learners"][0]["pid"]).kill()
        (hung, *_) = sweep.until(lambda: [t for t in midway(tmp_path) if t["number"] == 1])
        psutil.Process(hung["learners"][0]["runners"][0]["pid"]).suspend()
        sweep.finish()
    trials = assert_whole(tmp_path, 3)["trials"]
    assert [(t["state"], t["retries"]) for t in trials] == [
        ("complete", 2),
        ("failed", 0),
        ("complete", 0),
    ]
    assert "It hung" in trials[1]["error"]


def test_trials_that_all_fail_alike_stop_the_sweep(tiny, tmp_path):
    printed = sweeps(tmp_path, "run", *quick(tiny, 20), "ppo.clip_param=1e300", status=1)
    assert "all failed alike: RuntimeError" in printed
    assert result(tmp_path)["state"] == "failed" and len(result(tmp_path)["trials"]) < 20


def test_a_full_disk_stops_the_sweep_and_it_resumes(long, tmp_path):
    (runs := tmp_path / "runs").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "none", runs]).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        with Running(tmp_path, "run", *long) as sweep:
            sweep.until(lambda: midway(tmp_path))
            with contextlib.suppress(OSError):
                (runs / "filler").write_bytes(bytes(40 * 2**20))
            assert "If the disk is full" in sweep.finish(1)
            wait_for(lambda: not sweep.children(), 20)
        (runs / "filler").unlink()
        subprocess.run(["mount", "-o", "remount,ro", runs], check=True)
        assert "Read-only" in sweeps(tmp_path, "run", *long, status=2)
        subprocess.run(["mount", "-o", "remount,rw", runs], check=True)
        sweeps(tmp_path, "run", *long)
        assert {trial["state"] for trial in assert_whole(tmp_path, 3)["trials"]} == {"complete"}
    finally:
        subprocess.run(["umount", "--lazy", runs], check=True)


@contextlib.contextmanager
def mlflow_server(folder, port):
    def healthy():
        with contextlib.suppress(requests.RequestException):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok

    options = [
        "server",
        "--port",
        port,
        "--workers",
        1,
        "--backend-store-uri",
        "sqlite:///server.db",
    ]
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with Running(
        folder, *options, env=environment, program=[sys.executable, "-m", "mlflow"]
    ) as server:
        server.until(healthy)
        yield


def test_an_mlflow_outage_holds_nothing_up_and_loses_nothing(long, tmp_path):
    port = free_port()
    command = ["run", *long, f"tracking.uri=http://me:hunter2@127.0.0.1:{port}"]

    def steps():
        return sum(trial["steps"] for trial in result(tmp_path)["trials"])

    with contextlib.ExitStack() as stack:
        with mlflow_server(tmp_path, port):
            sweep = stack.enter_context(Running(tmp_path, *command, "budget.trials=500"))
            sweep.until(lambda: any(trial["mlflow_run_id"] for trial in midway(tmp_path)))
        sweep.until(lambda: "MLflow is not recording" in sweep.output)
        with mlflow_server(tmp_path, port):
            sweep.until(lambda: "has caught up" in sweep.output)
        before = steps()
        sweep.until(lambda: steps() > before + 500)
        sweep.process.terminate()
        printed = sweep.finish(143)
    assert "The same command delivers the rest" in printed
    trials = len(result(tmp_path)["trials"])
    with mlflow_server(tmp_path, port):
        printed += sweeps(tmp_path, *command, f"budget.trials={trials}")
        assert_whole(tmp_path, trials, uri=f"http://127.0.0.1:{port}")
    stored = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert "hunter2" not in printed and not [p for p in stored if b"hunter2" in p.read_bytes()]


def test_two_sweeps_start_together_on_one_new_database(tiny, tmp_path):
    with (
        Running(tmp_path, "run", *quick(tiny)) as one,
        Running(tmp_path, "run", *quick(tiny), "name=t") as other,
    ):
        one.finish(), other.finish()
    assert_whole(tmp_path, 2, "s"), assert_whole(tmp_path, 2, "t")
