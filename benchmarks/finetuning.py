"""Measure how busy `sweep=city` keeps a logical node of 14 CPUs while it fine-tunes."""

import os
import tempfile
from pathlib import Path

from benchmarks.cluster import worked_s
from tests.helpers.cluster import Cluster
from tests.helpers.commands import sweeps

CPUS, EPISODE_S = 14, 3.0
SHORT_SIMULATIONS = ("scenario.end=60", "budget.episodes=3", "ppo.train_batch_size=30")


def main():
    with tempfile.TemporaryDirectory() as folder:
        (clock := Path(folder, "clock")).mkdir()
        paths = Path(__file__).with_name("sleeping"), Path(__file__).parents[1]
        os.environ.update(CLOCK_DIR=str(clock), CLOCK_CPUS=str(CPUS), EPISODE_S=str(EPISODE_S))
        os.environ["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        with Cluster().add(cpus=CPUS) as cluster:
            sweeps(folder, "run", "sweep=city", "name=s", *SHORT_SIMULATIONS, env=cluster.env)
        lines = [
            line.split() for log in clock.glob("*.log") for line in log.read_text().splitlines()
        ]
        times = [float(time) for line in lines if line[0] == "candidate" for time in line[3:]]
        start, end = min(times), max(times)
        busy = worked_s(clock, start, end)[0] / (end - start) / CPUS
        print(f"{len(times) // 2} candidates took {end - start:.0f} s. CPUs busy: {busy:.0%}")


if __name__ == "__main__":
    main()
