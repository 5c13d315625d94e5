"""Compare PPO with its defaults and tuned max-pressure, on RESCO's four scenarios."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.baselines import SEEDS, tuned_values
from benchmarks.figures import interval
from benchmarks.training import delays, public_config, train
from sweeps.config.keys import with_values
from sweeps.problems import load_problem
from sweeps.search.statistics import two_way_interval

CASES = {
    "ingolstadt7": ("ingolstadt7", {}),
    "cologne8": ("cologne8", {}),
    "cologne1": ("cologne1", {}),
    "cologne1, 3 s yellow": ("cologne1", {"scenario.yellow_s": 3}),
    "ingolstadt1": ("ingolstadt1", {}),
}
BEST_BASELINE = "max_pressure"


def trained_delays(config, seed, episodes):
    steps = episodes * load_problem(config.scenario).inspect().details["episode_steps"]
    config = with_values(config, {"seed": seed, "budget.steps": steps})
    return delays(config, train(config)[1], SEEDS)


def tuned_delays(config, episodes):
    config = with_values(config, {"baselines.tuning_episodes": episodes})
    problem = load_problem(config.scenario)
    problem = problem.tuned(tuned_values(config, problem, BEST_BASELINE))
    return [problem.score(BEST_BASELINE, seed)["delay_s"] for seed in SEEDS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=20)
    episodes = parser.parse_args().episodes
    os.environ["OMP_NUM_THREADS"] = "1"
    configs = {label: public_config(*case) for label, case in CASES.items()}
    print(
        "| Scenario | PPO's delay | Delay for each training seed | Gain over tuned max-pressure |"
    )
    print("|---" * 4 + "|", flush=True)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        work = {
            label: (
                [pool.submit(trained_delays, config, seed, episodes) for seed in (11, 12, 13)],
                [pool.submit(tuned_delays, config, episodes)],
            )
            for label, config in configs.items()
        }
        for label, groups in work.items():
            ppo, best = (np.array([job.result() for job in jobs]) for jobs in groups)
            cells = [
                interval(two_way_interval(ppo)),
                ", ".join(f"{mean:.1f}" for mean in ppo.mean(axis=1)),
                interval(two_way_interval(100 * (best - ppo) / best.mean())) + " %",
            ]
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
