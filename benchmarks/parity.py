"""Compare the delay on cologne8 after equal steps of traffic-sweeps and of stock RLlib."""

import logging
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.figures import interval
from benchmarks.training import delays, public_config, train
from sweeps.cluster.connect import connected
from sweeps.search.statistics import two_way_interval

STEPS, SEEDS = 9600, (11, 12, 13)


def trained_delays(with_stock, seed):
    values = {"seed": seed, "budget.steps": STEPS, "ppo.minibatch_size": 480}
    config = public_config("cologne8", values)
    if not with_stock:
        return delays(config, train(config)[1])
    with connected(None):
        from benchmarks import stock

        logging.disable(logging.WARNING)
        algorithm = stock.on_ours(config)
        for _ in range(STEPS // config.ppo.train_batch_size):
            algorithm.train()
        policy = stock.policy_of(algorithm, config)
        algorithm.stop()
    return delays(config, policy)


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=context, max_tasks_per_child=1) as pool:
        jobs = [
            [pool.submit(trained_delays, is_stock, seed) for seed in SEEDS]
            for is_stock in (True, False)
        ]
        stock, ours = (np.array([job.result() for job in row]) for row in jobs)
    for name, table in (
        ("stock RLlib", stock),
        ("traffic-sweeps", ours),
        ("difference", ours - stock),
    ):
        each = ", ".join(f"{mean:.1f}" for mean in table.mean(axis=1))
        print(f"{name}: {interval(two_way_interval(table))} s; by seed {each}")


if __name__ == "__main__":
    main()
