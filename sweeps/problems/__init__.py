"""This package holds the problems that a sweep can train on, behind the `Problem` protocol.

A problem is signal control, the highway, or the user's own environment.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sweeps.config.schema import Config, GymConfig, HighwayConfig, ScenarioConfig, SignalsConfig
from sweeps.config.secrets import Secrets
from sweeps.problems.base import PROGRAMS, BaselineSpace, Controller, Inspection, Problem
from sweeps.problems.custom_baselines import CustomBaseline
from sweeps.problems.gym import GymProblem
from sweeps.problems.highway import HighwayProblem
from sweeps.problems.measures import Scores, are_all_equal, mean_of
from sweeps.problems.multi_scenario import load_signals
from sweeps.problems.objective import EXISTING, Limit, Objective
from sweeps.problems.signals import SignalsProblem
from sweeps.problems.user_code.discovery import PICKLE_SUFFIX
from sweeps.problems.user_code.working_dir import UserFiles

__all__ = [
    "EXISTING",
    "PROGRAMS",
    "BaselineSpace",
    "Controller",
    "Inspection",
    "Limit",
    "Objective",
    "Problem",
    "Scores",
    "are_all_equal",
    "collect_user_files",
    "load_problem",
    "mean_of",
    "with_custom_baselines",
]

_LOADERS: dict[type, Callable[[Any, UserFiles], Problem]] = {
    SignalsConfig: load_signals,
    HighwayConfig: HighwayProblem.load,
    GymConfig: GymProblem.load,
}


def load_problem(
    scenario: ScenarioConfig,
    trials: Sequence[Config] = (),
    folder: Path | None = None,
    secrets: Secrets | None = None,
) -> Problem:
    """Load the problem that a scenario config describes, without running any of the user's code.

    The problem carries the user's files from `folder` that the scenario or any of the configs in
    `trials` needs. By default, `folder` is the current folder.

    `secrets` holds the real values, such as API keys, of the `<secret:KEY>` placeholders in the
    config. The problem carries them too, for the user's code.
    """
    return _LOADERS[type(scenario)](scenario, collect_user_files(scenario, trials, folder, secrets))


def with_custom_baselines(problem: Problem, targets: Mapping[str, str | None]) -> Problem:
    """Return the problem with the user's controllers, given as `module:name`, as further baselines.

    Their files travel with the problem, but leave its digest as it is. So adding or editing a
    baseline keeps a sweep's trials.
    """
    if not (isinstance(problem, SignalsProblem) and any(targets.values())):
        return problem
    files = problem.user_files
    custom = {
        name: CustomBaseline.collect(target, files.origin, list(files.listed))
        for name, target in targets.items()
        if target
    }
    for baseline in custom.values():
        files = files.with_uncounted(baseline.files)
    return dataclasses.replace(problem, user_files=files, custom=custom)


def collect_user_files(
    scenario: ScenarioConfig, trials: Sequence[Config], folder: Path | None, secrets: Secrets | None
) -> UserFiles:
    """Read the user's files that a scenario and its trials need. See `load_problem`."""
    targets = [scenario.code, *(trial.model.module for trial in trials)]
    targets += [trial.rllib.config for trial in trials]
    targets += [*scenario.plugins, *(each for trial in trials for each in trial.scenario.plugins)]
    values = [scenario.arguments, *(trial.scenario.arguments for trial in trials)]
    values += [[trial.model.args, trial.rllib.set] for trial in trials]
    named = [
        target for target in targets if target and (":" in target or target.endswith(PICKLE_SUFFIX))
    ]
    files = UserFiles.collect((folder or Path()).absolute(), named, scenario.files or (), values)
    return dataclasses.replace(files, secrets=secrets or {})
