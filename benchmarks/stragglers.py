"""Measure what one slow learner among four costs, with DD-PPO's cut-off and without it."""

import shutil
import tempfile
from pathlib import Path

from tests.helpers.cluster import Cluster
from tests.helpers.commands import result, sweeps

# The environment sleeps, so that the learners do not compete for the CPUs of a small machine.
TRIAL = [
    *("scenario=gym", "scenario.env=envs:Copy", "scenario.env_config.pause_s=0.004"),
    *("ppo.train_batch_size=400", "ppo.num_epochs=2", "ppo.lr=0.01", "budget.steps=4800"),
    *("evaluation.count=1", "evaluation.episodes=1", "cluster.learners=4"),
]
CASES = {"even": (1, "true"), "waited": (10, "false"), "cut": (10, "true")}


def main():
    seconds = {}
    with tempfile.TemporaryDirectory() as name, Cluster().add(cpus=1, count=4) as cluster:
        folder = shutil.copytree(
            Path(__file__).parents[1] / "tests" / "user_code", Path(name, "code")
        )
        for case, (slowdown, decentralized) in CASES.items():
            varied = [
                f"scenario.env_config.slowdown={slowdown}",
                f"ppo.decentralized={decentralized}",
            ]
            sweeps(folder, "run", *TRIAL, *varied, f"name={case}", env=cluster.env)
            (trial,) = result(folder, case)["trials"]
            training = trial["seconds"].keys() - {"cpu", "gpu", "evaluation"}
            seconds[case] = sum(trial["seconds"][activity] for activity in training)
            print(f"{case}: {seconds[case]:.1f} s of training, return {trial['objective']:g} of 10")
    share = (seconds["cut"] - seconds["even"]) / (seconds["waited"] - seconds["even"])
    print(f"Cut off, the straggler costs {share:.0%} of what waiting for it does.")


if __name__ == "__main__":
    main()
