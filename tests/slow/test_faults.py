"""These tests kill and starve a sweep's real processes. The sweep must still lose nothing."""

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
    ONE_PROCESS,
    SHORT_THEN_LONG,
    RunningCommand,
    assert_finished,
    free_port,
    mlflow_runs,
    prepare_output,
    result,
    sleeping_sweep,
    stop_sleeping,
    sweeps,
    trials_midway,
    wait_for,
)
from tests.helpers.stored_runs import bring_up_to_date, command, restore

pytestmark = pytest.mark.long


def ended(folder):
    """Return the fields of each complete trial that a resume must not change."""
    keys = ("number", "params", "objective", "started", "ended")
    return [[t[key] for key in keys] for t in result(folder)["trials"] if t["state"] == "complete"]


def steps(folder):
    """Return the steps that all trials have trained so far."""
    return sum(trial["steps"] for trial in result(folder)["trials"])


def test_it_resumes_after_a_signal_and_after_a_kill(project, cluster_env, cli):
    run = ["run", *sleeping_sweep(project), *SHORT_THEN_LONG, *ONE_PROCESS]
    with RunningCommand(project, *run) as sweep:
        sweep.until(lambda: trials_midway(project, done=1))
        assert "already running" in cli(*run, status=2)
        for process in (*sweep.children(), sweep.process):  # As a terminal does when it closes.
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getpgid(process.pid) == os.getpgid(sweep.process.pid):
                    process.send_signal(signal.SIGHUP)
        assert "Stopped by SIGHUP. To resume: sweeps run sweep=smoke" in sweep.finish(143)
        wait_for(lambda: not sweep.children())
    assert (
        result(project)["state"] == "stopped" and (project / "runs/s/policy/policy.json").exists()
    )
    assert "RUNNING" not in {run.info.status for run in mlflow_runs(project)[1]}
    for trial in result(project)["trials"]:  # Nothing at all is lost to a stop.
        saved = f"runs/s/trials/{trial['number']}/checkpoint-{trial['steps']:012}.safetensors"
        assert (project / saved).exists() or trial["state"] == "complete" or not trial["steps"]
        assert not trial["retries"]

    before = steps(project)
    with RunningCommand(project, *run) as sweep:
        sweep.until(lambda: trials_midway(project) and steps(project) > before + 100)
        sweep.process.kill()
        wait_for(lambda: not sweep.children())
    assert "interrupted" in cli("status")
    earlier = ended(project)
    newest = max(project.glob("runs/s/trials/*/checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:100])

    stop_sleeping(project)
    assert "is damaged" in sweeps(project, *run, "cluster.runners=1", env=cluster_env)
    assert_finished(project, 2)
    assert earlier and all(trial in ended(project) for trial in earlier)
    assert not list(project.glob("runs/s/trials/*/checkpoint-*"))


def test_every_other_way_to_stop(project, cluster_env, cli):
    run = ["run", *sleeping_sweep(project), *ONE_PROCESS]

    @contextlib.contextmanager
    def started(env):
        with RunningCommand(project, *run, env=env) as sweep:
            sweep.until(lambda: "Plan" in sweep.output)
            yield sweep

    with started(cluster_env) as sweep:
        sweep.process.send_signal(signal.SIGINT)
        assert "Stopped by SIGINT. To resume" in sweep.finish(130)
    with started(cluster_env) as sweep:
        assert "Stopped s" in cli("stop")
        sweep.finish(143)
    with started(None) as sweep:
        for _ in range(2):
            sweep.process.send_signal(signal.SIGINT)
            time.sleep(0.05)
        assert "To resume" not in sweep.finish(130)
        wait_for(lambda: not sweep.children())
    assert "budget.minutes=0.2 ran out" in sweeps(
        project, *run, "budget.minutes=0.2", env=cluster_env
    )


def test_a_killed_runner_or_trial_is_retried_at_once_and_a_hung_one_next_time(project, cluster_env):
    run = ["run", *sleeping_sweep(project, steps=6000), *SHORT_THEN_LONG, "budget.steps=100,6000"]
    run += ["cluster.concurrent_trials=1", "cluster.runners=1", "cluster.stall_minutes=0.4"]
    with RunningCommand(project, *run, env=cluster_env) as sweep:

        def learner(retries):
            running = sweep.until(
                lambda: [t for t in trials_midway(project, done=1) if t["retries"] == retries]
            )
            return running[0]["learners"][0]

        psutil.Process(learner(0)["runners"][0]["pid"]).kill()
        psutil.Process(learner(1)["pid"]).kill()
        runner, before = learner(2)["runners"][0], steps(project)
        sweep.until(lambda: steps(project) > before + 100)  # One that is starting has five minutes.
        psutil.Process(runner["pid"]).suspend()
        assert "the same command tries 1 again" in sweep.finish()
    _, hung = assert_finished(project, 2)["trials"]
    assert (hung["state"], hung["retries"]) == ("failed", 2) and "It hung" in hung["error"]
    stop_sleeping(project)
    sweeps(project, *run, *ONE_PROCESS, env=cluster_env)
    assert [trial["state"] for trial in assert_finished(project, 2)["trials"]] == ["complete"] * 2


def test_trials_that_all_fail_alike_stop_the_sweep(project, cluster_env):
    run = ["run", *sleeping_sweep(project, 20, 100, 0), *ONE_PROCESS, "ppo.clip_param=1e300"]
    assert "all failed alike: RuntimeError" in sweeps(project, *run, status=1, env=cluster_env)
    assert result(project)["state"] == "failed" and len(result(project)["trials"]) < 20


def test_a_full_disk_stops_the_sweep_and_it_resumes(project, cli, empty_mlflow, cluster_env):
    run, runs = ["run", *sleeping_sweep(project), *ONE_PROCESS], project / "runs"
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "none", runs]).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        prepare_output(project, empty_mlflow)
        with RunningCommand(project, *run) as sweep:
            sweep.until(lambda: trials_midway(project))
            with contextlib.suppress(OSError):
                (runs / "filler").write_bytes(bytes(40 * 2**20))
            assert "If the disk is full" in sweep.finish(1)
            wait_for(lambda: not sweep.children())
        (runs / "filler").unlink()
        subprocess.run(["mount", "-o", "remount,ro", runs], check=True)
        assert "Read-only" in cli(*run, status=2)
        subprocess.run(["mount", "-o", "remount,rw", runs], check=True)
        stop_sleeping(project)
        sweeps(project, *run, env=cluster_env)
        assert assert_finished(project, 1)["trials"][0]["state"] == "complete"
    finally:
        subprocess.run(["umount", "--lazy", runs], check=True)


@contextlib.contextmanager
def mlflow_server(folder, port):
    """Run an MLflow server on a loopback port for the length of a `with` block."""

    def healthy():
        with contextlib.suppress(requests.RequestException):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok

    options = ["--port", port, "--workers", 1, "--backend-store-uri", "sqlite:///runs/mlflow.db"]
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    program = [sys.executable, "-m", "mlflow"]
    with RunningCommand(folder, "server", *options, env=environment, program=program) as server:
        server.until(healthy)
        yield server


@contextlib.contextmanager
def frozen(server):
    """Suspend a server, so that its clients see a machine that has dropped off the network."""
    processes = server.children()
    for process in processes:
        process.suspend()
    yield
    for process in processes:
        process.resume()


def test_an_mlflow_outage_holds_nothing_up_and_loses_nothing(project, cluster_env):
    port = free_port()
    run = [
        "run",
        *sleeping_sweep(project, 500),
        *ONE_PROCESS,
        f"tracking.uri=http://me:hunter2@127.0.0.1:{port}",
    ]
    with RunningCommand(project, *run, env=cluster_env) as sweep:
        sweep.until(lambda: "MLflow is not recording" in sweep.output and trials_midway(project))
        with mlflow_server(project, port) as server:
            sweep.until(lambda: "has caught up" in sweep.output)
            sweep.until(lambda: any(trial["mlflow_run_id"] for trial in trials_midway(project)))
            with frozen(server):
                before = steps(project)
                sweep.until(lambda: steps(project) > before + 200)
                sweep.process.terminate()
                printed = sweep.finish(143)
            assert "The same command delivers the rest" in printed
            trials = len(result(project)["trials"])
            stop_sleeping(project)
            printed += sweeps(project, *run, f"budget.trials={trials}", env=cluster_env)
            assert_finished(project, trials, uri=f"http://127.0.0.1:{port}")
    stored = [path for path in project.rglob("*") if path.is_file()]
    assert "hunter2" not in printed and not [p for p in stored if b"hunter2" in p.read_bytes()]


def test_two_sweeps_start_together_on_one_new_database(tmp_path):
    bring_up_to_date(folder := restore("finished", tmp_path))
    shutil.copytree(folder, folder.with_name("twin"))
    run = command("finished")
    with (
        RunningCommand(tmp_path, *run) as one,
        RunningCommand(tmp_path, *run, "name=twin") as other,
    ):
        one.finish(), other.finish()
    assert_finished(tmp_path, 3, "finished"), assert_finished(tmp_path, 3, "twin")
