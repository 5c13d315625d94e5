"""This module builds the RLlib config of one trial: the user's config with the trial's changes."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from sweeps.config.rllib_script import BATCH_NAMES, changed_attributes
from sweeps.config.schema import Config
from sweeps.config.secrets import reveal
from sweeps.problems import Problem
from sweeps.problems.user_code.working_dir import UserFiles
from sweeps.rllib import internals, script
from sweeps.rllib.placement import for_one_process, with_learners
from sweeps.rllib.scenario_env import ScenarioSource, on_scenario, with_source
from sweeps.training.seeds import TRAINING

_SEED_ROOM = 2**22
"""RLlib adds the indices of runners and environments to a seed, which must stay below 2**31."""


def build_config(problem: Problem, config: Config) -> AlgorithmConfig:
    """Return the user's RLlib config with the changes of a trial's `config`, for one learner.

    An RLlib config without an environment gets the scenario `problem`.
    """
    assert config.rllib.config is not None
    files = problem.user_files
    # This comes first, since building a user's environment has their modules imported afresh.
    source = None if config.has_rllib_env else ScenarioSource.of(problem, config.scenario)
    built = with_learners(script.load(files, config.rllib.config), 1)
    with files.working_dir.entered(is_user_code=False):
        change(built, reveal(changed_attributes(config)))
        return on_scenario(built, source) if source else built


def storable_config(built: AlgorithmConfig, config: Config, files: UserFiles) -> AlgorithmConfig:
    """Return the RLlib config to put into the checkpoints of a trial whose own one is `built`.

    It builds on any machine, in one process and without a GPU. It has placeholders for the secrets
    of the trial's `config`, and names the user's `files` where the user has them.
    """
    stored = for_one_process(with_source(built, problem=None))
    changes = changed_attributes(config)
    change(stored, {key: value for key, value in changes.items() if "<secret:" in str(value)})

    def at_origin(value: Any) -> Any:
        is_path = isinstance(value, str | Path) and files.working_dir.folder in str(value)
        origin = str(value).replace(files.working_dir.folder, str(files.origin))
        return type(value)(origin) if is_path else value

    stored.env_config = {key: at_origin(value) for key, value in stored.env_config.items()}
    return internals.with_registrations(stored)


def change(config: AlgorithmConfig, values: Mapping[str, Any]) -> None:
    """Set dotted attributes of an RLlib config in place. A dict keeps its other entries."""
    for attribute, value in values.items():
        name, *path = attribute.split(".")
        changed = functools.partial(_with_entry, path=path, value=value)
        if name in BATCH_NAMES:
            internals.set_batch(config, value)
        elif name == "model_config":
            internals.change_model_config(config, changed)
        else:
            setattr(config, name, changed(getattr(config, name)))


def training_seed(seed: int, steps: int) -> int:
    """Return RLlib's seed for a trial with this `seed`, which has trained for `steps` already.

    RLlib seeds each runner with this number plus the runner's index. So the results for different
    seeds lie far apart, and apart from the seeds of all evaluations. A resumed trial gets a new
    one, or it would repeat its first episodes.
    """
    random = np.random.default_rng([seed, steps])
    return int(random.integers(TRAINING.start, TRAINING.stop - _SEED_ROOM))


def _with_entry(values: Any, path: Sequence[str], value: Any) -> Any:
    """Return a copy of nested dicts with `value` at `path`, or `value` itself for an empty path."""
    if not path:
        return value
    entries = dict(values or {})
    return entries | {path[0]: _with_entry(entries.get(path[0]), path[1:], value)}
