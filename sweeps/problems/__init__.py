"""The problems that a sweep can train, behind one protocol."""

from sweeps.config.schema import ScenarioConfig
from sweeps.problems.protocol import Act, Objective, Problem, Scores
from sweeps.problems.signals import SignalsProblem

__all__ = ["Act", "Objective", "Problem", "Scores", "load_problem"]


def load_problem(config: ScenarioConfig) -> Problem:
    return SignalsProblem.load(config)
