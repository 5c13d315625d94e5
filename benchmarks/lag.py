"""Compare the delay on cologne8 after equal steps, with `ppo.sample_ahead` and without it."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.figures import interval
from benchmarks.training import delays, public_config, train
from sweeps.search.statistics import two_way_interval

TRAINING_SEEDS = (11, 12, 13)


def trained_delays(is_ahead, seed):
    config = public_config("cologne8", {"ppo.sample_ahead": is_ahead, "seed": seed})
    return delays(config, train(config)[1])


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = [
            [pool.submit(trained_delays, is_ahead, seed) for seed in TRAINING_SEEDS]
            for is_ahead in (False, True)
        ]
        without, ahead = (np.array([job.result() for job in row]) for row in jobs)
    for name, table in (("ppo.sample_ahead=false", without), ("ppo.sample_ahead=true", ahead)):
        each = ", ".join(f"{mean:.2f}" for mean in table.mean(axis=1))
        print(f"{name}: {interval(two_way_interval(table))} s ({each})")
    change = two_way_interval(100 * (ahead - without) / without.mean())
    print(f"Sampling ahead changes the delay by {interval(change)} %")


if __name__ == "__main__":
    main()
