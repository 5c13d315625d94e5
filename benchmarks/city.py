"""Compare `sweep=city` with the tuned baselines, its initial policy, and PPO from scratch."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.networks import DEVELOPMENT, HELD_OUT, config_of, is_congested, scales_of
from benchmarks.training import delays, train
from sweeps.config.formatting import settings
from sweeps.config.keys import with_values
from sweeps.config.search_space import describe
from sweeps.driver.warm_start import initial_weights
from sweeps.models.inference import Policy
from sweeps.search.statistics import two_way_interval
from sweeps.storage.definition import read_definition_file
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import read_scores
from sweeps.training.seeds import finals_traffic_seeds

COLUMNS = (
    *("Network", "Scale", "Existing plan", "Best baseline", "`sweep=city`"),
    *("Gain over the best baseline", "Gain over the initial policy", "From scratch"),
    *("Gain over PPO from scratch", "Winner", "Minutes"),
)


def sweep(config, folder):
    """Run or resume `sweep=city` in a run folder, and return the minutes that this took."""
    overrides = [f"{key}={value}" for key, value in settings(config, True).items()]
    overrides += ["sweep=city", f"name={folder.path.name}", f"output_dir={folder.path.parent}"]
    command, started = [sys.executable, "-m", "sweeps", "run", *overrides], time.monotonic()
    subprocess.run(command, check=True, stdout=sys.stderr)
    return (time.monotonic() - started) / 60


def finals_table(folder, trainings, seeds):
    """Return the delays in the finals, by training run and traffic seed."""
    scored = {
        (key.controller.weights, key.case.seed): scores["delay_s"]
        for key, scores in read_scores(folder.scores).items()
    }
    return np.array([[scored[each.scored.digest, seed] for seed in seeds] for each in trainings])


def delays_at_start(config, folder, seeds):
    return delays(config, Policy(initial_weights(config, folder.path), config.model), seeds)


def delays_from_scratch(config, seeds):
    return delays(config, train(config)[1], seeds)


def percent(gain, ci95, of):
    """Format a gain as a percentage of `of`, in bold if its interval excludes zero."""
    text = f"{100 * gain / of:+.1f} ± {100 * (ci95[1] - gain) / of:.1f}%"
    return f"**{text}**" if ci95[0] > 0 or ci95[1] < 0 else text


def gain(ours, theirs):
    return percent(*two_way_interval(theirs - ours), theirs.mean())


def row(name, scale, output, pool):
    """Run the sweep for one network and demand level, and return the cells of its row."""
    plain, folder = config_of(name, scale), RunFolder(output / f"{name}-{scale:g}")
    minutes = sweep(plain, folder)
    result = Result.load(folder.result)
    config = read_definition_file(folder).definition.trial_config(result.best.params)
    seeds = finals_traffic_seeds(config)
    trainings = [record for record in result.finals if record.params == result.best.params]
    ours = finals_table(folder, trainings, seeds)

    at_start = pool.submit(delays_at_start, config, folder, seeds)
    scratch_cells = ["", ""]
    if is_congested(name, scale):
        steps = config.budget.steps
        configs = [with_values(plain, {"seed": t.seed, "budget.steps": steps}) for t in trainings]
        scratch = np.array(list(pool.map(delays_from_scratch, configs, [seeds] * len(configs))))
        scratch_cells = [f"{scratch.mean():.1f}", gain(ours, scratch)]

    baselines = (each for each in result.verdict.comparisons if each.baseline)
    best = min(baselines, key=lambda each: each.mean)
    return [
        *(name, f"{scale:g}", f"{result.baselines['existing'].mean:.1f}"),
        *(f"{best.mean:.1f} ({best.against})", f"{ours.mean():.1f}"),
        percent(best.gain, best.gain_ci95, best.mean),
        gain(ours, np.array(at_start.result())),
        *(*scratch_cells, describe(result.best.params), f"{minutes:.0f}"),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=DEVELOPMENT)
    parser.add_argument("--kept", action="store_const", const=HELD_OUT, dest="networks")
    parser.add_argument("--output", type=Path, default=Path("runs/city-benchmark"))
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"| {' | '.join(COLUMNS)} |")
    print("|---" * len(COLUMNS) + "|", flush=True)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name, scales in zip(args.networks, [*pool.map(scales_of, args.networks)], strict=True):
            for scale in scales:
                print(f"| {' | '.join(row(name, scale, args.output, pool))} |", flush=True)


if __name__ == "__main__":
    main()
