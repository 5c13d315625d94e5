"""The bookkeeping of a stage: which trial runs next, and what each report means for it."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sweeps.config.definition import Definition
from sweeps.config.keys import with_values
from sweeps.config.schema import Config
from sweeps.config.space import Params
from sweeps.errors import BadInput, SweepFailed
from sweeps.problems import Objective, Scores
from sweeps.search.ledger import Ledger
from sweeps.store.result import COMPLETE, FAILED, PRUNED, SEARCH, UNFINISHED, TrialRecord
from sweeps.store.run_folder import RunFolder
from sweeps.store.trial_files import Checkpoint, TrialFiles
from sweeps.training import seeds
from sweeps.training.messages import Job, Report

CHECKPOINT_EVERY_S = 60.0
ALIKE_FAILURES = 3

Entry = tuple[Params | None, int | None]
"""A trial yet to be added: its values, unless the sampler is to choose them, and its own seed."""


@dataclass
class _Live:
    config: Config
    saved_at: float = field(default_factory=time.monotonic)
    unsaved: Checkpoint | None = None


class Stage:
    """The search or the finals. Runs the unfinished `records`, then adds the `entries`."""

    def __init__(
        self,
        ledger: Ledger,
        records: list[TrialRecord],
        entries: list[Entry],
        definition: Definition,
        objective: Objective,
        folder: RunFolder,
        changed: Callable[[TrialRecord], None],
        tell: Callable[[str], None],
    ) -> None:
        self.records = records
        self._ledger, self._entries = ledger, entries
        self._definition, self._objective, self._folder = definition, objective, folder
        self._changed, self._tell = changed, tell
        unfinished = [record for record in records if record.state == UNFINISHED]
        self._waiting = [record for record in unfinished if record not in ledger.reopened]
        # These come last, so that if their own settings were at fault, others get their turn.
        self._reopened = [record for record in unfinished if record in ledger.reopened]
        self._given_up = 0
        self._live: dict[int, _Live] = {}
        self._losses: dict[int, int] = {}
        """For each trial, the faults since its last evaluation."""

    @property
    def remaining(self) -> int:
        return len(self._entries) + len(self._waiting) + len(self._reopened) + len(self._live)

    def take(self) -> tuple[TrialRecord, Job] | None:
        """The next trial to run, from its checkpoint if it has one."""
        while self._waiting or self._entries or self._reopened:
            if self._entries and not self._waiting:
                self.records.append(self._ledger.add(*self._entries.pop(0)))
                self._waiting.append(self.records[-1])
            record = (self._waiting or self._reopened).pop(0)
            try:
                config = trial_config(self._definition, record)
            except BadInput as error:
                self._finish(record, FAILED, f"Invalid combination: {error}")
                continue
            checkpoint, faults = self._files(record).load_checkpoint()
            record.steps = checkpoint.steps if checkpoint else 0
            for fault in faults:
                self._tell(f"{fault} {record.label} goes on from step {record.steps:,}.")
            self._live[record.number] = _Live(config)
            base = self._definition.config
            evaluation = seeds.evaluation_seeds(seeds.SEARCH, base.seed, base.evaluation.episodes)
            return record, Job(config, checkpoint, record.evaluated_steps, evaluation)
        return None

    def on_report(self, record: TrialRecord, report: Report) -> bool:
        """Whether the trial goes on."""
        if report.disk_fault:
            self.put_back(record)
            raise SweepFailed(f"{report.error}. Mend that disk; the same command then resumes.")
        if report.lost:
            self.on_lost(record, report.error or "")
            return False
        if report.checkpoint is None:
            self._finish(record, FAILED, report.error)
            return False
        live = self._live[record.number]
        live.unsaved, record.steps = report.checkpoint, report.checkpoint.steps
        for activity, seconds in report.seconds.items():
            record.seconds[activity] = round(record.seconds.get(activity, 0.0) + seconds, 3)
        record.minibatches += report.minibatches
        if report.learners:
            record.running, record.started = True, record.started or time.time()
            record.learners, record.node = report.learners, report.learners[0]["node"]
            record.gpus = [learner["gpu"] for learner in report.learners if learner["gpu"]]
        # The checkpoint goes first, so that a resumed trial repeats an evaluation exactly.
        if report.evaluation or time.monotonic() - live.saved_at > CHECKPOINT_EVERY_S:
            self._save_checkpoint(record)
        if report.rows:
            self._files(record).extend_history(report.rows)
        if report.evaluation:
            state = self._judge(record, report.checkpoint, report.evaluation)
            if state != UNFINISHED:
                self._finish(record, state)
                return False
        if report.evaluation or report.learners:
            self._ledger.save(record)
        self._changed(record)
        return True

    def on_lost(self, record: TrialRecord, cause: str) -> None:
        """A process or node died. The trial is tried again, unless that keeps happening."""
        losses = self._losses[record.number] = self._losses.get(record.number, 0) + 1
        if losses > self._definition.config.cluster.retries:
            self._given_up += 1
            if self._given_up >= ALIKE_FAILURES:
                self.put_back(record)
                raise SweepFailed(
                    f"{self._given_up} trials in a row kept dying, so a machine may be at fault. "
                    f"{cause} Run `sweeps doctor`; the same command then resumes."
                )
            self._finish(record, FAILED, f"Lost {losses} times in a row. {cause}")
            return
        record.retries += 1
        self._tell(f"{record.label} will go on from its checkpoint. {cause}")
        self.put_back(record)

    def on_stalled(self, record: TrialRecord, cause: str) -> None:
        self._finish(record, FAILED, cause)

    def put_back(self, record: TrialRecord) -> None:
        """Save where the trial stands, for this invocation or a later one to take it up again."""
        self._save_checkpoint(record)
        del self._live[record.number]
        record.running = False
        self._ledger.save(record)
        self._waiting.insert(0, record)
        self._changed(record)

    def _judge(self, record: TrialRecord, checkpoint: Checkpoint, scores: Scores) -> str:
        files, objective = self._files(record), self._objective
        value, record.disqualified = scores[objective.metric], objective.breach(scores)
        about = {"steps": checkpoint.steps, "objective": value, "disqualified": record.disqualified}
        best = files.load_best()
        if best is None or standing(about, objective) < standing(best[1], objective):
            files.save_best(checkpoint.weights, about)
        config = self._live[record.number].config
        self._ledger.report(record, checkpoint.steps, value, config.budget.steps)
        self._losses.pop(record.number, None)
        self._given_up = 0
        if checkpoint.steps >= config.budget.steps:
            return COMPLETE
        # The defaults run to the end, since they are what tuning is measured against.
        prunable = (
            record.stage == SEARCH
            and config.search.pruner != "none"
            and 3 * checkpoint.steps >= config.budget.steps
            and record.params != self._definition.defaults
        )
        return PRUNED if prunable and self._ledger.is_losing(record) else UNFINISHED

    def _finish(self, record: TrialRecord, state: str, error: str | None = None) -> None:
        self._live.pop(record.number, None)
        record.state, record.error, record.running, record.ended = state, error, False, time.time()
        record.started = record.started or record.ended
        if state == FAILED:
            record.objective = None
        self._ledger.finish(record)
        if state != FAILED or self._any_scored():
            self._files(record).remove_checkpoints()
        self._changed(record)
        if state == FAILED:
            self._stop_if_hopeless(error or "")

    def _stop_if_hopeless(self, error: str) -> None:
        failed = [record for record in self.records if record.state == FAILED]
        if self._any_scored():
            return
        kinds = {re.sub(r"[\d.e+-]+", "", record.error or "") for record in failed}
        # Trials that are under way and healthy may yet succeed: a quick failure just came first.
        healthy = any(record.running and record.steps for record in self.records)
        alike = len(failed) >= ALIKE_FAILURES and len(kinds) == 1 and not healthy
        if alike or not self.remaining:
            self._ledger.reopen_failed_next_time()
            how = "The first trials all failed alike" if self.remaining else "Every trial failed"
            raise SweepFailed(
                f"{how}: {error}\nThe traceback is in {self._folder.log}. The same command tries "
                "any other trials, and then these again."
            )

    def _any_scored(self) -> bool:
        """A trial that has been evaluated shows that training can work, even if it is not over."""
        return any(record.objective is not None for record in self.records)

    def _save_checkpoint(self, record: TrialRecord) -> None:
        live = self._live[record.number]
        if live.unsaved is not None:
            self._files(record).save_checkpoint(live.unsaved)
        live.unsaved, live.saved_at = None, time.monotonic()

    def _files(self, record: TrialRecord) -> TrialFiles:
        return self._folder.trial(record.stage, record.number)


def standing(about: Mapping[str, Any], objective: Objective) -> tuple[bool, float]:
    """Of saved weights: less is better, and any that may win are better than any that may not."""
    return bool(about.get("disqualified")), objective.loss(about["objective"] or 0.0)


def trial_config(definition: Definition, record: TrialRecord) -> Config:
    config = definition.trial_config(record.params)
    return config if record.seed is None else with_values(config, {"seed": record.seed})


def search_entries(definition: Definition, existing: int) -> list[Entry]:
    """What is still to be added to a search. Unless it is a grid, the defaults come first."""
    sampled: list[Params | None] = [definition.defaults, *[None] * (definition.trials - 1)]
    return [(params, None) for params in (definition.points or sampled)[existing:]]
