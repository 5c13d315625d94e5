"""The highway: its environment's rate, PPO beside SUMO's drivers, and Flow's batch on all CPUs."""

import argparse
import json
import logging
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.figures import interval, spread
from benchmarks.replay import Tape
from benchmarks.training import composed, scores, train
from sweeps.cluster.connect import connected
from sweeps.search.statistics import over_seeds, over_training_and_traffic
from sweeps.training.messages import ACTIVITIES
from tests.driving import sweeps
from traffic_env.highway import HighwayEnv

FLOW = ("scenario=highway", "ppo=flow_highway")


def rate():
    def episode(seed):
        started, step = time.process_time(), env.reset(seed)
        while not step.truncated:
            step = env.step(throttle[: np.count_nonzero(step.acting)])
        env.simulator.stop()
        return time.process_time() - started

    tape, ratios, rates = Tape(), [], []
    throttle = np.ones(1000)
    with HighwayEnv(measure=False) as env:
        for seed in range(1, 16):
            with tape.recording():
                episode(seed)
                tape.mark()
            own_s = episode(seed)
            ratios.append(100 * tape.play()[0] / own_s)
            rates.append(env.settings.episode_steps / own_s)
    print(f"Environment: {spread(rates, 0)} steps a second, {spread(ratios, 0)} % of SUMO alone")


def full_throttle(observations):
    return np.ones(len(observations))


def first_and_last(seed):
    config = composed("scenario=highway", f"seed={seed}")
    return [scores(config, policy) for policy in train(config)]


def control():
    config = composed("scenario=highway")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        trained = [pool.submit(first_and_last, seed) for seed in (11, 12, 13)]
        others = [pool.submit(scores, config, c) for c in ("existing", full_throttle, "random")]
        first, last = zip(*(job.result() for job in trained), strict=True)
        existing, throttle, random = ([job.result()] for job in others)

    def column(runs, key):
        return np.array([[episode[key] for episode in run] for run in runs])

    def cell(table):
        return interval(
            over_training_and_traffic(table) if len(table) > 1 else over_seeds(table[0])
        )

    print(
        "| Controller | Delay, s | Vehicles an hour | Fuel, kg | Collisions |\n" + "|---" * 5 + "|"
    )
    rows = {"SUMO's drivers": existing, "Full throttle": throttle, "Random": random}
    rows |= {"Untrained": first, "PPO": last}
    for name, runs in rows.items():
        cells = [cell(column(runs, key)) for key in ("delay_s", "throughput_per_hour", "fuel_kg")]
        print(f"| {name} | {' | '.join(cells)} | {column(runs, 'collisions').sum()} |")
    for name, runs in (("SUMO's drivers", existing), ("Untrained", first)):
        print(f"PPO less {name}: {cell(column(last, 'delay_s') - column(runs, 'delay_s'))} s")


def flow():
    """A trial of two batches, and then one batch of stock RLlib with a runner a CPU."""
    with tempfile.TemporaryDirectory() as folder:
        sweeps(folder, "run", *FLOW, "name=s", "budget.steps=60000", "evaluation.count=1")
        (trial,) = json.loads(Path(folder, "runs/s/result.json").read_text())["trials"]
    seconds = {key: trial["seconds"][key] for key in ACTIVITIES if key != "evaluation"}
    ours, whole_s = trial["steps"] / sum(seconds.values()), trial["ended"] - trial["started"]
    print(
        f"traffic-sweeps: {ours:.0f} steps a second in training, {trial['steps'] / whole_s:.0f} "
        f"with its start and evaluation. Seconds: {seconds}",
        flush=True,
    )
    with connected(None):
        from benchmarks import stock

        logging.disable(logging.WARNING)
        config = composed(*FLOW)
        algorithm = stock.on_ours(config, runners=os.cpu_count())
        started = time.perf_counter()
        algorithm.train()
        theirs = config.ppo.train_batch_size / (time.perf_counter() - started)
    print(f"stock RLlib: {theirs:.0f} steps a second. Ratio: {ours / theirs:.1f}")


def main():
    parts = {part.__name__: part for part in (rate, control, flow)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name, part in parts.items():
        if only in (None, name):
            part()


if __name__ == "__main__":
    main()
