"""Compare the delay on cologne1 after equal steps, with 1 runner and with 13."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.training import delays, public_config
from sweeps.models.inference import Policy
from sweeps.storage.run_folder import RunFolder
from tests.helpers.cluster import Cluster
from tests.helpers.commands import sweeps

SEEDS = (0, 1, 2)
TRAINING_ONLY = (
    *("evaluation.count=1", "evaluation.episodes=1", "finals.enabled=false"),
    *("baselines.skip=[actuated,max_pressure,retimed]", "search.pruner=none"),
)


def main():
    config = public_config("cologne1")
    overrides = [f"scenario.sumocfg={config.scenario.sumocfg}", *TRAINING_ONLY]
    overrides.append(f"seed={','.join(map(str, SEEDS))}")
    with tempfile.TemporaryDirectory() as folder, Cluster().add(cpus=14) as cluster:
        for runners in (1, 13):
            width = f"name={runners}", f"cluster.runners={runners}"
            sweeps(folder, "run", "-m", *overrides, *width, env=cluster.env)
            run = RunFolder(Path(folder, "runs", str(runners)))
            trained = (run.trial("trials", n).load_last().weights for n in range(len(SEEDS)))
            means = [np.mean(delays(config, Policy(each, config.model))) for each in trained]
            figures = ", ".join(f"{mean:.1f}" for mean in means)
            print(
                f"{runners} runner(s): {figures} s after {config.budget.steps:,} steps", flush=True
            )


if __name__ == "__main__":
    main()
