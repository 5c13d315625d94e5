"""This module holds RLlib's trained policy, and the problem of an RLlib config's own environment.

Both import RLlib only when they play an episode, so the driver can hold and send them.
"""

import dataclasses
import warnings
from dataclasses import dataclass, field

from sweeps.config.schema import Config, RLlibConfig
from sweeps.problems import EXISTING, Controller, Inspection, Problem, Scores
from sweeps.problems.gym import GymProblem
from sweeps.problems.user_code.isolation import run_in_subprocess
from traffic_env.arrays import Array, ArrayEnv
from traffic_env.simulator import ProgressCallback


@dataclass(frozen=True)
class RLlibPolicy:
    """An RLlibPolicy is a controller with the trained state `acting` of an RLlib algorithm.

    `config` is the trial's, and `problem` the scenario that the policy is to play.
    """

    problem: Problem
    config: Config
    acting: Array

    def play(self, env: ArrayEnv, seed: int) -> None:
        """Play one episode of one of our environments, on this traffic seed."""
        with warnings.catch_warnings(action="ignore"):  # RLlib warns as it is imported.
            from sweeps.rllib.scoring import play_scenario

        play_scenario(self.problem, self.config, self.acting, env, seed)


@dataclass(frozen=True)
class OwnEnvProblem(GymProblem):
    """An OwnEnvProblem scores controllers in the environment that the config `rllib` names.

    Its keys, objective and baselines are those of any environment of the user's.
    """

    rllib: RLlibConfig = field(default_factory=RLlibConfig)

    @property
    def name(self) -> str:
        """Return the name of the RLlib config, without its module."""
        return self.rllib.name

    def network_digest(self) -> str:
        """Return `rllib.config`, which identifies the environment."""
        return str(self.rllib.config)

    def inspect(self, on_progress: ProgressCallback | None = None) -> Inspection:
        """Try the config in a subprocess, and return a summary with any warnings.

        `on_progress` is never called.
        """
        return run_in_subprocess(self._dry_run)

    def score(self, controller: str | Controller, seed: int) -> Scores:
        """Run one episode of an `RLlibPolicy` or a baseline, and return its measures.

        Both baselines take random actions. For `existing`, the environment is built with the
        `env_config` changes in `scenario.existing`.
        """
        with warnings.catch_warnings(action="ignore"):
            from sweeps.rllib.scoring import score_own_env

        if isinstance(controller, RLlibPolicy):
            return score_own_env(self, controller.config, controller.acting, seed)
        changes = self.config.existing if controller == EXISTING else {}
        scenario = dataclasses.replace(self.config, env_config=self.config.env_config | changes)
        return score_own_env(self, Config(scenario=scenario, rllib=self.rllib), None, seed)

    def _dry_run(self) -> Inspection:
        from sweeps.rllib.scoring import inspect_own_env

        return inspect_own_env(self, Config(scenario=self.config, rllib=self.rllib))
