"""This module works out at which steps a trial is evaluated.

A trial has `evaluation.count` *evaluation points*, which are evenly spaced over its `budget.steps`.
"""

import math

from sweeps.config.schema import Config


def evaluation_episodes(config: Config, batch: int) -> int:
    """Return how many evaluation episodes a whole trial takes, with `batch` steps an iteration.

    A trial is evaluated at most once for each update, so a short trial may have fewer evaluations
    than `evaluation.count`.
    """
    updates = math.ceil(config.budget.steps / batch)
    return min(updates, config.evaluation.count) * config.evaluation.episodes


def evaluation_step(eval_point: int, config: Config, batch: int) -> int:
    """Return the step at which a trial makes the evaluation with this number, counted from 1.

    That step is the end of the first iteration, of `batch` steps, that reaches that point.
    """
    budget = config.budget.steps
    return min(budget, math.ceil(eval_point * budget / config.evaluation.count / batch) * batch)


def eval_points_passed(steps: int, budget: int, count: int) -> int:
    """Return how many of a trial's scheduled evaluations are due once it has trained `steps`.

    The trial has `count` of them, evenly spaced over its `budget` steps of training.
    """
    return steps * count // budget


def passes_eval_point(since: int, steps: int, budget: int, count: int) -> bool:
    """Return whether an evaluation falls due after the step `since` and at or before `steps`.

    A trial has `count` evaluation points, evenly spaced over its `budget` steps of training.
    """
    return eval_points_passed(steps, budget, count) > eval_points_passed(since, budget, count)
