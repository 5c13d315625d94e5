"""A trial's weights that wait for their scores, while it trains on."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sweeps.config.schema import Config
from sweeps.storage.checkpoints import Checkpoint
from sweeps.store.weights import Weights
from sweeps.training.evaluator import score_episode
from sweeps.training.messages import Episode, Fault, Order, Outcome, passes_mark


@dataclass
class Evaluation:
    steps: int
    weights: Weights
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    """By traffic seed."""


class Evaluations:
    """Episodes end in any order. `arrived` gets whole evaluations, in the order of their steps."""

    def __init__(
        self,
        config: Config,
        seeds: Sequence[int],
        evaluated_steps: int,
        order: Callable[[Order], None],
        arrived: Callable[[Evaluation], None],
        failed: Callable[[Fault], None],
    ) -> None:
        self.config, self._seeds, self.marked_steps = config, seeds, evaluated_steps
        self._order, self._arrived, self._failed = order, arrived, failed
        self._waiting: list[Evaluation] = []

    @property
    def waiting_steps(self) -> list[int]:
        return [evaluation.steps for evaluation in self._waiting]

    @property
    def has_the_last(self) -> bool:
        """The trial has trained for its whole budget."""
        return self.marked_steps >= self.config.budget.steps

    def add_if_due(self, checkpoint: Checkpoint) -> None:
        budget, count = self.config.budget.steps, self.config.evaluation.count
        if not passes_mark(self.marked_steps, checkpoint.steps, budget, count):
            return
        self.marked_steps = checkpoint.steps
        self.add(checkpoint.steps, checkpoint.weights)

    def add(self, steps: int, weights: Weights) -> None:
        self._waiting.append(evaluation := Evaluation(steps, weights))
        for seed in self._seeds:
            episode = Episode("policy", seed, self.config, evaluation.weights)
            done = functools.partial(self._file, evaluation, seed)
            self._order(Order(score_episode, episode, done, self._failed, True, self._is_waiting))

    def drop(self) -> None:
        """The trial has ended, so its episodes need not be run."""
        self._waiting.clear()

    def _is_waiting(self) -> bool:
        return bool(self._waiting)

    def _file(self, evaluation: Evaluation, seed: int, outcome: Outcome) -> None:
        evaluation.outcomes[seed] = outcome
        while self._waiting and len(self._waiting[0].outcomes) == len(self._seeds):
            self._arrived(self._waiting.pop(0))
