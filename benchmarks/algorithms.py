"""Train our PPO and the default configs of stock RLlib on ingolstadt1, and compare their delays."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.figures import interval
from benchmarks.training import public_config
from sweeps.search.statistics import two_way_interval

SEEDS, EPISODE_STEPS = (11, 12, 13), 900
ROWS = ("null:20", "PPO:20", "DQN:20")


def sweeps(*arguments):
    command = [sys.executable, "-m", "sweeps", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(folder, config, episodes):
    """Return the delays by training seed and traffic seed, and each training's CPU seconds."""
    name = f"{config}-{episodes}"
    sweeps(
        *("run", "-m", f"output_dir={folder}", f"name={name}", f"rllib.config={config}"),
        f"scenario.sumocfg={public_config('ingolstadt1').scenario.sumocfg}",
        *(f"seed={','.join(map(str, SEEDS))}", f"budget.steps={episodes * EPISODE_STEPS}"),
        *("evaluation.count=1", "evaluation.episodes=1", "finals.enabled=false"),
        *("cluster.runners=0", "baselines.skip=[actuated,max_pressure,retimed]"),
    )
    trials = json.loads(Path(folder, name, "result.json").read_text())["trials"]
    delays = []
    for trial in trials:
        controller = Path(folder, name, "trials", str(trial["number"]))
        scored = sweeps("evaluate", "--controller", controller, "--seeds", "1-5", "--json")
        delays.append([episode["delay_s"] for episode in json.loads(scored)["episodes"]])
    return np.array(delays), [trial["seconds"]["cpu"] for trial in trials]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, metavar="CONFIG:EPISODES")
    rows = [row.split(":") for row in parser.parse_args().rows]
    print("| Trainer | Episodes | Delay | Delay for each training seed | CPU seconds |")
    print("|---" * 5 + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for config, episodes in rows:
            delays, cpu_s = measure(folder, config, int(episodes))
            cells = [
                "Our PPO" if config == "null" else f"`rllib.config={config}`",
                episodes,
                interval(two_way_interval(delays)),
                ", ".join(f"{mean:.1f}" for mean in delays.mean(axis=1)),
                f"{np.mean(cpu_s):.0f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
