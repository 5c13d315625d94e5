"""This module decides which trial of a stage runs next, and what each report means for a trial.

A stage is the search or a round of the finals. The `TrialScheduler` takes trials from the queue and
passes their reports back. The queue saves checkpoints, requests evaluations, and prunes, retries
and ends trials.
"""

import functools
import logging
import math
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from sweeps.config.schema import Config
from sweeps.config.secrets import without_secrets
from sweeps.driver.trial_progress import Evaluation, PendingEvaluations, TrialProgress, mean_scores
from sweeps.driver.warm_start import initial_weights
from sweeps.errors import BadInput, SweepFailed
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.problems import Objective
from sweeps.search.next_trials import PendingSetting
from sweeps.search.trial_store import TrialStore
from sweeps.storage.checkpoints import Checkpoint
from sweeps.storage.records import COMPLETE, FAILED, PRUNED, UNFINISHED, TrialRecord
from sweeps.storage.run_folder import RunFolder
from sweeps.training.evaluator import EpisodeRequest
from sweeps.training.messages import Fault, TrialReport, TrialSpec

logger = logging.getLogger(__name__)

CHECKPOINT_EVERY_S = 60.0
MAX_REPEATED_FAILURES = 3
"""The sweep ends when this many settings fail alike, or this many trials in a row keep dying."""


@dataclass
class _Training:
    """A _Training holds a running trial's newest unsaved checkpoint, and when it last saved one."""

    saved_at: float = field(default_factory=time.monotonic)
    unsaved: Checkpoint | None = None


class TrialQueue:
    """A TrialQueue hands out the trials of one stage, and tracks each of them until it ends.

    The unfinished trials among `records` run first, then new trials for the `pending` settings, and
    last the `reopened` trials, which failed in an earlier invocation.

    The episodes of a trial's evaluations are passed to `request`. Their scores arrive while the
    trial trains on, or after it has stopped. `on_update` is called with each record that changes.
    `objective` includes the bounds that its limits take from the baseline `existing`.

    A record that the scheduler passes in only identifies the trial, and may be out of date. The
    current record is in `store`.
    """

    def __init__(
        self,
        store: TrialStore,
        records: Sequence[TrialRecord],
        pending: Sequence[PendingSetting],
        protocol: EvaluationProtocol,
        folder: RunFolder,
        request: Callable[[EpisodeRequest], None],
        on_update: Callable[[TrialRecord], None],
        reopened: Collection[int],
        objective: Objective,
    ) -> None:
        self._store, self._pending, self._protocol = store, deque(pending), protocol
        self._pending_trials = sum(len(setting.replicates) for setting in pending)
        self._definition, self._folder = protocol.definition, folder
        self._request, self._on_update = request, on_update
        self._progress = TrialProgress(store, folder, objective)
        self._numbers = [record.number for record in records]
        unfinished = [record.number for record in records if record.state == UNFINISHED]
        self._waiting = [number for number in unfinished if number not in reopened]
        # Reopened trials run last, so that the others get their turn even if these fail again.
        self._reopened = [number for number in unfinished if number in reopened]
        self._failed_before, self._given_up = set(reopened), 0
        self._training: dict[int, _Training] = {}
        self._evaluations: dict[int, PendingEvaluations] = {}
        """The evaluations of each trial that this invocation has started and that has not ended."""
        self._losses: Counter[int] = Counter()
        """How often each trial has lost a process since it last reached an evaluation point."""

    @property
    def records(self) -> list[TrialRecord]:
        """Return the current records of this queue's trials."""
        return [self._store[number] for number in self._numbers]

    @property
    def waiting(self) -> int:
        """Return the number of trials that wait to start or resume training on the cluster."""
        return self._pending_trials + len(self._waiting) + len(self._reopened)

    @property
    def running(self) -> int:
        """Return the number of trials that are training, or have trained and await their scores."""
        return len(self._evaluations.keys() - self._waiting)

    @property
    def remaining(self) -> int:
        """Return the number of trials that have not ended, whether waiting or running."""
        return self.waiting + self.running

    def drop_pending_settings(self) -> None:
        """Give up the settings that have no trial yet. Trials that exist already still run."""
        self._pending.clear()
        self._pending_trials = 0

    def take(self) -> tuple[TrialRecord, TrialSpec] | None:
        """Take the next trial off the queue, and return its record and the spec to train it.

        A trial that has a checkpoint continues from it. Return None if no trial is left to train.
        """
        while self.waiting:
            if self._pending and not self._waiting:
                self._waiting = [added.number for added in self._store.add(self._pending.popleft())]
                self._pending_trials -= len(self._waiting)
                self._numbers += self._waiting
            record = self._store[number := (self._waiting or self._reopened).pop(0)]
            try:
                config = self._definition.trial_config(record.params, record.seed)
            except BadInput as error:
                self._finish(number, FAILED, f"Invalid combination: {error}")
                continue
            checkpoint, faults = self._progress.files(number).load_checkpoint()
            record = self._store.update(number, steps=checkpoint.steps if checkpoint else 0)
            for fault in faults:
                logger.info(f"{fault} {record.label} goes on from step {record.steps:,}.")
            evaluations = self._evaluations.get(number) or self._track_evaluations(record, config)
            if evaluations.has_final_weights:
                self._store.update(number, running=True)
                continue
            self._training[number] = _Training()
            initial = None if checkpoint else initial_weights(config, self._folder.path)
            return record, TrialSpec(config, checkpoint, evaluations.eval_point_steps, initial)
        return None

    def on_report(self, record: TrialRecord, report: TrialReport) -> bool:
        """Record a trial's report, and return whether the trial should keep training.

        This also saves the trial's checkpoint and requests its evaluation when they are due.
        """
        number = record.number
        if (training := self._training.get(number)) is None:  # An evaluation ended the trial.
            return False
        if report.fault:
            self._on_fault(record, report.fault)
            return False
        self._progress.record_report(number, report)
        evaluations = self._evaluations[number]
        if report.checkpoint:
            training.unsaved = report.checkpoint
            # Save before evaluating, so that a resumed trial repeats an evaluation exactly.
            if report.is_eval_point or time.monotonic() - training.saved_at > CHECKPOINT_EVERY_S:
                self._save_checkpoint(number)
            evaluations.add_if_due(report.checkpoint)
        if report.is_eval_point:
            del self._losses[number]
        if report.is_eval_point or report.learners:
            self._store.save(number)
        self._on_update(self._store[number])
        if evaluations.has_final_weights:
            del self._training[number]
        return number in self._training

    def on_lost(self, record: TrialRecord, cause: str) -> None:
        """Requeue a trial whose process or node died, up to `cluster.retries` times in a row.

        After that it fails until the sweep is resumed. `cause` tells the user what died.
        """
        if (number := record.number) not in self._training:
            return
        self._losses[number] += 1
        if (losses := self._losses[number]) > self._definition.config.cluster.retries:
            self._give_up_for_now(record, f"Lost {losses} times in a row. {cause}")
            return
        self._store.update(number, retries=self._store[number].retries + 1)
        logger.info(f"{record.label} will go on from its checkpoint. {cause}")
        self.requeue(record)

    def on_stalled(self, record: TrialRecord, cause: str) -> None:
        """Fail a trial that has stopped reporting, with `cause` as its error message.

        It is tried again when the sweep is resumed.
        """
        if record.number in self._training:
            self._fail_until_resumed(record.number, cause)

    def requeue(self, record: TrialRecord) -> None:
        """Save a trial's checkpoint and record, and put the trial at the front of the queue.

        It continues from that checkpoint when its turn comes, or when the sweep is resumed.
        """
        if record.number not in self._training:
            return
        self._save_checkpoint(record.number)
        del self._training[record.number]
        record = self._store.update(record.number, running=False)
        self._store.save(record.number)
        self._waiting.insert(0, record.number)
        self._on_update(record)

    def _track_evaluations(self, record: TrialRecord, config: Config) -> PendingEvaluations:
        """Create a trial's `PendingEvaluations`, and request the evaluations that are due already.

        These are the evaluation of its initial policy, and any that were unfinished when the sweep
        last stopped.
        """
        self._evaluations[record.number] = evaluations = PendingEvaluations(
            config,
            self._protocol.search_seeds,
            record.evaluated_steps,
            self._request,
            functools.partial(self._on_evaluation, record.number),
            functools.partial(self._on_failed_evaluation, record),
        )
        if record.start is None and (initial := initial_weights(config, self._folder.path)):
            evaluations.add(0, initial)
        files = self._progress.files(record.number)
        for checkpoint in files.checkpoints_after(record.evaluated_steps):
            evaluations.add_if_due(checkpoint)
        return evaluations

    def _on_evaluation(self, number: int, evaluation: Evaluation) -> None:
        """Record a finished evaluation, and end the trials that it completes or prunes."""
        scores, earlier_points = mean_scores(evaluation), len(self._store[number].curve)
        for metric in self._protocol.objective.metrics:
            if not math.isfinite(scores[metric]):
                self._finish(number, FAILED, f"The evaluation's {metric} is {scores[metric]}.")
                return
        if not evaluation.steps:
            self._on_update(self._progress.record_start(number, evaluation))
            self._store.save(number)
            return
        config = self._evaluations[number].config
        record = self._progress.record_evaluation(number, evaluation, config)
        pruned = self._store.report_and_prune(number, earlier_points)
        self._given_up = 0
        if evaluation.steps >= config.budget.steps:
            self._finish(number, COMPLETE)
        elif number not in pruned:
            self._store.save(number)
            self._on_update(record)
        for pruned_number in pruned:
            if pruned_number in self._evaluations:
                # Record the step count at which the trial got its score.
                self._store.update(pruned_number, steps=self._store[pruned_number].evaluated_steps)
                self._finish(pruned_number, PRUNED)

    def _on_failed_evaluation(self, record: TrialRecord, fault: Fault) -> None:
        """Fail a trial whose evaluation episode failed, or stop the sweep on a disk error.

        If the episode's process died, the evaluator pool has retried it already, so the trial is
        given up until the sweep is resumed.
        """
        if fault.lost:
            self._give_up_for_now(record, fault.error)
        else:
            self._on_fault(record, fault)

    def _on_fault(self, record: TrialRecord, fault: Fault) -> None:
        """Handle a `fault` in the training or evaluation of the trial `record`, by its kind.

        A disk error stops the sweep with `SweepFailed`. If a process died, the trial is retried.
        Any other error fails the trial.
        """
        if fault.is_disk_error:
            self.requeue(record)
            raise SweepFailed(f"{fault.error}. Fix that disk; the same command then resumes.")
        if fault.lost:
            self.on_lost(record, fault.error)
        else:
            self._finish(record.number, FAILED, fault.error)

    def _give_up_for_now(self, record: TrialRecord, cause: str) -> None:
        """Fail a trial whose processes keep dying, with the error `cause`, until the next resume.

        If several trials in a row have done so, a machine may be at fault, so this requeues the
        trial and raises `SweepFailed` instead.
        """
        # Reopened trials do not count: they run in a row, and their settings may be at fault.
        if record.number not in self._failed_before:
            self._given_up += 1
        if self._given_up >= MAX_REPEATED_FAILURES:
            self.requeue(record)
            raise SweepFailed(
                f"{self._given_up} trials in a row kept dying, so a machine may be at fault. "
                f"{cause} Run `sweeps doctor`; the same command then resumes."
            )
        self._fail_until_resumed(record.number, cause)

    def _fail_until_resumed(self, number: int, cause: str) -> None:
        """Fail trial `number` with the error `cause`, such that a resumed sweep tries it again.

        Its checkpoint is saved, and its record blames the machine rather than the setting.
        """
        if number in self._training:
            self._save_checkpoint(number)
        self._store.update(number, machine_fault=True)
        self._finish(number, FAILED, cause)

    def _finish(self, number: int, state: str, error: str | None = None) -> None:
        """End a trial in `state`, save its record, and delete checkpoints that it cannot need.

        `state` is complete, pruned or failed, and `error` says why it failed. A failure raises
        `SweepFailed` if no trial has a score or is likely to get one.
        """
        self._training.pop(number, None)
        if evaluations := self._evaluations.pop(number, None):
            evaluations.cancel()
        if number in self._waiting:
            self._waiting.remove(number)
        now, record = time.time(), self._store[number]
        record = self._store.update(
            number,
            state=state,
            error=error and without_secrets(error),
            objective=None if state == FAILED else record.objective,
            running=False,
            started=record.started or now,
            ended=now,
        )
        self._store.save(number)
        self._store.tell_finished()
        may_run_again = state == FAILED and (record.machine_fault or not self._any_scored())
        if state == COMPLETE:
            self._progress.files(number).keep_last_state()
        if not may_run_again:
            self._progress.files(number).remove_checkpoints()
        self._on_update(record)
        if state == FAILED:
            self._stop_if_hopeless(error or "")

    def _stop_if_hopeless(self, error: str) -> None:
        """Raise `SweepFailed` with `error` if no trial has a score or is likely to get one.

        That is so if every trial has failed, or if the first few all failed with the same kind of
        error and no other trial is making progress.
        """
        if self._any_scored():
            return
        failed = [record for record in self.records if record.state == FAILED]
        kinds = {re.sub(r"[\d.e+-]+", "", record.error or "") for record in failed}
        # Trials that are under way and healthy may yet succeed: a quick failure just came first.
        healthy = any(record.running and record.steps for record in self.records)
        # The replicates of one bad setting say nothing of the other settings.
        enough = len(failed) >= MAX_REPEATED_FAILURES * self._definition.budget.seeds
        if (enough and len(kinds) == 1 and not healthy) or not self.remaining:
            self._store.reopen_failed_next_time()
            how = "The first trials all failed alike" if self.remaining else "Every trial failed"
            raise SweepFailed(
                f"{how}: {error}\nThe traceback is in {self._folder.log}. The same command tries "
                "any other trials, and then these again."
            )

    def _any_scored(self) -> bool:
        """Return whether any trial has a score, which shows that training can work."""
        return any(self._store[number].objective is not None for number in self._numbers)

    def _save_checkpoint(self, number: int) -> None:
        """Write a trial's newest checkpoint, and keep the older ones that await evaluation."""
        training = self._training[number]
        if training.unsaved is not None:
            unscored = self._evaluations[number].waiting_steps
            self._progress.files(number).save_checkpoint(training.unsaved, unscored)
        training.unsaved, training.saved_at = None, time.monotonic()
