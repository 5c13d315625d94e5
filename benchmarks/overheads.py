"""Measure what `--help` and a further trial cost, and what a second trial at once gains."""

import contextlib
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.figures import spread
from benchmarks.training import public_config
from tests.helpers import scenarios
from tests.helpers.commands import SWEEPS, RunningCommand, ended_at_least, quick_sweep, result
from traffic_env.binaries import binary


def help_s():
    started = time.perf_counter()
    subprocess.run([*SWEEPS, "--help"], check=True, capture_output=True)
    return time.perf_counter() - started


def with_descendants(process):
    return [process, *process.children(recursive=True)]


def cpu_s(processes):
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def further_trial(folder):
    """Print the CPU time, over all processes, of a trial so short that it is all overhead."""
    overrides = [
        *quick_sweep(scenarios.tiny(folder / "tiny"), 45, 2),
        "scenario.end=40",
        "search.pruner=none",
    ]
    with RunningCommand(folder, "run", *overrides) as sweep:

        def reading(trials):
            return sweep.until(lambda: ended_at_least(folder, trials)), cpu_s(
                with_descendants(sweep.process)
            )

        (before, before_s), (after, after_s) = reading(8), reading(36)
    print(f"A further trial: {(after_s - before_s) / (after - before):.2f} CPU s", flush=True)


def two_at_once(folder):
    """Print the throughput of two trials at once against one, and the same for plain SUMO."""
    sumocfg = public_config("cologne8").scenario.sumocfg

    def plain_sumo(count):
        command = [binary("sumo"), "-c", sumocfg, "--no-step-log", "--no-warnings"]
        started = time.perf_counter()
        for process in [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(count)]:
            process.wait()
        return count / (time.perf_counter() - started)

    def trials(count, repeat):
        name = f"{count}-{repeat}"
        overrides = [
            *(f"scenario.sumocfg={sumocfg}", "-m", f"seed=range({3 * count})", f"name={name}"),
            *("budget.steps=4800", "evaluation.count=1", "evaluation.episodes=1"),
            *("finals.enabled=false", "cluster.runners=0", f"cluster.concurrent_trials={count}"),
        ]
        with RunningCommand(folder, "run", *overrides) as sweep:
            sweep.finish(timeout=900)
        # The first trials share their time with the imports and the baselines.
        later = result(folder, name)["trials"][count:]
        return (
            sum(trial["steps"] for trial in later)
            * count
            / sum(t["ended"] - t["started"] for t in later)
        )

    ours, plain = [], []
    for repeat in range(3):
        rates = []
        for count in (1, 2):
            plain += [plain_sumo(2) / plain_sumo(1) for _ in range(3)]
            rates.append(trials(count, repeat))
        ours.append(rates[1] / rates[0])
    print(f"Two at once against one: trials {spread(ours)}, plain SUMO {spread(plain)}")


def main():
    print(f"sweeps --help: {spread([help_s() for _ in range(5)])} s", flush=True)
    with tempfile.TemporaryDirectory() as name:
        further_trial(Path(name))
        two_at_once(Path(name))


if __name__ == "__main__":
    main()
