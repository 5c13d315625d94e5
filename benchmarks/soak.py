"""Run a sweep of 20 trials through 20 random kills of its driver, a node, a trial or a runner."""

import contextlib
import random
import tempfile
import time
from pathlib import Path

import psutil

from tests.helpers import scenarios
from tests.helpers.cluster import Cluster
from tests.helpers.commands import (
    RunningCommand,
    assert_finished,
    quick_sweep,
    result,
    working_trials,
)

TRIALS = KILLS = 20
STEPS = 3600


def complete(folder):
    return {t["number"]: t for t in result(folder)["trials"] if t["state"] == "complete"}


def main():
    rng, ended = random.Random(0), {}
    with tempfile.TemporaryDirectory() as name, Cluster().add(cpus=2, count=2) as cluster:
        folder = Path(name)
        overrides = [
            *quick_sweep(scenarios.tiny(folder / "tiny"), TRIALS, STEPS),
            "evaluation.count=6",
        ]
        overrides += ["cluster.runners=1", "search.pruner=none"]
        with contextlib.ExitStack() as stack:

            def start():
                return stack.enter_context(
                    RunningCommand(folder, "run", *overrides, env=cluster.env)
                )

            sweep = start()
            for number in range(KILLS):
                since = time.time()
                # Spread over the sweep, so that there are finished trials to lose.
                sweep.until(lambda number=number: len(complete(folder)) >= number * 2 // 3)
                sweep.until(lambda since=since: working_trials(folder, since))
                time.sleep(rng.uniform(0, 3))
                learner = rng.choice(
                    sweep.until(lambda since=since: working_trials(folder, since))
                )["learners"][0]
                ended = complete(folder) | ended
                victim = rng.choice(["driver", "node", "trial", "runner"])
                print(f"kill {number + 1}: {victim}, with {len(ended)} trials complete", flush=True)
                if victim == "driver":
                    sweep.process.kill()
                    sweep = start()
                elif victim == "node":
                    cluster.kill(learner["node"])
                    cluster.add(cpus=2)
                else:
                    psutil.Process(
                        (learner if victim == "trial" else learner["runners"][0])["pid"]
                    ).kill()
            sweep.finish(timeout=1800)
        trials = assert_finished(folder, TRIALS)["trials"]
    assert {(trial["state"], trial["steps"]) for trial in trials} == {("complete", STEPS)}
    assert all(
        trials[n][key] == was[key]
        for n, was in ended.items()
        for key in ("params", "objective", "ended")
    )
    print(f"{TRIALS} different trials complete, one MLflow run each, nothing lost or duplicated.")


if __name__ == "__main__":
    main()
