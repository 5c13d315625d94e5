"""This module works out at which steps a trial is evaluated."""

import math

from sweeps.config.schema import Config


def evaluation_episodes(config: Config) -> int:
    """Of a whole trial, which is evaluated at most once an update."""
    updates = math.ceil(config.budget.steps / config.ppo.train_batch_size)
    return min(updates, config.evaluation.count) * config.evaluation.episodes


def evaluation_step(mark: int, config: Config) -> int:
    """Return the step at which a training's evaluation with this number is made.

    It is the end of the first batch that reaches that share of the budget.
    """
    budget, batch = config.budget.steps, config.ppo.train_batch_size
    return min(budget, math.ceil(mark * budget / config.evaluation.count / batch) * batch)


def eval_points_passed(steps: int, budget: int, count: int) -> int:
    """How many of `count` evenly spaced marks lie at or before `steps`."""
    return steps * count // budget


def passes_eval_point(since: int, steps: int, budget: int, count: int) -> bool:
    return eval_points_passed(steps, budget, count) > eval_points_passed(since, budget, count)
