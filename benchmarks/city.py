"""`sweep=city`, or the pretrained policy alone, against the rivals, in normal and heavy traffic."""

import argparse
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.training import delays, public_config
from sweeps.config.keys import with_values
from sweeps.config.schema import Config
from sweeps.config.winner import settings
from sweeps.store.policy_folder import read_policy
from sweeps.store.result import Result
from sweeps.store.starts import SHIPPED
from sweeps.training.policy import Policy

DEVELOPMENT = ["town100", "town101", "town105", "cologne1", "cologne8", "acosta"]
KEPT = ["town500", "town501", "town502", "ingolstadt1", "ingolstadt7"]
"""For the end. Choose no setting, feature or reward by these."""
RIVALS = ("actuated", "max_pressure")
SCALES = (1.25, 1.5, 1.75, 2.0, 2.5, 3.0)
SEEDS = range(1, 4)


def config_of(name, scale=1.0):
    if name.startswith("town"):
        return with_values(Config(), {"scenario.town": int(name[4:]), "scenario.scale": scale})
    end = {"scenario.end": 1800} if name == "acosta" else {}
    return public_config(name, {"scenario.scale": scale, **end})


def scales_of(name):
    """Normal demand, and the least at which the better untuned rival's delay triples."""
    if name == "acosta":  # It is congested as it is.
        return [1.0]

    def best(scale):
        return min(delays(config_of(name, scale), rival, [101])[0] for rival in RIVALS)

    normal = best(1.0)
    return [1.0, next((scale for scale in SCALES if best(scale) >= 3 * normal), SCALES[-1])]


def untrained_rows(name):
    saved, rows = read_policy(SHIPPED), []
    for scale in scales_of(name):
        config = config_of(name, scale)
        row = [np.mean(delays(config, rival, SEEDS)) for rival in RIVALS]
        policy = Policy(saved.weights, saved.config.model)
        row.append(np.mean(delays(with_values(config, saved.settings), policy, SEEDS)))
        cells = [*(f"{delay:.1f}" for delay in row), f"{row[2] / row[1] - 1:+.0%}"]
        rows.append(f"| {name} | {scale:g} | {' | '.join(cells)} |")
    return rows


def swept_row(name, scale, output):
    overrides = [f"{key}={value}" for key, value in settings(config_of(name, scale), True).items()]
    overrides += ["sweep=city", f"name={name}-{scale:g}", f"output_dir={output}"]
    subprocess.run(
        [sys.executable, "-m", "sweeps", "run", *overrides], check=True, stdout=sys.stderr
    )
    result = Result.load(output / f"{name}-{scale:g}" / "result.json")
    rival, theirs = min(result.baselines.items(), key=lambda entry: entry[1].mean)
    ours = result.best
    cells = [
        f"{result.baselines['existing'].mean:.1f}",
        f"{theirs.mean:.1f} ({rival})",
        f"{ours.mean:.1f} ({ours.ci95[0]:.1f} to {ours.ci95[1]:.1f})",
        f"{ours.mean / theirs.mean - 1:+.0%}",
        str(ours.params["model.init"]),
    ]
    return f"| {name} | {scale:g} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=DEVELOPMENT)
    parser.add_argument("--kept", action="store_const", const=KEPT, dest="networks")
    parser.add_argument("--untrained", action="store_true", help="only the pretrained policy")
    parser.add_argument("--output", type=Path, default=Path("runs/city-benchmark"))
    args = parser.parse_args()
    if args.untrained:
        print("| Network | Scale | Actuated | Max-pressure | Pretrained | Against max-pressure |")
        print("|---" * 6 + "|")
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            for rows in pool.map(untrained_rows, args.networks):
                print("\n".join(rows), flush=True)
        return
    print("| Network | Scale | Existing | Best tuned rival | PPO | Against it | Start |")
    print("|---" * 7 + "|")
    for name in args.networks:
        for scale in scales_of(name):
            print(swept_row(name, scale, args.output), flush=True)


if __name__ == "__main__":
    main()
