"""Measure how busy the default plan keeps logical nodes, with an environment that sleeps."""

import argparse
import json
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sweeps.cluster.nodes import assumed_nodes
from tests.helpers.cluster import Cluster
from tests.helpers.commands import result, sweeps

EPISODE_STEPS, BATCH, EPOCHS = 450, 240, 2


@dataclass(frozen=True)
class Case:
    """A Case describes one workload: its trials, and how long each kind of work sleeps."""

    trials: int = 8
    steps: int = 3600
    step_s: float = 0.02
    evaluations: int = 6
    episodes: int = 2
    learning: float = 0.0
    """This is learning's share of a trial's work."""
    uneven: float = 0.0
    reset_s: float = 0.0
    finals: bool = False

    @property
    def episode_s(self):
        """Return the seconds of work in one episode."""
        return EPISODE_STEPS * self.step_s + self.reset_s

    @property
    def trial_s(self):
        """Return the seconds of work in one trial, with its evaluations and its learning."""
        episodes = self.steps / EPISODE_STEPS + self.evaluations * self.episodes
        return episodes * self.episode_s / (1 - self.learning)


LEARNING_15 = Case(learning=0.15)
CASES = {
    "evaluation": Case(),
    "evaluation-4": Case(trials=4),
    "learning-15": LEARNING_15,
    "learning-15-4": replace(LEARNING_15, trials=4),
    "learning-70": Case(steps=1200, step_s=0.004, evaluations=1, episodes=1, learning=0.7),
    "uneven": Case(uneven=1.0, reset_s=1.5),
    "finals": Case(trials=4, finals=True),
}


def overrides(case, clock, cpus):
    """Return the overrides of a case's sweep, which logs its work in the folder `clock`."""
    place = {"clock": clock, "cpus": cpus}
    timing = {"step_s": case.step_s, "reset_s": case.reset_s, "uneven": case.uneven}
    config = place | timing | {"episode_steps": EPISODE_STEPS}
    words = [
        *("sweep=lr_entropy", "name=s", "scenario=gym", "scenario.env=simulator:Simulator"),
        *(f"scenario.env_config.{key}={value}" for key, value in config.items()),
        *(f"budget.trials={case.trials}", f"budget.steps={case.steps}", "search.pruner=none"),
        *(f"evaluation.count={case.evaluations}", f"evaluation.episodes={case.episodes}"),
        *(f"ppo.train_batch_size={BATCH}", f"ppo.num_epochs={EPOCHS}"),
        *(f"finals.enabled={case.finals}", "finals.top=1", "finals.seeds=3"),
    ]
    if case.learning:
        arguments = place | {"row_s": case.learning * case.trial_s / (case.steps * EPOCHS)}
        arguments["heavy"] = case.learning > 0.5
        words += ["model=custom", "model.module=model:Model"]
        words += [f"model.args.{key}={value}" for key, value in arguments.items()]
    return words


def worked_s(clock, start, end):
    """Return the seconds of all work between two times, and those in which GPUs had a learner."""
    lines = [line.split() for log in clock.glob("*.log") for line in log.read_text().splitlines()]
    times = np.array([line[2:] for line in lines], float).clip(start, end)
    learning_s, reached = 0.0, {}
    for (kind, node, *_), (_, begun, ended) in sorted(
        zip(lines, times.tolist(), strict=True), key=lambda pair: pair[1][1]
    ):
        if kind == "learning":
            learning_s += max(0.0, ended - max(begun, reached.get(node, start)))
            reached[node] = max(ended, reached.get(node, start))
    return (times[:, 2] - times[:, 0]).sum(), learning_s


def run(case, nodes, cluster, folder, further):
    """Run one case on the cluster, and return the cells of its row."""
    (clock := folder / "clock").mkdir()
    shutil.copytree(Path(__file__).parent / "sleeping", folder / "code")
    folder = folder / "code"
    sweeps(folder, "run", *overrides(case, clock, nodes[0].cpus), *further, env=cluster.env)
    outcome = result(folder)
    records, usage = outcome["trials"] + outcome["finals"], outcome["usage"]
    assert {record["state"] for record in records} == {"complete"}
    start, end = min(r["started"] for r in records), max(r["ended"] for r in records)
    if case.finals:  # They are over only once their weights have been scored.
        end = start + usage["wall_s"]
    cpus, gpus, wall_s = usage["cpus"], usage["gpus"], end - start
    busy_s, learning_s = worked_s(clock, start, end)
    scored = len(json.loads((folder / "runs/s/scores.json").read_text())["episodes"])
    # What runners simulate to reach their starting points is work, but no part of the ideal.
    ideal_s = (len(records) * case.trial_s + scored * case.episode_s) / cpus
    cells = [outcome["plan"]["concurrent_trials"], f"{wall_s:.0f} s", f"{ideal_s:.0f} s"]
    cells += [f"{busy_s / wall_s / cpus:.0%}", f"{usage['cpus_busy'] / cpus:.0%}"]
    if not case.learning:
        return [*cells, "-", "-"]
    reported = usage["gpus_busy"] + usage["unusable_gpus_busy"]
    return [*cells, f"{learning_s / wall_s / gpus:.0%}", f"{reported / gpus:.0%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", nargs="+", default=["1x14+1", "4x4+1"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the sweeps")
    args = parser.parse_args()
    print(
        "| Nodes | Case | Trials at once | Wall time | Ideal time | CPUs busy, measured | "
        "CPUs busy, reported | GPUs busy, measured | GPUs busy, reported |\n" + "|---" * 9 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for shape in args.nodes:
            nodes = assumed_nodes(shape)
            with Cluster().add(nodes[0].cpus, nodes[0].gpus, len(nodes)) as cluster:
                for name in args.cases:
                    (folder := Path(args.keep or scratch, shape, name).absolute()).mkdir(
                        parents=True
                    )
                    cells = run(CASES[name], nodes, cluster, folder, args.set)
                    print(f"| {shape} | {name} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
