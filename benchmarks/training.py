"""This module trains in one process, with the runner and the learner that a trial uses."""

import logging
import os
import sys
from pathlib import Path

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import with_values
from sweeps.config.schema import Config
from sweeps.models.inference import Policy
from sweeps.ppo.env_runner import EnvRunner
from sweeps.problems import load_problem

UNSEEN_SEEDS = range(1, 11)


def public_config(name, values=None):
    """Return the default config for a public scenario, with these values changed."""
    if not (folder := os.environ.get("SCENARIOS_DIR")):
        sys.exit("Set SCENARIOS_DIR to the RESCO scenarios. docs/benchmarks.md says how.")
    sumocfg = Path(folder, name, f"{name}.sumocfg").absolute()
    return with_values(Config(), {"scenario.sumocfg": str(sumocfg), **(values or {})})


def composed(*overrides):
    """Return the config that these overrides give."""
    return compose_sweeps(overrides)[0].config


class LocalTrainer:
    """A LocalTrainer trains one config in this process, from the weights `start` if given."""

    def __init__(self, config, start=None):
        import torch

        from sweeps.ppo.learner import Learner

        logging.disable(logging.WARNING)
        torch.set_num_threads(1)
        self._config, self.runner, self.steps = config, EnvRunner(), 0
        spaces = self.runner.start_trial(load_problem(config.scenario), config)
        self._learner = Learner(spaces, config, torch.device("cpu"))
        if start:
            self._learner.start_from(start)
        self._acting = self._learner.weights()

    def train(self):
        """Run one iteration, and return what was sampled."""
        batch = self._config.ppo.train_batch_size
        earlier, self._acting = self._acting, self._learner.weights()
        sample = self.runner.sample(
            earlier if self._config.ppo.sample_ahead else self._acting, batch
        )
        self._learner.update(sample.rollout, self.steps / self._config.budget.steps)
        self.steps += batch
        return sample

    def policy(self):
        """Return the current policy."""
        return Policy(self._learner.weights(), self._config.model)


def train(config, start=None):
    """Train for the whole budget, and return the first policy and the last."""
    trainer = LocalTrainer(config, start)
    first = trainer.policy()
    while trainer.steps < config.budget.steps:
        trainer.train()
    trainer.runner.close()
    return first, trainer.policy()


def scores(config, controller, seeds=UNSEEN_SEEDS):
    """Return a controller's measures on each traffic seed."""
    problem = load_problem(config.scenario)
    return [problem.score(controller, seed) for seed in seeds]


def delays(config, controller, seeds=UNSEEN_SEEDS):
    """Return a controller's delay on each traffic seed."""
    return [episode["delay_s"] for episode in scores(config, controller, seeds)]
