"""Compare PPO with its defaults and the baselines, for automated cars on merge and highway."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.baselines import tuned_values
from benchmarks.figures import interval
from benchmarks.training import UNSEEN_SEEDS, composed, scores, train
from sweeps.problems import load_problem
from sweeps.search.statistics import t_interval, two_way_interval

TUNING_EPISODES = {"merge": 100, "highway": 20}
"""The metering baseline is tuned for as many episodes as in a sweep of each road."""
TRAINING_SEEDS = (11, 12, 13)
BASELINES = ("existing", "drivers", "full_throttle")
MEASURES = ("delay_s", "throughput_per_hour", "fuel_kg")


def trained(road, seed):
    """Train PPO. Return the scores of its last weights, and the CPU seconds of training."""
    config, started = composed(f"scenario={road}", f"seed={seed}"), time.process_time()
    _, policy = train(config)
    training_s = time.process_time() - started
    return scores(config, policy), training_s


def tuned_metering(road):
    """Tune the metering baseline, and return its scores and its chosen parameters."""
    config = composed(f"scenario={road}", f"baselines.tuning_episodes={TUNING_EPISODES[road]}")
    problem = load_problem(config.scenario)
    values = tuned_values(config, problem, "metering")
    return [problem.tuned(values).score("metering", seed) for seed in UNSEEN_SEEDS], values


def column(runs, key):
    return np.array([[episode[key] for episode in run] for run in runs])


def cell(table):
    """Format the mean and the interval of a table of training runs by traffic seeds."""
    return interval(two_way_interval(table) if len(table) > 1 else t_interval(table[0]))


def compare(road):
    """Print the table of one road."""
    config = composed(f"scenario={road}")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        trainings = [pool.submit(trained, road, seed) for seed in TRAINING_SEEDS]
        tuning = pool.submit(tuned_metering, road)
        baselines = {name: pool.submit(scores, config, name) for name in BASELINES}
    ppo, seconds = zip(*(job.result() for job in trainings), strict=True)
    metered, values = tuning.result()
    rows = {name: [job.result()] for name, job in baselines.items()}
    rows |= {"metering, tuned": [metered], "PPO": ppo}

    print(f"| The {road} | Delay, s | PPO's gain, % | Vehicles an hour | Fuel, kg | Collisions |")
    for name, runs in rows.items():
        delay, *others = (cell(column(runs, key)) for key in MEASURES)
        theirs = column(runs, "delay_s")
        gain = "" if runs is ppo else cell(100 * (theirs - column(ppo, "delay_s")) / theirs.mean())
        cells = [name, delay, gain, *others, str(column(runs, "collisions").sum())]
        print(f"| {' | '.join(cells)} |")
    print(f"Each training seed: {column(ppo, 'delay_s').mean(axis=1).round(1)} s of delay")
    print(f"Training took {np.round(seconds)} CPU s. Metering's values: {values}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TUNING_EPISODES)
    only = parser.parse_args().only
    for road in TUNING_EPISODES:
        if only in (None, road):
            compare(road)


if __name__ == "__main__":
    main()
