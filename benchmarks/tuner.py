"""Time a sweep of the example RLlib script against a bare Tuner that does the same work."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.figures import spread
from sweeps.cluster import nodes
from sweeps.cluster.connect import connected

EXAMPLE = Path(__file__).parents[1] / "examples" / "rllib_script"
ITERATIONS, EVALUATIONS, EPISODES = 72, 6, 5


def rates(trials):
    return [0.002 * (trial + 1) for trial in range(trials)]


def run_tuner(folder, trials):
    """Run the trials with Tune alone, each on one CPU, with a checkpoint at each evaluation."""
    os.environ["PYTHONPATH"] = os.pathsep.join([str(EXAMPLE), *sys.path])
    sys.path.insert(0, str(EXAMPLE))
    with connected(None):
        import train
        from ray import tune

        config = train.training_config().env_runners(num_env_runners=0)
        config.training(lr=tune.grid_search(rates(trials))).evaluation(
            evaluation_interval=ITERATIONS // EVALUATIONS, evaluation_duration=EPISODES
        )
        run = tune.RunConfig(
            storage_path=folder,
            stop={"training_iteration": ITERATIONS},
            checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=ITERATIONS // EVALUATIONS),
            verbose=0,
        )
        results = tune.Tuner("PPO", param_space=config, run_config=run).fit()
        assert not results.errors
        print(*(round(each.metrics["time_total_s"]) for each in results), "s of training")


def sweep_command(folder, trials):
    return [
        *("-m", "sweeps", "run", "-m", "rllib.config=train:training_config"),
        f"output_dir={folder}",
        *(f"ppo.lr={','.join(map(str, rates(trials)))}", f"budget.iterations={ITERATIONS}"),
        *(f"evaluation.count={EVALUATIONS}", f"evaluation.episodes={EPISODES}"),
        *("search.pruner=none", "finals.enabled=false", "cluster.runners=0"),
    ]


def wall_s(is_sweep, trials):
    """Return the seconds of one whole command, from the start of its process to the end."""
    with tempfile.TemporaryDirectory() as folder:
        bare = ["-m", "benchmarks.tuner", "--bare", folder, f"--trials={trials}"]
        command, cwd = (sweep_command(folder, trials), EXAMPLE) if is_sweep else (bare, None)
        started = time.perf_counter()
        subprocess.run([sys.executable, *command], cwd=cwd, check=True, stdout=sys.stderr)
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--bare", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.bare:
        return run_tuner(args.bare, args.trials)
    ratios = []
    for pair in range(args.pairs):
        order = (True, False) if pair % 2 == 0 else (False, True)
        seconds = {is_sweep: wall_s(is_sweep, args.trials) for is_sweep in order}
        ratios.append(seconds[True] / seconds[False])
        print(f"sweep {seconds[True]:.0f} s, Tuner {seconds[False]:.0f} s", flush=True)
    print(f"On {nodes.cpus()} CPUs the sweep takes {spread(ratios)} times as long.")
    return None


if __name__ == "__main__":
    main()
