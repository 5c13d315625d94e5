"""This module implements the `Trainer` protocol for PPO.

Before a sweep starts, it also checks that the user's network class can act and take a gradient, and
that the weights of `model.init` have the right shapes.
"""

import contextlib
from collections.abc import Iterable, Sequence

import numpy as np

from sweeps.config.schema import UNNAMED, ClusterConfig, Config, is_target
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.models.inference import Policy, warm_up
from sweeps.models.numpy_models import RETURNS, is_normalized
from sweeps.ppo import profiling
from sweeps.ppo.env_runner import EnvRunner
from sweeps.problems import Inspection, Problem
from sweeps.problems.user_code.isolation import run_in_subprocess
from sweeps.problems.user_code.working_dir import UserCodeError
from sweeps.storage.checkpoints import Weights
from sweeps.storage.result import Result
from sweeps.training.trainer import Bundle, Costs, Trainer, TrainingSession
from traffic_env.simulator import ProgressCallback

_CHECK_STEPS = 8


class PPOTrainer(Trainer):
    """This trainer samples with runners of our own, and learns with RLlib's PPO loss."""

    def resources(self, config: Config) -> ClusterConfig:
        """Return `config.cluster` unchanged, since PPO trains with any number of runners."""
        return config.cluster

    def create_session(self, bundles: Sequence[Bundle]) -> TrainingSession:
        """Return a `LearnerGroup` with one learner on each bundle of reserved CPUs and GPUs."""
        # This imports Ray, whose environment must be set up first.
        from sweeps.ppo.learner_group import LearnerGroup

        return LearnerGroup(bundles)

    def load_controller(self, problem: Problem, config: Config, weights: Weights) -> Policy:
        """Return the policy that takes the most likely action under these weights."""
        return Policy(weights, config.model, problem.user_files.find)

    def warm_up(self, config: Config) -> None:
        """Import torch ahead of acting if the config names the user's own model, which needs it."""
        warm_up(config.model)

    def inspect(
        self, problem: Problem, config: Config, on_progress: ProgressCallback
    ) -> Inspection:
        """Run a test episode, and then act and take a gradient with any model of the user's."""
        module = config.model.module
        if module and not is_target(module):
            raise BadInput(
                f"model.module is {'not set' if module == UNNAMED else module}. For the class "
                "MyModel in my_file.py, write model.module=my_file:MyModel."
            )
        inspection = super().inspect(problem, config, on_progress)
        if module:
            run_in_subprocess(try_model, problem, config)
        return inspection

    def notes(self, definition: SweepConfig) -> Iterable[str]:
        """Return a warning if `ppo.decentralized` is set for a single learner."""
        config = definition.config
        if config.ppo.decentralized and config.cluster.learners == 1:
            return ["ppo.decentralized changes nothing with one learner. Add cluster.learners=N."]
        return []

    def check_initial_weights(
        self, problem: Problem, config: Config, init: str, weights: Weights
    ) -> None:
        """Raise if the weights to start training from do not have the shapes of a new model's.

        `init` is the value of `model.init` that named them. The check runs in a process of its own,
        and is skipped for a phase scorer, which fits every road network.
        """
        if weights.kind != "scorer":  # A phase scorer fits every network.
            run_in_subprocess(try_initial_weights, problem, config, init, weights)

    def measure_costs(
        self, problem: Problem, config: Config, inspection: Inspection, with_update: bool
    ) -> Costs:
        """Estimate a trial's time and memory by timing a few environment steps.

        With `with_update`, one PPO update is timed too. `inspection` gives the episode's length,
        and whether a runner can skip to mid-episode.
        """
        return profiling.measure(problem, config, inspection, with_update)

    def speed_advice(
        self, bottleneck: str, shares: dict[str, float], result: Result, config: Config
    ) -> Iterable[str]:
        """Return sentences that name the config keys which would shorten the sweep in `result`.

        `shares` holds the fraction of the time that each activity took, such as "learning" or
        "waiting", and `bottleneck` names the largest.
        """
        return profiling.speed_advice(bottleneck, shares, result, config)


def try_model(problem: Problem, config: Config) -> None:
    """Check the user's model by building it, acting with it, and taking a gradient.

    Raises:
        UserCodeError: If the model cannot train on this problem.
    """
    import torch

    from sweeps.models.factory import make_model, weights_of

    with contextlib.closing(EnvRunner()) as runner:
        spaces = runner.start_trial(problem, config)
        with problem.user_files.entered():
            model = make_model(spaces, config.model, problem.user_files.find)
            if model.state_size and config.scenario.kind != "gym":
                raise UserCodeError(
                    f"{config.model.module} is stateful, which only scenario=gym supports. Leave "
                    "out its get_initial_state."
                )
            rollout = runner.sample(weights_of(model), _CHECK_STEPS).rollout
            if len(rollout.observations) < 2:
                return
            observations, states = map(torch.tensor, (rollout.observations, rollout.states))
            if model.train().state_size:
                logits, values = model.unroll(observations[None], states[:1])
            else:
                logits, values = model.logits_and_values(observations)
            if not logits.requires_grad or not np.isfinite(rollout.logits).all():
                raise UserCodeError(
                    f"The outputs of {config.model.module} must be finite, and computed with torch "
                    "from its parameters."
                )
            (logits.sum() + values.sum()).backward()


def try_initial_weights(problem: Problem, config: Config, init: str, weights: Weights) -> None:
    """Check that the weights of `model.init` have the names and shapes of a new model's.

    Raises:
        BadInput: If the weights do not fit.
    """
    from sweeps.models.factory import make_model, weights_of

    with contextlib.closing(EnvRunner()) as runner:
        spaces = runner.start_trial(problem, config)
    with problem.user_files.entered():
        model = make_model(spaces, config.model, problem.user_files.find, is_normalized(weights))
        expected = weights_of(model)
    shapes = [
        {name: array.shape for name, array in each.items() if not name.startswith(RETURNS)}
        for each in (expected, weights)
    ]
    if shapes[0] != shapes[1]:
        raise BadInput(
            f"model.init={init} does not fit: it was trained on other observations or actions, "
            "or with other model.args. Use those of its training, or leave model.init out."
        )
