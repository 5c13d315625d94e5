"""Scores stored weights again, for trainings whose scores a later fix has made wrong."""

import dataclasses
import functools
import time
from collections.abc import Callable

from sweeps.driver.run_state import Books
from sweeps.driver.trial_progress import finite_scores
from sweeps.problems import Scores, mean_of
from sweeps.storage.checkpoints import Row, ScoredWeights
from sweeps.storage.records import FAILED, Evaluated, TrialRecord
from sweeps.store.starts import first_weights
from sweeps.store.weights import Weights
from sweeps.training.evaluator import score_episode
from sweeps.training.messages import Episode, Order, indispensable


class Rescoring:
    """Runs one training's kept weights on the search's seeds, and then amends its record.

    A training keeps its best weights, its last if it is complete, and its start if it has one.
    """

    def __init__(self, books: Books, record: TrialRecord) -> None:
        self._books, self._record = books, record
        self._config = books.contest.definition.trial_config(record.params, record.seed)
        kept = ((each, books.weights(record, each)) for each in (record.best, record.last))
        self._weights: dict[int, Weights] = {e.steps: found for e, found in kept if e and found}
        """By the step that they are of."""
        if start := first_weights(self._config, books.folder.path):
            self._weights[0] = start
        self._episodes: dict[tuple[int, int], Scores] = {}

    def order_episodes(self, order: Callable[[Order], None]) -> None:
        for steps, weights in self._weights.items():
            for seed in self._books.contest.search_seeds:
                episode = Episode(self._record.label, seed, self._config, weights)
                order(
                    indispensable(
                        score_episode, episode, functools.partial(self._file, steps, seed)
                    )
                )
        self._amend_if_scored()

    def _file(self, steps: int, seed: int, scores: Scores) -> None:
        self._episodes[steps, seed] = scores
        self._amend_if_scored()

    def _amend_if_scored(self) -> None:
        record = dataclasses.replace(self._record, needs_rescoring=False)
        if len(self._episodes) == len(self._weights) * len(self._books.contest.search_seeds):
            self._books.amend(self._with_scores(record) if self._weights else record)

    def _with_scores(self, record: TrialRecord) -> TrialRecord:
        """Write the weights' files again with their new scores, and return the record of them."""
        books, files = self._books, self._books.folder.trial(record.stage, record.number)
        objective, scores, scored = books.account().search_objective, {}, {}
        for steps, weights in sorted(self._weights.items()):
            means = mean_of([self._episodes[steps, seed] for seed in books.contest.search_seeds])
            scores[steps] = finite_scores(means)
            value, breach = means[objective.metric], objective.breach(means)
            scored[steps] = ScoredWeights(
                weights, Evaluated(weights.digest(), steps, value, breach)
            )
            metrics = {f"eval/{key}": value for key, value in scores[steps].items()}
            files.extend_history([Row(steps, time.time(), metrics)])
        latest = scored[max(scored)].evaluated
        # Without last weights, the best ones stand for a training, and must stay what they are.
        choice = scored.values() if record.last else [scored[max(scored)]]
        best = min(choice, key=lambda each: each.evaluated.standing(objective))
        files.save_best(best)
        has_last = record.last is not None and record.last.steps in scored
        if has_last:
            files.save_last(scored[latest.steps])
        return dataclasses.replace(
            record,
            objective=None if record.state == FAILED else latest.objective,
            start=scored[0].evaluated.objective if 0 in scored else None,
            measures=scores[latest.steps],
            excess={each.measure: each.excess(scores[latest.steps]) for each in objective.limits},
            disqualified=latest.disqualified,
            best=best.evaluated,
            last=latest if has_last else record.last,
        )
