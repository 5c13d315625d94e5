"""Measure the CPU time of a real driver process in sweeps of few and of very many trials."""

import argparse
import itertools
import os
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.many_trials import fill, new_project, overrides, query_mlflow
from sweeps.cluster.tune_adapter import report_every_s
from tests.helpers.cluster import Cluster
from tests.helpers.commands import SWEEPS, RunningCommand, result, sweeps

WARM_UP, WINDOW, IDLE_S = 15, 50, 40
AS_IN_A_TERMINAL = {"TTY_COMPATIBLE": "1"}
"""With this, the driver draws its live table too."""
EPISODE_S, BUSY, DRIVER_SHARE = 3.0, 0.9, 0.8
"""The capacity is for episodes this long, CPUs this busy, and this much of the driver's core."""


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
    except sqlite3.OperationalError:  # The driver is still creating the tables.
        return 0


def cpu_s_per_trial(sweep, folder, first):
    """Return the driver's CPU time for each of about `WINDOW` trials from trial `first` on."""

    def reading(trials):
        ended = sweep.until(lambda: (n := recorded(folder)) >= trials and n, timeout=7200)
        return ended, cpu_s(sweep)

    before, before_s = reading(first)
    after, after_s = reading(before + WINDOW)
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
    return each_s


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


def report_cost_s(folder, at_once=8):
    """Return the driver's whole CPU time for each report, while trials sleep and only report.

    An iteration of 20 steps takes just over a second, and so gives one report.
    """
    new_project(folder)
    (folder / "hurry").unlink()
    words = *overrides(folder, at_once, pause_s=0.051), f"cluster.concurrent_trials={at_once}"
    words += "budget.steps=4800", "evaluation.count=1"

    def reports():
        return [trial["steps"] // 20 for trial in result(folder)["trials"]]

    with (
        Cluster().add(at_once) as cluster,
        RunningCommand(folder, "run", *words, env=AS_IN_A_TERMINAL | cluster.env) as sweep,
    ):
        sweep.until(lambda: sum(count > 10 for count in reports()) == at_once)
        before, share = sum(reports()), share_of_a_core(sweep, 60)
        return 60 * share / (sum(reports()) - before)


def capacity(folder, trial_s):
    """Print how many CPUs a driver could keep busy, if a trial with 12 episodes costs `trial_s`.

    The fewer CPUs each trial has, the more trials run at once, and the more reports they send.
    """
    report_s = report_cost_s(folder)
    print(f"A report: {1000 * report_s:.1f} CPU ms")
    for training, width in itertools.product((25, 50, 100, 200), (1, 4)):
        ends_per_s = BUSY * width / ((training + 12) * EPISODE_S)
        at_once = max(
            n
            for n in range(1, 100_000)
            if n * (ends_per_s * trial_s + report_s / report_every_s(n)) <= DRIVER_SHARE
        )
        trials = f"Trials of {training} + 12 episodes on {width} CPUs"
        print(f"{trials}: {at_once * width} CPUs, computed", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resumed", type=int, nargs="*", default=[100, 3000], metavar="TRIALS")
    parser.add_argument("--report", type=int, nargs="*", default=[1000], metavar="TRIALS")
    parser.add_argument("--one-invocation", type=int, nargs="*", default=[], metavar="TRIALS")
    arguments, trial_s = parser.parse_args(), None
    with tempfile.TemporaryDirectory() as name:
        for trials in arguments.resumed:
            fill(folder := Path(name, f"resumed-{trials}"), trials)
            trial_s = resumed(folder, trials)
        if trial_s:
            capacity(Path(name, "capacity"), trial_s)
        for trials in arguments.report:
            fill(folder := Path(name, f"report-{trials}"), trials)
            report(folder, trials)
        for trials in arguments.one_invocation:
            one_invocation(Path(name, f"one-{trials}"), trials)


if __name__ == "__main__":
    main()
