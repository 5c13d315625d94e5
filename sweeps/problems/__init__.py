"""The problems that a sweep can train, behind one protocol."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sweeps.config.schema import Config, ScenarioConfig
from sweeps.problems.gym import GymProblem
from sweeps.problems.highway import HighwayProblem
from sweeps.problems.own.files import OwnFiles
from sweeps.problems.protocol import Act, Objective, Problem, Scores, mean_of
from sweeps.problems.signals import SignalsProblem

__all__ = ["Act", "Objective", "Problem", "Scores", "load_problem", "mean_of"]

_LOADERS: dict[str, Callable[[ScenarioConfig, OwnFiles], Problem]] = {
    "signals": SignalsProblem.load,
    "highway": HighwayProblem.load,
    "gym": GymProblem.load,
}


def load_problem(
    scenario: ScenarioConfig, trials: Sequence[Config] = (), folder: Path | None = None
) -> Problem:
    """With the user's files from `folder` that the scenario or any of these `trials` needs.

    It runs none of the user's code.
    """
    targets = [scenario.env, *(trial.model.module for trial in trials)]
    values = [scenario.env_config, scenario.existing]
    values += [part for trial in trials for part in (trial.scenario.env_config, trial.model.args)]
    own = OwnFiles.collect(
        (folder or Path()).absolute(),
        [target for target in targets if target and ":" in target],
        scenario.files or (),
        values,
    )
    return _LOADERS[scenario.kind](scenario, own)
