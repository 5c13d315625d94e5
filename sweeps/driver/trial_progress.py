"""Writing what a trial reports, and what its evaluations find, into its record and its files.

A trial's weights that wait for their scores, while it trains on.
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
from sweeps.storage.records import FINALS, Row, TrialRecord, WeightsEvaluation
from sweeps.storage.run_folder import RunFolder
from sweeps.training.evaluator import Episode, EpisodeRequest, EpisodeResult, score_episode
from sweeps.training.messages import Fault, TrialReport

logger = logging.getLogger(__name__)


@dataclass
class Evaluation:
    steps: int
    weights: Weights
    outcomes: dict[int, EpisodeResult] = field(default_factory=dict)
    """By traffic seed."""


class PendingEvaluations:
    """Episodes end in any order. `arrived` gets whole evaluations, in the order of their steps."""

    def __init__(
        self,
        config: Config,
        seeds: Sequence[int],
        evaluated_steps: int,
        request: Callable[[EpisodeRequest], None],
        arrived: Callable[[Evaluation], None],
        failed: Callable[[Fault], None],
    ) -> None:
        self.config, self._seeds, self.eval_point_steps = config, seeds, evaluated_steps
        self._request, self._arrived, self._failed = request, arrived, failed
        self._waiting: list[Evaluation] = []

    @property
    def waiting_steps(self) -> list[int]:
        return [evaluation.steps for evaluation in self._waiting]

    @property
    def has_the_last(self) -> bool:
        """The trial has trained for its whole budget."""
        return self.eval_point_steps >= self.config.budget.steps

    def add_if_due(self, checkpoint: Checkpoint) -> None:
        budget, count = self.config.budget.steps, self.config.evaluation.count
        if not passes_eval_point(self.eval_point_steps, checkpoint.steps, budget, count):
            return
        self.eval_point_steps = checkpoint.steps
        self.add(checkpoint.steps, checkpoint.weights)

    def add(self, steps: int, weights: Weights) -> None:
        self._waiting.append(evaluation := Evaluation(steps, weights))
        for seed in self._seeds:
            episode = Episode("policy", seed, self.config, evaluation.weights)
            done = functools.partial(self._file, evaluation, seed)
            self._request(
                EpisodeRequest(score_episode, episode, done, self._failed, True, self._is_waiting)
            )

    def drop(self) -> None:
        """The trial has ended, so its episodes need not be run."""
        self._waiting.clear()

    def _is_waiting(self) -> bool:
        return bool(self._waiting)

    def _file(self, evaluation: Evaluation, seed: int, outcome: EpisodeResult) -> None:
        evaluation.outcomes[seed] = outcome
        while self._waiting and len(self._waiting[0].outcomes) == len(self._seeds):
            self._arrived(self._waiting.pop(0))


def scores_of(evaluation: Evaluation) -> Scores:
    return mean_of([outcome.value for _, outcome in sorted(evaluation.outcomes.items())])


class TrialProgress:
    """It decides nothing, and leaves saving the record to its caller."""

    def __init__(
        self,
        store: TrialStore,
        folder: RunFolder,
        objective: Objective,
    ) -> None:
        self._store, self._folder, self._objective = store, folder, objective

    def files(self, number: int) -> TrialFiles:
        return self._folder.trial(self._store.stage, number)

    def note_report(self, number: int, report: TrialReport) -> None:
        record = self._store[number]
        self._store.update(
            number,
            steps=report.checkpoint.steps if report.checkpoint else record.steps,
            seconds=_added(record.seconds, report.seconds),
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

    def note_start(self, number: int, evaluation: Evaluation) -> TrialRecord:
        """The starting weights are no score of the trial's settings, but may stay its best."""
        evaluated = self._file(number, evaluation)
        return self._store.update(number, start=evaluated.objective)

    def note_evaluation(self, number: int, evaluation: Evaluation, config: Config) -> TrialRecord:
        record, objective, scores = self._store[number], self._objective, scores_of(evaluation)
        latest, weights = self._file(number, evaluation), evaluation.weights
        marks = eval_points_passed(latest.steps, config.budget.steps, config.evaluation.count)
        finals = self._store.records if self._store.stage == FINALS else ()
        keeps_last = latest.steps >= config.budget.steps and not old_formats.finals_score_the_best(
            finals
        )
        curve = record.curve + [scores[objective.metric]] * (marks - len(record.curve))
        if keeps_last:
            self.files(number).save_last(ScoredWeights(weights, latest))
        return self._store.update(
            number,
            curve=[] if record.rescored else curve,  # Its earlier marks have no score.
            measures=finite_scores(scores),
            excess={limit.measure: limit.excess(scores) for limit in objective.limits},
            last=latest if keeps_last else None,
            objective=latest.objective,
            disqualified=latest.disqualified,
            evaluated_steps=latest.steps,
        )

    def _file(self, number: int, evaluation: Evaluation) -> WeightsEvaluation:
        """Its row of the history, its time, and its weights if they are the best so far."""
        record, objective, scores = self._store[number], self._objective, scores_of(evaluation)
        metrics = {f"eval/{key}": value for key, value in finite_scores(scores).items()}
        self.files(number).extend_history([Row(evaluation.steps, time.time(), metrics)])
        weights, outcomes = evaluation.weights, evaluation.outcomes.values()
        evaluated = WeightsEvaluation(
            weights.digest(), evaluation.steps, scores[objective.metric], objective.breach(scores)
        )
        # The other activities are means over the trial's CPUs, and so this must be.
        spent = {
            "evaluation": sum(outcome.wall_s for outcome in outcomes) / record.cpus,
            "cpu": sum(outcome.cpu_s for outcome in outcomes),
        }
        best = self._keep_best(record, ScoredWeights(weights, evaluated))
        self._store.update(number, best=best, seconds=_added(record.seconds, spent))
        return evaluated

    def _keep_best(self, record: TrialRecord, latest: ScoredWeights) -> WeightsEvaluation:
        files, objective = self.files(record.number), self._objective
        saved = files.load_best()
        if saved and saved.evaluated.standing(objective) <= latest.evaluated.standing(objective):
            return saved.evaluated
        if saved is None and record.best:
            logger.info(
                f"{files.best_path} was missing or damaged. The best weights of {record.label} "
                f"are now chosen from step {latest.evaluated.steps:,} on."
            )
        files.save_best(latest)
        return latest.evaluated


def finite_scores(scores: Scores) -> Scores:
    """Return the measures that JSON can hold, without any that are NaN or infinite."""
    return {key: value for key, value in scores.items() if math.isfinite(value)}


def _added(seconds: dict[str, float], spent: Mapping[str, float]) -> dict[str, float]:
    return seconds | {key: round(seconds.get(key, 0.0) + more, 3) for key, more in spent.items()}
