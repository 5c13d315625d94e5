"""Real processes, killed and starved. Each sweep must still end whole."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
import requests

from tests.helpers.commands import (
    ALONE,
    SHORT_THEN_LONG,
    Running,
    assert_whole,
    free_port,
    hurry,
    midway,
    mlflow_runs,
    prepare_output,
    result,
    sleeping,
    sweeps,
    wait_for,
)
from tests.helpers.stored_runs import bring_up_to_date, command, restore

pytestmark = pytest.mark.long


def ended(folder):
    keys = ("number", "params", "objective", "started", "ended")
    return [[t[key] for key in keys] for t in result(folder)["trials"] if t["state"] == "complete"]


def steps(folder):
    return sum(trial["steps"] for trial in result(folder)["trials"])


def test_it_resumes_after_a_signal_and_after_a_kill(own, shared, cli):
    run = ["run", *sleeping(own), *SHORT_THEN_LONG, *ALONE]
    with Running(own, *run) as sweep:
        sweep.until(lambda: midway(own, done=1))
        assert "already running" in cli(*run, status=2)
        for process in (*sweep.children(), sweep.process):  # As a terminal does when it closes.
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getpgid(process.pid) == os.getpgid(sweep.process.pid):
                    process.send_signal(signal.SIGHUP)
        assert "Stopped by SIGHUP. To resume: sweeps run sweep=smoke" in sweep.finish(143)
        wait_for(lambda: not sweep.children())
    assert result(own)["state"] == "stopped" and (own / "runs/s/policy/policy.json").exists()
    assert "RUNNING" not in {run.info.status for run in mlflow_runs(own)[1]}
    for trial in result(own)["trials"]:  # Nothing at all is lost to a stop.
        saved = f"runs/s/trials/{trial['number']}/checkpoint-{trial['steps']:012}.safetensors"
        assert (own / saved).exists() or trial["state"] == "complete" or not trial["steps"]
        assert not trial["retries"]

    before = steps(own)
    with Running(own, *run) as sweep:
        sweep.until(lambda: midway(own) and steps(own) > before + 100)
        sweep.process.kill()
        wait_for(lambda: not sweep.children())
    assert "interrupted" in cli("status")
    earlier = ended(own)
    newest = max(own.glob("runs/s/trials/*/checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:100])

    hurry(own)
    assert "is damaged" in sweeps(own, *run, "cluster.runners=1", env=shared)
    assert_whole(own, 2)
    assert earlier and all(trial in ended(own) for trial in earlier)
    assert not list(own.glob("runs/s/trials/*/checkpoint-*"))


def test_every_other_way_to_stop(own, shared, cli):
    run = ["run", *sleeping(own), *ALONE]

    @contextlib.contextmanager
    def started(env):
        with Running(own, *run, env=env) as sweep:
            sweep.until(lambda: "Plan" in sweep.output)
            yield sweep

    with started(shared) as sweep:
        sweep.process.send_signal(signal.SIGINT)
        assert "Stopped by SIGINT. To resume" in sweep.finish(130)
    with started(shared) as sweep:
        assert "Stopped s" in cli("stop")
        sweep.finish(143)
    with started(None) as sweep:
        for _ in range(2):
            sweep.process.send_signal(signal.SIGINT)
            time.sleep(0.05)
        assert "To resume" not in sweep.finish(130)
        wait_for(lambda: not sweep.children())
    assert "budget.minutes=0.2 ran out" in sweeps(own, *run, "budget.minutes=0.2", env=shared)


def test_a_killed_runner_or_trial_is_retried_at_once_and_a_hung_one_next_time(own, shared):
    run = ["run", *sleeping(own, steps=6000), *SHORT_THEN_LONG, "budget.steps=100,6000"]
    run += ["cluster.concurrent_trials=1", "cluster.runners=1", "cluster.stall_minutes=0.4"]
    with Running(own, *run, env=shared) as sweep:

        def learner(retries):
            running = sweep.until(
                lambda: [t for t in midway(own, done=1) if t["retries"] == retries]
            )
            return running[0]["learners"][0]

        psutil.Process(learner(0)["runners"][0]["pid"]).kill()
        psutil.Process(learner(1)["pid"]).kill()
        runner, before = learner(2)["runners"][0], steps(own)
        sweep.until(lambda: steps(own) > before + 100)  # One that is starting has five minutes.
        psutil.Process(runner["pid"]).suspend()
        assert "the same command tries 1 again" in sweep.finish()
    _, hung = assert_whole(own, 2)["trials"]
    assert (hung["state"], hung["retries"]) == ("failed", 2) and "It hung" in hung["error"]
    hurry(own)
    sweeps(own, *run, *ALONE, env=shared)
    assert [trial["state"] for trial in assert_whole(own, 2)["trials"]] == ["complete"] * 2


def test_trials_that_all_fail_alike_stop_the_sweep(own, shared):
    run = ["run", *sleeping(own, 20, 100, 0), *ALONE, "ppo.clip_param=1e300"]
    assert "all failed alike: RuntimeError" in sweeps(own, *run, status=1, env=shared)
    assert result(own)["state"] == "failed" and len(result(own)["trials"]) < 20


def test_a_full_disk_stops_the_sweep_and_it_resumes(own, cli, empty_mlflow, shared):
    run, runs = ["run", *sleeping(own), *ALONE], own / "runs"
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "none", runs]).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        prepare_output(own, empty_mlflow)
        with Running(own, *run) as sweep:
            sweep.until(lambda: midway(own))
            with contextlib.suppress(OSError):
                (runs / "filler").write_bytes(bytes(40 * 2**20))
            assert "If the disk is full" in sweep.finish(1)
            wait_for(lambda: not sweep.children())
        (runs / "filler").unlink()
        subprocess.run(["mount", "-o", "remount,ro", runs], check=True)
        assert "Read-only" in cli(*run, status=2)
        subprocess.run(["mount", "-o", "remount,rw", runs], check=True)
        hurry(own)
        sweeps(own, *run, env=shared)
        assert assert_whole(own, 1)["trials"][0]["state"] == "complete"
    finally:
        subprocess.run(["umount", "--lazy", runs], check=True)


@contextlib.contextmanager
def mlflow_server(folder, port):
    def healthy():
        with contextlib.suppress(requests.RequestException):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok

    options = ["--port", port, "--workers", 1, "--backend-store-uri", "sqlite:///runs/mlflow.db"]
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    program = [sys.executable, "-m", "mlflow"]
    with Running(folder, "server", *options, env=environment, program=program) as server:
        server.until(healthy)
        yield server


@contextlib.contextmanager
def frozen(server):
    """To its clients, as if its machine had dropped off the network."""
    processes = server.children()
    for process in processes:
        process.suspend()
    yield
    for process in processes:
        process.resume()


def test_an_mlflow_outage_holds_nothing_up_and_loses_nothing(own, shared):
    port = free_port()
    run = ["run", *sleeping(own, 500), *ALONE, f"tracking.uri=http://me:hunter2@127.0.0.1:{port}"]
    with Running(own, *run, env=shared) as sweep:
        sweep.until(lambda: "MLflow is not recording" in sweep.output and midway(own))
        with mlflow_server(own, port) as server:
            sweep.until(lambda: "has caught up" in sweep.output)
            sweep.until(lambda: any(trial["mlflow_run_id"] for trial in midway(own)))
            with frozen(server):
                before = steps(own)
                sweep.until(lambda: steps(own) > before + 200)
                sweep.process.terminate()
                printed = sweep.finish(143)
            assert "The same command delivers the rest" in printed
            trials = len(result(own)["trials"])
            hurry(own)
            printed += sweeps(own, *run, f"budget.trials={trials}", env=shared)
            assert_whole(own, trials, uri=f"http://127.0.0.1:{port}")
    stored = [path for path in own.rglob("*") if path.is_file()]
    assert "hunter2" not in printed and not [p for p in stored if b"hunter2" in p.read_bytes()]


def test_two_sweeps_start_together_on_one_new_database(tmp_path):
    bring_up_to_date(folder := restore("finished", tmp_path))
    shutil.copytree(folder, folder.with_name("twin"))
    run = command("finished")
    with Running(tmp_path, *run) as one, Running(tmp_path, *run, "name=twin") as other:
        one.finish(), other.finish()
    assert_whole(tmp_path, 3, "finished"), assert_whole(tmp_path, 3, "twin")
