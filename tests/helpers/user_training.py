"""This module trains on the environments and models of `tests/user_code`, in this process."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.models.distributions import distribution_for
from sweeps.models.export import to_onnx
from sweeps.policy import TrainedPolicy
from sweeps.ppo.env_runner import EnvRunner
from sweeps.ppo.health_check import HealthCheck
from sweeps.ppo.learner import Learner
from sweeps.problems import load_problem

QUICK = "ppo.lr=0.01 ppo.gamma=0.3 ppo.train_batch_size=100 ppo.num_epochs=4 budget.steps=1500"
COPY = "scenario.env=envs:Copy"
NORMALIZED = "ppo.normalize_observations=true ppo.normalize_rewards=true"


class Trained(NamedTuple):
    """A Trained holds what a training run leaves, with its last rollout and health findings."""

    config: object
    problem: object
    learner: Learner
    rollout: object
    findings: dict


def load(line):
    """Return the config and the problem that a line of overrides gives with `scenario=gym`."""
    config = compose_sweeps(["scenario=gym", *line.split()])[0].config
    return config, load_problem(config.scenario, [config])


def iterate(line, updates=None):
    """Train for the whole budget, or only for its first `updates`, and return a Trained."""
    (config, problem), runner, findings = load(line), EnvRunner(), {}
    spaces, batch = runner.start_trial(problem, config), config.ppo.train_batch_size
    rollout = None
    health = HealthCheck(config, distribution_for(spaces.action), expects_endings=True)
    with problem.user_files.entered():
        learner = Learner(spaces, config, torch.device("cpu"), find=problem.user_files.find)
        for done in range(0, config.budget.steps, batch)[:updates]:
            rollout, progress = (
                runner.sample(learner.weights(), batch).rollout,
                done / config.budget.steps,
            )
            has_ending = (rollout.terminated | rollout.truncated).any()
            findings |= health.check_update(
                rollout, learner.update(rollout, progress), progress, has_ending
            )
    runner.close()
    return Trained(config, problem, learner, rollout, findings)


def train(line, is_healthy=True):
    """Train, assert that the ONNX export acts like the policy, and return problem and policy."""
    config, problem, learner, rollout, findings = iterate(line)
    assert not (is_healthy and findings)
    with problem.user_files.entered():
        policy = TrainedPolicy(weights := learner.weights(), config.model, problem.user_files.find)
        onnx = onnxruntime.InferenceSession(to_onnx(weights, config, problem.user_files.find))
    state = np.zeros((len(rollout.agents), policy.state_size), np.float32)
    for observations in (rollout.observations, rollout.observations[::-1]):
        inputs = {"observations": observations} | ({"state": state} if state.size else {})
        actions, _, *later = onnx.run(None, inputs)
        assert np.allclose(actions, policy(observations), atol=1e-4)
        state = later[0] if later else state
    return problem, policy


def edit(path, old, new):
    """Replace the first occurrence of a text in a file, and return the number of its line."""
    text = Path(path).read_text()
    Path(path).write_text(text.replace(old, new, 1))
    return text[: text.index(old)].count("\n") + 1
