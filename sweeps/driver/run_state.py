"""This module opens a sweep's trial database (the ledger) and scores for its one writing driver.

It also applies `--drop` and `--rerun`, with which a user drops a trial or has it trained again.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sweeps.config.keys import get
from sweeps.driver import upgrade
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import ControllerSpec, EvaluationProtocol
from sweeps.evaluation.finals import NO_CUTS
from sweeps.evaluation.sweep_state import SweepState
from sweeps.evaluation.tunable_weights import with_offsets
from sweeps.problems import Problem, Scores
from sweeps.search.memo import Memo
from sweeps.search.next_trials import as_pending_setting
from sweeps.search.trial_store import Storage, TrialStore
from sweeps.storage.checkpoints import Weights
from sweeps.storage.files import DamagedFile
from sweeps.storage.policy import read_policy
from sweeps.storage.records import FAILED, FINALS, SEARCH, TrialRecord, WeightsEvaluation
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import ScoreKey, read_scores, write_scores

logger = logging.getLogger(__name__)

_SCORED_AGAIN = "Its episodes are run again, so replace any figures that you have copied."


class RunState:
    """A RunState holds a sweep's trial records and episode scores, and writes changes to disk.

    Creating one upgrades a run folder of an earlier format, and reopens the failed trials whose
    settings were not at fault.
    """

    def __init__(
        self, folder: RunFolder, storage: Storage, protocol: EvaluationProtocol, problem: Problem
    ) -> None:
        self.folder, self.protocol = folder, protocol
        self.stores = {
            stage: TrialStore(storage, stage, protocol.definition, protocol.objective)
            for stage in (SEARCH, FINALS)
        }
        """The `TrialStore` of each stage, `SEARCH` and `FINALS`."""
        self.cuts = NO_CUTS
        self._scores: dict[ScoreKey, Scores] = {}
        self._copy_of_scores: dict[ScoreKey, Scores] | None = None
        self._memo = Memo()
        self._has_unsaved_scores = False
        for store in self.stores.values():
            upgrade.complete_records(store, folder, protocol)
        upgrade.upgrade(folder, self.stores, protocol, problem)
        try:
            self._scores = read_scores(folder.scores)
        except FileNotFoundError:
            if self.stores[FINALS].records:
                logger.warning(f"{folder.scores} was gone. {_SCORED_AGAIN}")
        except DamagedFile as error:
            logger.warning(f"{error} {_SCORED_AGAIN}")
        for warning in self.stores[SEARCH].warnings:
            logger.warning(warning)
        self.reopened = {stage: store.reopen_failed() for stage, store in self.stores.items()}
        """For each stage, the numbers of the failed trials that this invocation tries again."""

    def sweep_state(self) -> SweepState:
        """Return a read-only snapshot of the sweep, which gives the ranking and the verdict.

        The snapshot stays the same object, with all that it has computed, until something changes.
        """
        if self._copy_of_scores is None:
            self._copy_of_scores = dict(self._scores)
        trials, finals = (self.stores[stage].records for stage in (SEARCH, FINALS))
        fields = self.protocol, trials, finals, self._copy_of_scores, self.cuts, self._memo
        return self._memo.call(None, SweepState, *fields)

    def add_score(self, key: ScoreKey, scores: Scores) -> None:
        """Add an episode's measures under `key`, its controller and traffic, without saving them.

        A cluster ends episodes faster than the whole file can be written, so `save_scores` does so.
        """
        self._scores[key], self._has_unsaved_scores, self._copy_of_scores = scores, True, None

    def add_scores(self, scores: Mapping[ScoreKey, Scores]) -> None:
        """Add the measures of several episodes, and write `scores.json`."""
        for key, each in scores.items():
            self.add_score(key, each)
        self._has_unsaved_scores = True
        self.save_scores()

    def save_scores(self) -> None:
        """Write `scores.json`, if measures have been added since it was last written."""
        if self._has_unsaved_scores:
            write_scores(self.folder.scores, self._scores)
            self._has_unsaved_scores = False

    def replace_record(self, record: TrialRecord) -> None:
        """Save a changed record in the ledger, in place of the one with its stage and number."""
        self.stores[record.stage].replace_record(record)

    def weights(self, record: TrialRecord, wanted: WeightsEvaluation | None) -> Weights | None:
        """Load the weights whose digest is in `wanted`, or return None if no file holds them.

        The best and last weights of the training `record` are tried first, and then `policy/`.
        """
        files = self.folder.trial(record.stage, record.number)
        copies = [saved.weights for saved in (files.load_best(), files.load_last()) if saved]
        with contextlib.suppress(BadInput):
            copies.append(read_policy(self.folder.policy).weights)
        return next((each for each in copies if wanted and each.digest() == wanted.digest), None)

    def weights_of(self, spec: ControllerSpec) -> Weights | None:
        """Load the weights that a trained controller plays, or return None if they are lost."""
        assert spec.record is not None
        weights = self.weights(spec.record, spec.weights)
        if weights and (offsets := spec.controller.tuned):
            return with_offsets(weights, get(spec.config, "scenario.observation"), offsets)
        return weights


class TrialEdits(NamedTuple):
    """TrialEdits holds the numbers of the search's trials given to `--drop` and `--rerun`."""

    drop: Sequence[int] = ()
    rerun: Sequence[int] = ()

    def validate(self, folder: RunFolder) -> None:
        """Raise `BadInput` if the sweep lacks one of these trials, or no trial would be left."""
        if not (numbers := {*self.drop, *self.rerun}):
            return
        if not folder.result.exists():
            raise BadInput(
                f"There is no sweep in {folder.path} yet. Add --drop or --rerun to the same "
                "command that ran the sweep."
            )
        trials = Result.load(folder.result).trials
        if unknown := numbers - {trial.number for trial in trials}:
            raise BadInput(
                f"{folder.path.name} has no trial {min(unknown)}. It has {len(trials)}, numbered "
                "from 0."
            )
        if not self.rerun and all(t.state == FAILED or t.number in numbers for t in trials):
            raise BadInput("That would leave no trial. Run the sweep under another name instead.")


def apply_edits(store: TrialStore, edits: TrialEdits) -> None:
    """Drop and rerun the trials that `edits` names. Repeating an edit has no further effect.

    A dropped trial is marked as failed in `store`, and loses its score. A rerun drops the trial and
    adds a new one with the same setting, since neither Optuna nor MLflow lets a trial change after
    it has ended.
    """
    for number in edits.drop:
        if not store[number].dropped:
            _drop(store, number, None)
    for number in edits.rerun:
        record = store[number]
        if (new_number := record.again_as) is None:
            _drop(store, number, new_number := store.records[-1].number + 1)
        if new_number > store.records[-1].number:
            store.add(as_pending_setting([dataclasses.replace(record, number=new_number)]))
    store.tell_finished()


def _drop(store: TrialStore, number: int, again_as: int | None) -> None:
    """Mark a trial as dropped. `again_as` is the number of the trial that replaces it, if any."""
    store.update(
        number,
        state=FAILED,
        objective=None,
        error="Dropped." if again_as is None else f"Run again as trial {again_as}.",
        machine_fault=False,
        dropped=True,
        again_as=again_as,
    )
    store.save(number)
