"""Training in one process, with the runner and the learner that a trial uses."""

import logging
import os
import sys
from pathlib import Path

from sweeps.config.keys import with_values
from sweeps.config.schema import Config
from sweeps.problems import load_problem
from sweeps.training.policy import Policy
from sweeps.training.runner import Runner

UNSEEN_SEEDS = range(1, 11)


def public_config(name, values=None):
    if not (folder := os.environ.get("SCENARIOS_DIR")):
        sys.exit("Set SCENARIOS_DIR to the RESCO scenarios. docs/benchmarks.md says how.")
    sumocfg = Path(folder, name, f"{name}.sumocfg").absolute()
    return with_values(Config(), {"scenario.sumocfg": str(sumocfg), **(values or {})})


def train(config, episodes):
    """The final policy, whatever earlier ones scored."""
    import torch

    from sweeps.training.learner import Learner

    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    problem, runner = load_problem(config.scenario), Runner()
    learner = Learner(runner.begin(problem, config, 0, 1, 0), config, torch.device("cpu"))
    batch = config.ppo.train_batch_size
    updates = episodes * problem.inspect()["episode_steps"] // batch
    for update in range(updates):
        learner.update(runner.sample(learner.weights(), batch).rollout, update / updates)
    runner.close()
    return Policy(learner.weights(), config.model)


def delays(config, controller):
    problem = load_problem(config.scenario)
    return [problem.score(controller, seed)["delay_s"] for seed in UNSEEN_SEEDS]
