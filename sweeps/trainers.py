"""This module chooses the trainer that a config asks for, and loads the problem that it trains."""

from collections.abc import Sequence
from pathlib import Path

from sweeps.config.rllib_script import RLlibScript
from sweeps.config.schema import Config, GymConfig, RLlibConfig
from sweeps.config.secrets import Secrets
from sweeps.ppo.trainer import PPOTrainer
from sweeps.problems import Problem, collect_user_files, load_problem, with_custom_baselines
from sweeps.rllib.problem import OwnEnvProblem
from sweeps.rllib.trainer import RLlibTrainer
from sweeps.training.trainer import Trainer


def trainer_for(config: Config, script: RLlibScript | None = None) -> Trainer:
    """Return stock RLlib's trainer if `rllib.config` is set, and otherwise our own PPO.

    `script` describes that RLlib config. A trainer that only loads controllers needs none.
    """
    return RLlibTrainer(script) if config.rllib.config else PPOTrainer()


def problem_for(
    config: Config,
    trials: Sequence[Config] = (),
    folder: Path | None = None,
    secrets: Secrets | None = None,
) -> Problem:
    """Load the problem of a config: the environment of its RLlib config, or else its scenario.

    The other arguments are those of `load_problem`. None of the user's code runs.
    """
    if not config.has_rllib_env:
        problem = load_problem(config.scenario, trials, folder, secrets)
        return with_custom_baselines(problem, config.baselines.custom)
    assert isinstance(config.scenario, GymConfig)
    files = collect_user_files(config.scenario, [config, *trials], folder, secrets)
    return OwnEnvProblem(config.scenario, files, rllib=RLlibConfig(config.rllib.config))
