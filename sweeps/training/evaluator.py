"""Greedy evaluation, in a process of its own because the runners' simulators are mid-episode."""

import time

from sweeps.config.schema import Config
from sweeps.problems import Problem, Scores
from sweeps.training.policy import Policy, Weights


class Evaluator:
    def score(
        self, problem: Problem, config: Config, weights: Weights, seed: int
    ) -> tuple[Scores, float]:
        """An episode's measures, and the CPU seconds that it took."""
        started = time.process_time()
        policy = Policy(weights, config.model)
        scores = problem.configured(config.scenario).score(policy, seed)
        return scores, time.process_time() - started
