"""This module collects a trial's evaluations, and records them and its reports.

`PendingEvaluations` holds the weights that await their scores while the trial trains on.
`TrialProgress` writes reports and finished evaluations into the trial's record and files.
"""

import functools
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sweeps.config.schedule import eval_points_passed, passes_eval_point
from sweeps.config.schema import Config
from sweeps.problems import Objective, Scores, mean_of
from sweeps.search.trial_store import TrialStore
from sweeps.storage import old_formats
from sweeps.storage.checkpoints import Checkpoint, ScoredWeights, TrialFiles, Weights
from sweeps.storage.records import FINALS, MetricsRow, TrialRecord, WeightsEvaluation
from sweeps.storage.run_folder import RunFolder
from sweeps.training.evaluator import Episode, EpisodeRequest, EpisodeResult, score_episode
from sweeps.training.messages import Fault, TrialReport

logger = logging.getLogger(__name__)


@dataclass
class Evaluation:
    """An Evaluation holds a trial's weights at one step count, and their episodes' results."""

    steps: int
    weights: Weights
    results: dict[int, EpisodeResult] = field(default_factory=dict)
    """The result of each episode that has ended, by its traffic seed."""


class PendingEvaluations:
    """PendingEvaluations requests the episodes of one trial's evaluations, and collects them.

    Episodes end in any order, but `on_complete` gets whole evaluations in the order of their steps.
    `on_failure` gets the fault of each episode that fails.
    """

    def __init__(
        self,
        config: Config,
        seeds: Sequence[int],
        evaluated_steps: int,
        request: Callable[[EpisodeRequest], None],
        on_complete: Callable[[Evaluation], None],
        on_failure: Callable[[Fault], None],
    ) -> None:
        self.config, self._seeds, self.eval_point_steps = config, seeds, evaluated_steps
        self._request, self._on_complete, self._on_failure = request, on_complete, on_failure
        self._waiting: list[Evaluation] = []

    @property
    def waiting_steps(self) -> list[int]:
        """Return the step counts of the requested evaluations that `on_complete` has yet to get."""
        return [evaluation.steps for evaluation in self._waiting]

    @property
    def has_final_weights(self) -> bool:
        """Return whether the trial has used its whole step budget, and so needs only its scores.

        The evaluation of its last weights has then been requested.
        """
        return self.eval_point_steps >= self.config.budget.steps

    def add_if_due(self, checkpoint: Checkpoint) -> None:
        """Request an evaluation of a checkpoint's weights, if the trial is due for its next one.

        A trial is due at `evaluation.count` step counts, evenly spaced over `budget.steps`.
        """
        budget, count = self.config.budget.steps, self.config.evaluation.count
        if not passes_eval_point(self.eval_point_steps, checkpoint.steps, budget, count):
            return
        self.eval_point_steps = checkpoint.steps
        self.add(checkpoint.steps, checkpoint.weights)

    def add(self, steps: int, weights: Weights) -> None:
        """Request an evaluation of these weights, with one episode for each traffic seed."""
        self._waiting.append(evaluation := Evaluation(steps, weights))
        for seed in self._seeds:
            episode = Episode("policy", seed, self.config, evaluation.weights)
            done = functools.partial(self._on_episode, evaluation, seed)
            self._request(
                EpisodeRequest(
                    score_episode, episode, done, self._on_failure, True, self._is_waiting
                )
            )

    def cancel(self) -> None:
        """Cancel all waiting evaluations. The trial has ended, so its episodes need not run."""
        self._waiting.clear()

    def _is_waiting(self) -> bool:
        return bool(self._waiting)

    def _on_episode(self, evaluation: Evaluation, seed: int, result: EpisodeResult) -> None:
        """Store an episode's result, and give completed evaluations to `on_complete`, in order."""
        evaluation.results[seed] = result
        while self._waiting and len(self._waiting[0].results) == len(self._seeds):
            self._on_complete(self._waiting.pop(0))


class TrialProgress:
    """TrialProgress writes the trials' reports and evaluations into their records and files.

    It never prunes or ends a trial. It changes records in memory, and its caller saves them.
    """

    def __init__(self, store: TrialStore, folder: RunFolder, objective: Objective) -> None:
        self._store, self._folder, self._objective = store, folder, objective

    def files(self, number: int) -> TrialFiles:
        """Return the files of the trial with this number: its checkpoints, weights and history."""
        return self._folder.trial(self._store.stage, number)

    def record_report(self, number: int, report: TrialReport) -> None:
        """Add what a training trial has reported to its record in memory and to its history file.

        The record gets the steps, the times, the health findings and where the learners run. The
        history gets the rows of metrics.
        """
        record = self._store[number]
        self._store.update(
            number,
            steps=report.checkpoint.steps if report.checkpoint else record.steps,
            seconds=_add_seconds(record.seconds, report.seconds),
            minibatches=record.minibatches + report.minibatches,
            health=report.health | record.health,
        )
        if report.learners:
            self._store.update(
                number,
                running=True,
                started=record.started or time.time(),
                learners=report.learners,
                node=report.learners[0]["node"],
                gpus=[learner["gpu"] for learner in report.learners if learner["gpu"]],
            )
        if report.rows:
            self.files(number).extend_history(report.rows)

    def record_start(self, number: int, evaluation: Evaluation) -> TrialRecord:
        """Record the evaluation of a trial's initial weights, and return the new record.

        This is not a score of the trial's setting, but the initial weights may remain its best.
        """
        evaluated = self._record_weights(number, evaluation)
        return self._store.update(number, start=evaluated.objective)

    def record_evaluation(self, number: int, evaluation: Evaluation, config: Config) -> TrialRecord:
        """Record an evaluation as the latest score of trial `number`, and return its new record.

        `config` is the trial's, and gives its step budget and the points of its learning curve. The
        evaluation at the end of the budget also saves its weights as the trial's last.
        """
        record, objective, scores = self._store[number], self._objective, mean_scores(evaluation)
        latest, weights = self._record_weights(number, evaluation), evaluation.weights
        eval_points = eval_points_passed(latest.steps, config.budget.steps, config.evaluation.count)
        finals = self._store.records if self._store.stage == FINALS else ()
        is_at_end = latest.steps >= config.budget.steps
        keeps_last = is_at_end and not old_formats.finals_use_best_weights(finals)
        earlier = record.other_curves | {objective.metric: record.curve}
        curves = {
            metric: earlier.get(metric, []) + [scores[metric]] * (eval_points - len(record.curve))
            for metric in objective.metrics
        }
        curve = curves.pop(objective.metric)
        if keeps_last:
            self.files(number).save_last(ScoredWeights(weights, latest))
        return self._store.update(
            number,
            curve=[] if record.rescored else curve,  # Its earlier points have no score.
            other_curves={} if record.rescored else curves,
            measures=finite_scores(scores),
            excess={limit.measure: limit.excess(scores) for limit in objective.limits},
            last=latest if keeps_last else None,
            objective=latest.objective,
            disqualified=latest.disqualified,
            evaluated_steps=latest.steps,
        )

    def _record_weights(self, number: int, evaluation: Evaluation) -> WeightsEvaluation:
        """Add an evaluation's scores to the trial's history, and its duration to its record.

        The weights are saved if they are the trial's best so far. Return their digest and score.
        """
        record, objective, scores = self._store[number], self._objective, mean_scores(evaluation)
        metrics = {f"eval/{key}": value for key, value in finite_scores(scores).items()}
        self.files(number).extend_history([MetricsRow(evaluation.steps, time.time(), metrics)])
        weights, results = evaluation.weights, evaluation.results.values()
        value, violation = scores[objective.metric], objective.violation(scores)
        evaluated = WeightsEvaluation(weights.digest(), evaluation.steps, value, violation)
        # The times of the other activities are means over the trial's CPUs, so this is one too.
        spent = {
            "evaluation": sum(result.wall_s for result in results) / record.cpus,
            "cpu": sum(result.cpu_s for result in results),
        }
        best = self._keep_best(record, ScoredWeights(weights, evaluated))
        self._store.update(number, best=best, seconds=_add_seconds(record.seconds, spent))
        return evaluated

    def _keep_best(self, record: TrialRecord, latest: ScoredWeights) -> WeightsEvaluation:
        """Save `latest` as the best weights of the trial `record`, if it beats those saved so far.

        Return the digest, step count and score of whichever weights are now the best.
        """
        files, objective = self.files(record.number), self._objective
        saved = files.load_best()
        if saved and saved.evaluated.sort_key(objective) <= latest.evaluated.sort_key(objective):
            return saved.evaluated
        if saved is None and record.best:
            logger.info(
                f"{files.best_path} was missing or damaged. The best weights of {record.label} "
                f"are now chosen from step {latest.evaluated.steps:,} on."
            )
        files.save_best(latest)
        return latest.evaluated


def mean_scores(evaluation: Evaluation) -> Scores:
    """Return the mean of each measure over an evaluation's episodes."""
    return mean_of([result.value for _, result in sorted(evaluation.results.items())])


def finite_scores(scores: Scores) -> Scores:
    """Return the measures that JSON can hold, without any that are NaN or infinite."""
    return {key: value for key, value in scores.items() if math.isfinite(value)}


def _add_seconds(seconds: dict[str, float], spent: Mapping[str, float]) -> dict[str, float]:
    return seconds | {key: round(seconds.get(key, 0.0) + more, 3) for key, more in spent.items()}
