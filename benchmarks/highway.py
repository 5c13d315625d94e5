"""Measure the speed of the highway environment, and of training with Flow's batch on all CPUs."""

import argparse
import json
import logging
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.figures import spread
from benchmarks.replay import Tape
from benchmarks.training import composed
from sweeps.cluster.connect import connected
from sweeps.training.messages import ACTIVITIES
from tests.helpers.commands import sweeps
from traffic_env.highway import HighwayEnv

FLOW = ("scenario=highway", "ppo=flow_highway")


def rate():
    """Print the environment's steps per second, also as a share of SUMO's alone."""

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
                tape.end_part()
            ours_s = episode(seed)
            ratios.append(100 * tape.play()[0] / ours_s)
            rates.append(env.settings.episode_steps / ours_s)
    print(f"Environment: {spread(rates, 0)} steps a second, {spread(ratios, 0)} % of SUMO alone")


def flow():
    """Time a trial of two batches, and then one batch of stock RLlib with a runner on each CPU."""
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
    parts = {part.__name__: part for part in (rate, flow)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name, part in parts.items():
        if only in (None, name):
            part()


if __name__ == "__main__":
    main()
