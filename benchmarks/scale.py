"""Measure the CPU time of a real driver process in sweeps of few and of very many trials."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.many_trials import fill, new_project, overrides, query_mlflow
from tests.helpers.commands import SWEEPS, RunningCommand, sweeps

WARM_UP, WINDOW, IDLE_S = 15, 50, 40
AS_IN_A_TERMINAL = {"TTY_COMPATIBLE": "1"}
"""With this, the driver draws its live table too."""


def cpu_s(sweep):
    """Return the CPU time of all the driver's threads so far."""
    return sum(sweep.process.cpu_times()[:2])


def recorded(folder):
    """Return how many trials have ended, and have reached MLflow."""
    if not (folder / "runs/s/result.json").exists():
        return 0
    time.sleep(0.5)  # The query briefly keeps the driver from writing.
    ended = "status='FINISHED' AND name LIKE '%trial %'"
    try:
        return query_mlflow(folder, f"SELECT count(*) FROM runs WHERE {ended}")
    except Exception:  # The driver is still creating the tables.
        return 0


def cpu_s_per_trial(sweep, folder, first, count=WINDOW):
    """Return the driver's CPU time for each of about `count` trials from trial `first` on."""

    def reading(trials):
        ended = sweep.until(lambda: (n := recorded(folder)) >= trials and n, timeout=7200)
        return ended, cpu_s(sweep)

    before, before_s = reading(first)
    after, after_s = reading(before + count)
    return (after_s - before_s) / (after - before)


def share_of_a_core(sweep, seconds=IDLE_S):
    """Return the driver's CPU time for each second of the next `seconds`."""
    before_s = cpu_s(sweep)
    time.sleep(seconds)
    return (cpu_s(sweep) - before_s) / seconds


def resumed(folder, trials):
    """Print what a further trial costs a sweep that has `trials`, and what it costs to wait."""
    words = overrides(folder, trials + 1000)
    with RunningCommand(folder, "run", *words, env=AS_IN_A_TERMINAL) as sweep:
        each_s = cpu_s_per_trial(sweep, folder, trials + WARM_UP)
        (folder / "hurry").unlink()  # The running trial now sleeps, and reports nothing.
        time.sleep(10)
        idle, megabytes = share_of_a_core(sweep), sweep.process.memory_info().rss / 2**20
    print(
        f"At {trials} trials: {each_s:.3f} CPU s a trial, {idle:.1%} of a core while nothing "
        f"happens, {megabytes:.0f} MB",
        flush=True,
    )


def one_invocation(folder, trials):
    """Print what a trial costs early and late in one invocation that runs all `trials` itself."""
    new_project(folder)
    words = overrides(folder, trials + 1000)
    with RunningCommand(folder, "run", *words, env=AS_IN_A_TERMINAL) as sweep:
        for at in (100, trials // 2, trials):
            each_s = cpu_s_per_trial(sweep, folder, at - WINDOW)
            megabytes = sweep.process.memory_info().rss / 2**20
            print(f"After {at} trials: {each_s:.3f} CPU s a trial, {megabytes:.0f} MB", flush=True)


def report(folder, trials):
    """Finish the sweep with finals, and print the time and memory of `sweeps report` on it."""
    sweeps(folder, "run", *(w for w in overrides(folder, trials) if w != "finals.enabled=false"))
    started = time.perf_counter()
    process = subprocess.Popen([*SWEEPS, "report"], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(
        f"The report of {trials} trials: {time.perf_counter() - started:.1f} s, "
        f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 2**10:.0f} MB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resumed", type=int, nargs="*", default=[100, 3000], metavar="TRIALS")
    parser.add_argument("--report", type=int, nargs="*", default=[1000], metavar="TRIALS")
    parser.add_argument("--one-invocation", type=int, nargs="*", default=[], metavar="TRIALS")
    arguments = parser.parse_args()
    for measure in (resumed, report, one_invocation):
        for trials in getattr(arguments, measure.__name__):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name, "project")
                if measure is not one_invocation:
                    fill(folder, trials)
                measure(folder, trials)


if __name__ == "__main__":
    main()
