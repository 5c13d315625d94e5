"""This module implements the `Trainer` protocol for stock RLlib, and reads an RLlib config.

The driver imports it, so RLlib and torch are imported only inside functions.
"""

import dataclasses
import importlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sweeps.config.rllib_script import ALGORITHMS, RLlibScript, attribute_of
from sweeps.config.schema import ClusterConfig, Config, is_target
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.problems import Inspection, Problem
from sweeps.problems.user_code.discovery import PICKLE_SUFFIX
from sweeps.problems.user_code.isolation import run_in_subprocess
from sweeps.problems.user_code.working_dir import UserFiles
from sweeps.rllib.problem import OwnEnvProblem, RLlibPolicy
from sweeps.storage.checkpoints import Weights
from sweeps.storage.policy import RLLIB_ACTING
from sweeps.storage.result import Result
from sweeps.training.trainer import Bundle, Costs, Trainer, TrainingSession
from traffic_env.errors import did_you_mean
from traffic_env.simulator import ProgressCallback

_COSTS = Costs(process_s=8.0, runner_gb=0.6, learning_gb=1.0)
"""Each of RLlib's runners imports torch, and so needs more time and memory than one of ours."""
_scripts: dict[tuple[str, str], RLlibScript] = {}
"""These are the configs that this process has read, by their name and their files' digest."""


@dataclass(frozen=True)
class RLlibTrainer(Trainer):
    """This trainer builds the algorithm of the user's RLlib config, and lets RLlib train it.

    `script` describes that config. It is not needed for loading a controller.
    """

    script: RLlibScript | None = None

    def resources(self, config: Config) -> ClusterConfig:
        """Return `config.cluster`, without runners if the algorithm could not use any."""
        assert self.script is not None
        cluster = config.cluster
        if cluster.learners > 1 and not self.script.is_new_stack:
            raise BadInput(
                f"cluster.learners is {cluster.learners}, but RLlib's old API stack, which "
                f"{config.rllib.config} uses, has one learner. Leave cluster.learners out."
            )
        if cluster.runners is None and self.script.samples_in_one_process:
            return dataclasses.replace(cluster, runners=0)
        return cluster

    def create_session(self, bundles: Sequence[Bundle]) -> TrainingSession:
        """Return a session that builds an RLlib algorithm for each trial on these bundles."""
        from sweeps.rllib.session import RLlibSession

        return RLlibSession(bundles)

    def load_controller(self, problem: Problem, config: Config, weights: Weights) -> RLlibPolicy:
        """Return the policy that these weights hold. RLlib's pickled checkpoint is not opened."""
        return RLlibPolicy(problem, config, weights[RLLIB_ACTING])

    def warm_up(self, config: Config) -> None:
        """Import RLlib and torch, which every episode of a policy needs."""
        importlib.import_module("sweeps.rllib.scoring")

    def inspect(
        self, problem: Problem, config: Config, on_progress: ProgressCallback
    ) -> Inspection:
        """Run a test episode of the scenario, and act in it with the config's untrained policy."""
        problem = problem.configured(config.scenario)
        if isinstance(problem, OwnEnvProblem):
            return dataclasses.replace(problem, rllib=config.rllib).inspect()
        found = problem.inspect(on_progress)
        warnings = run_in_subprocess(_try_on_scenario, problem, config)
        return dataclasses.replace(found, warnings=(*found.warnings, *warnings))

    def notes(self, definition: SweepConfig) -> Iterator[str]:
        """Yield a sentence on what the plan replaces, and one for each schedule that a key does."""
        assert self.script is not None
        script, config = self.script, definition.trial_config(definition.defaults)
        values, target = script.values, config.rllib.config
        gpus = values["num_gpus"]
        if script.is_new_stack:
            gpus = values["num_gpus_per_learner"] * max(1, values["num_learners"])
        if target not in ALGORITHMS:
            yield (
                f"{target} asks for {values['num_env_runners']} runner(s) and {gpus:g} GPU(s). The "
                "plan decides those instead, and an iteration still samples "
                f"{definition.steps_per_iteration(config):,} steps. To choose them yourself, set "
                "cluster.runners and cluster.gpus_per_trial."
            )
        for key in definition.searched:
            if key.startswith("ppo.") and key not in script.defaults:
                yield (
                    f"{key} replaces the schedule or other special value of {attribute_of(key)} in "
                    f'{target}. So "the defaults" here have {key}={definition.defaults.get(key)}.'
                    f" To keep the script's value, leave {key} out of the search."
                )

    def measure_costs(
        self, problem: Problem, config: Config, inspection: Inspection, with_update: bool
    ) -> Costs:
        """Return the usual memory and starting time of RLlib's processes. Nothing is timed."""
        assert self.script is not None
        return dataclasses.replace(_COSTS, uses_runners=not self.script.samples_in_one_process)

    def speed_advice(
        self, bottleneck: str, shares: dict[str, float], result: Result, config: Config
    ) -> Iterable[str]:
        """Return a sentence on what would shorten RLlib's inference or learning."""
        if bottleneck == "inference":
            return ["A GPU would not help: runners act on CPUs. A smaller model would."]
        if bottleneck == "learning":
            return ["Fewer updates would shorten it, as with fewer epochs or larger minibatches."]
        return []


def read_script(target: str, listed: Sequence[str]) -> RLlibScript:
    """Run the user's code in a subprocess, and return a description of the config `target`.

    `listed` holds the paths in `scenario.files`.
    """
    is_code = is_target(target)
    if not (is_code or target in ALGORITHMS or target.endswith(PICKLE_SUFFIX)):
        raise BadInput(
            f"rllib.config is {target}.{did_you_mean(target.upper(), ALGORITHMS)} For the config "
            "or function `config` in train.py, write rllib.config=train:config. For an "
            f"algorithm's default config, write one of {', '.join(ALGORITHMS)}."
        )
    files = UserFiles.collect(Path.cwd(), [] if target in ALGORITHMS else [target], listed)
    if (key := (target, files.digest(""))) not in _scripts:
        _scripts[key] = run_in_subprocess(_describe, files, target)
    return _scripts[key]


def _describe(files: UserFiles, target: str) -> RLlibScript:
    from sweeps.rllib.script import describe

    return describe(files, target)


def _try_on_scenario(problem: Problem, config: Config) -> tuple[str, ...]:
    from sweeps.rllib.scoring import try_on_scenario

    return try_on_scenario(problem, config)
