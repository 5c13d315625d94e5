"""The bookkeeping of a stage: which trial runs next, and what each report means for it."""

import functools
import logging
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from sweeps.config.schema import Config
from sweeps.config.secrets import without_secrets
from sweeps.driver.trial_progress import Evaluation, PendingEvaluations, TrialProgress, scores_of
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
ALIKE_FAILURES = 3


@dataclass
class _Training:
    saved_at: float = field(default_factory=time.monotonic)
    unsaved: Checkpoint | None = None


class TrialQueue:
    """The search or the finals. Runs those of `records` that are unfinished, then the `entries`.

    A trial's evaluations are `request`ed, and arrive while it trains on or after it has stopped.
    The dispatcher's records only say which trial is meant: the ledger has the current ones.
    `objective` is the contest's, with the bounds that its limits take from `existing`.
    """

    def __init__(
        self,
        store: TrialStore,
        records: Sequence[TrialRecord],
        entries: Sequence[PendingSetting],
        protocol: EvaluationProtocol,
        folder: RunFolder,
        request: Callable[[EpisodeRequest], None],
        changed: Callable[[TrialRecord], None],
        reopened: Collection[int],
        objective: Objective,
    ) -> None:
        self._store, self._entries, self._protocol = store, list(entries), protocol
        self._definition, self._folder = protocol.definition, folder
        self._request, self._changed = request, changed
        self._progress = TrialProgress(store, folder, objective)
        self._numbers = [record.number for record in records]
        unfinished = [record.number for record in records if record.state == UNFINISHED]
        self._waiting = [number for number in unfinished if number not in reopened]
        # These come last, so that if their own settings were at fault, others get their turn.
        self._reopened = [number for number in unfinished if number in reopened]
        self._failed_before, self._given_up = set(reopened), 0
        self._training: dict[int, _Training] = {}
        self._evaluations: dict[int, PendingEvaluations] = {}
        """For each trial that this invocation has taken up, until it ends."""
        self._losses: Counter[int] = Counter()
        """For each trial, the faults since it last handed in weights."""

    @property
    def records(self) -> list[TrialRecord]:
        return [self._store[number] for number in self._numbers]

    @property
    def waiting(self) -> int:
        """The trials that need a slot."""
        to_add = sum(len(entry.replicates) for entry in self._entries)
        return to_add + len(self._waiting) + len(self._reopened)

    @property
    def running(self) -> int:
        """The trials that train, or have trained and wait for their scores."""
        return len(self._evaluations.keys() - self._waiting)

    @property
    def remaining(self) -> int:
        return self.waiting + self.running

    def close(self) -> None:
        """No further setting is begun."""
        self._entries.clear()

    def take(self) -> tuple[TrialRecord, TrialSpec] | None:
        """The next trial to train, from its checkpoint if it has one."""
        while self.waiting:
            if self._entries and not self._waiting:
                self._waiting = [added.number for added in self._store.add(self._entries.pop(0))]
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
            evaluations = self._evaluations.get(number) or self._take_up(record, config)
            if evaluations.has_the_last:
                self._store.update(number, running=True)
                continue
            self._training[number] = _Training()
            start = None if checkpoint else initial_weights(config, self._folder.path)
            return record, TrialSpec(config, checkpoint, evaluations.eval_point_steps, start)
        return None

    def on_report(self, record: TrialRecord, report: TrialReport) -> bool:
        """Whether the trial trains on."""
        number = record.number
        if (training := self._training.get(number)) is None:  # An evaluation has ended it.
            return False
        if report.fault:
            self._on_fault(record, report.fault)
            return False
        self._progress.note_report(number, report)
        evaluations = self._evaluations[number]
        if report.checkpoint:
            training.unsaved = report.checkpoint
            # The checkpoint goes first, so that a resumed trial repeats an evaluation exactly.
            if report.is_eval_point or time.monotonic() - training.saved_at > CHECKPOINT_EVERY_S:
                self._save_checkpoint(number)
            evaluations.add_if_due(report.checkpoint)
        if report.is_eval_point:
            del self._losses[number]
        if report.is_eval_point or report.learners:
            self._store.save(number)
        self._changed(self._store[number])
        if evaluations.has_the_last:
            del self._training[number]
        return number in self._training

    def on_lost(self, record: TrialRecord, cause: str) -> None:
        """A process or node died. The trial is tried again, unless that keeps happening."""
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
        if record.number in self._training:
            self._set_aside(record.number, cause)

    def requeue(self, record: TrialRecord) -> None:
        """Save where the trial stands, for this invocation or a later one to take it up again."""
        if record.number not in self._training:
            return
        self._save_checkpoint(record.number)
        del self._training[record.number]
        record = self._store.update(record.number, running=False)
        self._store.save(record.number)
        self._waiting.insert(0, record.number)
        self._changed(record)

    def _take_up(self, record: TrialRecord, config: Config) -> PendingEvaluations:
        """Orders again the evaluations that an earlier invocation did not see the end of."""
        self._evaluations[record.number] = evaluations = PendingEvaluations(
            config,
            self._protocol.search_seeds,
            record.evaluated_steps,
            self._request,
            functools.partial(self._on_evaluation, record.number),
            functools.partial(self._on_failed_evaluation, record),
        )
        if record.start is None and (start := initial_weights(config, self._folder.path)):
            evaluations.add(0, start)
        files = self._progress.files(record.number)
        for checkpoint in files.checkpoints_after(record.evaluated_steps):
            evaluations.add_if_due(checkpoint)
        return evaluations

    def _on_evaluation(self, number: int, evaluation: Evaluation) -> None:
        metric, since_evaluations = self._protocol.objective.metric, len(self._store[number].curve)
        if not math.isfinite(value := scores_of(evaluation)[metric]):
            self._finish(number, FAILED, f"The evaluation's {metric} is {value}.")
            return
        if not evaluation.steps:
            self._changed(self._progress.note_start(number, evaluation))
            self._store.save(number)
            return
        config = self._evaluations[number].config
        record = self._progress.note_evaluation(number, evaluation, config)
        losers = self._store.report_and_prune(number, since_evaluations)
        self._given_up = 0
        if evaluation.steps >= config.budget.steps:
            self._finish(number, COMPLETE)
        elif number not in losers:
            self._store.save(number)
            self._changed(record)
        for loser in losers:
            if loser in self._evaluations:
                # The steps that its score is of.
                self._store.update(loser, steps=self._store[loser].evaluated_steps)
                self._finish(loser, PRUNED)

    def _on_failed_evaluation(self, record: TrialRecord, fault: Fault) -> None:
        """An episode that was lost has been tried again already."""
        if fault.lost:
            self._give_up_for_now(record, fault.error)
        else:
            self._on_fault(record, fault)

    def _on_fault(self, record: TrialRecord, fault: Fault) -> None:
        if fault.of_disk:
            self.requeue(record)
            raise SweepFailed(f"{fault.error}. Mend that disk; the same command then resumes.")
        if fault.lost:
            self.on_lost(record, fault.error)
        else:
            self._finish(record.number, FAILED, fault.error)

    def _give_up_for_now(self, record: TrialRecord, cause: str) -> None:
        if record.number not in self._failed_before:  # Those run in a row, and may be at fault.
            self._given_up += 1
        if self._given_up >= ALIKE_FAILURES:
            self.requeue(record)
            raise SweepFailed(
                f"{self._given_up} trials in a row kept dying, so a machine may be at fault. "
                f"{cause} Run `sweeps doctor`; the same command then resumes."
            )
        self._set_aside(record.number, cause)

    def _set_aside(self, number: int, cause: str) -> None:
        """It fails for now, and the next invocation tries it again."""
        if number in self._training:
            self._save_checkpoint(number)
        self._store.update(number, machine_fault=True)
        self._finish(number, FAILED, cause)

    def _finish(self, number: int, state: str, error: str | None = None) -> None:
        self._training.pop(number, None)
        if evaluations := self._evaluations.pop(number, None):
            evaluations.drop()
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
        self._changed(record)
        if state == FAILED:
            self._stop_if_hopeless(error or "")

    def _stop_if_hopeless(self, error: str) -> None:
        if self._any_scored():
            return
        failed = [record for record in self.records if record.state == FAILED]
        kinds = {re.sub(r"[\d.e+-]+", "", record.error or "") for record in failed}
        # Trials that are under way and healthy may yet succeed: a quick failure just came first.
        healthy = any(record.running and record.steps for record in self.records)
        # The replicates of one bad setting say nothing of the other settings.
        enough = len(failed) >= ALIKE_FAILURES * self._definition.budget.seeds
        if (enough and len(kinds) == 1 and not healthy) or not self.remaining:
            self._store.reopen_failed_next_time()
            how = "The first trials all failed alike" if self.remaining else "Every trial failed"
            raise SweepFailed(
                f"{how}: {error}\nThe traceback is in {self._folder.log}. The same command tries "
                "any other trials, and then these again."
            )

    def _any_scored(self) -> bool:
        """A trial that has been evaluated shows that training can work, even if it is not over."""
        return any(record.objective is not None for record in self.records)

    def _save_checkpoint(self, number: int) -> None:
        training = self._training[number]
        if training.unsaved is not None:
            unscored = self._evaluations[number].waiting_steps
            self._progress.files(number).save_checkpoint(training.unsaved, unscored)
        training.unsaved, training.saved_at = None, time.monotonic()
