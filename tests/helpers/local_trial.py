"""This module starts a trial's runner and learner in the test's own process."""

import torch

from sweeps.config.keys import with_values
from sweeps.config.schema import Config
from sweeps.ppo.learner import Learner
from sweeps.problems import load_problem

CPU = torch.device("cpu")
HIGHWAY = {
    "scenario.kind": "highway",
    "scenario.length_m": 300,
    "scenario.on_ramp_m": 100,
    "scenario.off_ramp_m": 200,
    "scenario.warmup_steps": 30,
    "scenario.episode_steps": 60,
}


def start(runner, sumocfg, values):
    """Start a trial, and return its config, problem, runner, spaces and learner."""
    scenario = {} if "scenario.kind" in values else {"scenario.sumocfg": str(sumocfg)}
    values = {"ppo.kl_coeff": 0.2, "ppo.train_batch_size": 60} | scenario | values
    config = with_values(Config(), values)
    problem = load_problem(config.scenario)
    spaces = runner.start_trial(problem, config)
    return config, problem, runner, spaces, Learner(spaces, config, CPU)
