"""Score the pretrained policy on RESCO's four scenarios, as it comes and after short training."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.baselines import SEEDS
from benchmarks.figures import interval
from benchmarks.training import composed, delays, public_config, train
from sweeps.config.keys import as_flat, with_values
from sweeps.models.inference import Policy
from sweeps.problems import load_problem
from sweeps.search.statistics import t_interval, two_way_interval
from sweeps.storage.policy import SHIPPED, read_policy

NETWORKS = ("cologne1", "cologne8", "ingolstadt1", "ingolstadt7")
EPISODES = 5
"""This is a quarter of what the control benchmark trains from scratch."""


def row(name):
    saved, city = read_policy(SHIPPED), as_flat(composed("sweep=city"))
    learning = {k: v for k, v in city.items() if k.startswith(("ppo.", "scenario.reward"))}
    config = with_values(public_config(name), saved.settings | learning)
    steps = EPISODES * load_problem(config.scenario).inspect().episode_steps
    trainings = [with_values(config, {"seed": s, "budget.steps": steps}) for s in (11, 12, 13)]
    trained = [delays(config, train(each, saved.weights)[1], SEEDS) for each in trainings]
    estimates = [
        t_interval(delays(config, "max_pressure", SEEDS)),
        t_interval(delays(config, Policy(saved.weights, config.model), SEEDS)),
        two_way_interval(np.array(trained)),
    ]
    return f"| {name} | {' | '.join(map(interval, estimates))} |"


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"| Network | Untuned max-pressure | Pretrained | After {EPISODES} episodes |")
    print("|---" * 4 + "|", flush=True)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for line in pool.map(row, NETWORKS):
            print(line, flush=True)


if __name__ == "__main__":
    main()
