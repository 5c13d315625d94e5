"""Compare the delay on cologne1 after equal steps, with 1 runner and with 13."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.training import delays, public_config
from sweeps.policy import load_policy
from tests.helpers.cluster import Cluster
from tests.helpers.commands import sweeps


def main():
    config = public_config("cologne1")
    overrides = [f"scenario.sumocfg={config.scenario.sumocfg}", "evaluation.count=1"]
    with tempfile.TemporaryDirectory() as folder, Cluster().add(cpus=14) as cluster:
        for runners in (1, 13):
            sweeps(
                folder,
                "run",
                *overrides,
                f"name={runners}",
                f"cluster.runners={runners}",
                env=cluster.env,
            )
            mean = np.mean(delays(config, load_policy(Path(folder, "runs", str(runners)))))
            print(
                f"{runners} runner(s): {mean:.1f} s after {config.budget.steps:,} steps", flush=True
            )


if __name__ == "__main__":
    main()
