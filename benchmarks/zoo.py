"""Compare a sweep on two of Gymnasium's tasks with the tuned PPO of rl-baselines3-zoo."""

import argparse
from pathlib import Path

import sweeps
from benchmarks.figures import interval
from benchmarks.training import composed, scores
from sweeps.policy import load_policy
from sweeps.search.statistics import t_interval

TASKS = {"Pendulum-v1": (100_000, -172), "Acrobot-v1": (250_000, -73.5)}
"""Each task maps to the steps of a trial here, and the return that the zoo publishes."""
SWEEP = (
    *("scenario=gym", "ppo.normalize_observations=true", "ppo.normalize_rewards=true"),
    *("budget.trials=16", "evaluation.count=4", "evaluation.episodes=30", "finals.enabled=false"),
    *("-m", "ppo.lr=tag(log,interval(3e-4,5e-3))", "ppo.gamma=0.9,0.97,0.99"),
    *("ppo.lambda_=interval(0.8,0.97)", "ppo.minibatch_size=125,250"),
)


def row(task, output):
    steps, published = TASKS[task]
    where = (f"scenario.env={task}", f"name={task}", f"output_dir={output}")
    sweep = sweeps.run(*SWEEP, *where, f"budget.steps={steps}")
    config, policy = composed("scenario=gym", where[0]), load_policy(output / task)
    returns = [episode["return"] for episode in scores(config, policy, range(1, 101))]
    cells = (
        task,
        published,
        interval(t_interval(returns)),
        f"{steps:,}",
        f"{sweep.trials.steps.sum():,}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--output", type=Path, default=Path("runs/zoo-benchmark"))
    args = parser.parse_args()
    rows = [row(task, args.output) for task in args.tasks]
    print(
        "| Task | Return, zoo | Return, the sweep's policy | Steps of one trial | "
        "Steps of all trials |"
    )
    print("|---" * 5 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
