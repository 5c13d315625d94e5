"""This module is a trainer other than PPO: hill climbing on a linear policy, in NumPy.

Run it with a sweep's overrides, as `sweeps run -m` takes them. `ppo.lr` is its step size.
"""

import dataclasses
import sys
import time

import numpy as np

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.driver.preflight import preflight
from sweeps.driver.run_state import TrialEdits
from sweeps.driver.stop_requests import StopRequests
from sweeps.driver.sweep import run_sweep
from sweeps.storage.checkpoints import Checkpoint, Weights
from sweeps.training.messages import IterationResult
from sweeps.training.trainer import Trainer, TrainingSession

FIRST_MATRIX = np.array([[1.0, -1.0], [0.0, 0.0]])
"""In the environment `envs:Copy`, this policy is always wrong."""


def linear_policy(matrix):
    """Return the controller that takes the action with the largest linear score."""
    return lambda observations: (observations @ matrix).argmax(axis=1)


class HillClimbing(TrainingSession):
    """This session tries a random change to its matrix, and keeps it unless it scores worse."""

    def start(self, problem, spec):
        from sweeps.training.actors import learner_placement  # It imports Ray.

        self.problem, self.config = problem.configured(spec.config.scenario), spec.config
        self.matrix = spec.checkpoint.weights["matrix"] if spec.checkpoint else FIRST_MATRIX
        self.was_restored = spec.checkpoint is not None
        return [learner_placement()]

    def train(self, steps_done):
        started, random = time.time(), np.random.default_rng([self.config.seed, steps_done])
        step = 100 * self.config.ppo.lr * random.normal(size=(2, 2))
        options, seed = [self.matrix, self.matrix + step], 3_000_000 + steps_done
        episodes = [self.problem.score(linear_policy(option), seed) for option in options]
        best = int(episodes[1]["return"] >= episodes[0]["return"])
        self.matrix, wall_s = options[best] / np.linalg.norm(options[best]), time.time() - started
        metrics = {
            "train/reward": episodes[best]["return"],
            "toy/restored": self.was_restored + 0.0,
        }
        steps = sum(episode["episode_steps"] for episode in episodes)
        return IterationResult(steps, metrics, {"simulation": wall_s}, wall_s)

    def save(self, steps_done):
        return Checkpoint.of_weights(Weights("linear", {"matrix": self.matrix}), steps_done)


class ToyTrainer(Trainer):
    """A ToyTrainer runs each trial as a HillClimbing session on one CPU."""

    def resources(self, config):
        return dataclasses.replace(config.cluster, runners=0, learners=1, gpus_per_trial=0)

    def create_session(self, bundles):
        return HillClimbing()

    def load_controller(self, problem, config, weights):
        return linear_policy(weights["matrix"])


if __name__ == "__main__":
    (sweep_config,) = compose_sweeps(sys.argv[1:], multirun=True)
    (stop := StopRequests()).install()
    checked = preflight(sweep_config, trainer=ToyTrainer())
    sys.exit(run_sweep(checked, stop, "the same command", TrialEdits())[1])
