"""A run folder's ledger and scores, opened for the one driver that may write to them.

Dropping a trial, or running it again. Asking twice does it once.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sweeps.driver import upgrade
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import Contest
from sweeps.evaluation.finals import NO_CUTS
from sweeps.evaluation.sweep_state import Account
from sweeps.problems import Problem, Scores
from sweeps.search.next_trials import entry_of
from sweeps.search.trial_store import Ledger, Storage
from sweeps.storage.checkpoints import Weights
from sweeps.storage.files import Damaged
from sweeps.storage.policy import read_policy
from sweeps.storage.records import FAILED, FINALS, SEARCH, Evaluated, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import ScoreKey, read_scores, write_scores

logger = logging.getLogger(__name__)


_SCORED_AGAIN = "Its episodes are run again, so figures may move a little."


class Books:
    def __init__(
        self,
        folder: RunFolder,
        storage: Storage,
        contest: Contest,
        problem: Problem,
    ) -> None:
        self.folder, self.contest = folder, contest
        self.ledgers = {
            stage: Ledger(storage, stage, contest.definition, contest.objective)
            for stage in (SEARCH, FINALS)
        }
        self.cuts = NO_CUTS
        self._scores: dict[ScoreKey, Scores] = {}
        for ledger in self.ledgers.values():
            upgrade.complete_records(ledger, folder, contest)
        upgrade.upgrade(folder, self.ledgers, contest, problem)
        try:
            self._scores = read_scores(folder.scores)
        except FileNotFoundError:
            if self.ledgers[FINALS].records:
                logger.warning(f"{folder.scores} was gone. {_SCORED_AGAIN}")
        except Damaged as error:
            logger.warning(f"{error} {_SCORED_AGAIN}")
        for warning in self.ledgers[SEARCH].warnings:
            logger.warning(warning)
        self.reopened = {stage: ledger.reopen() for stage, ledger in self.ledgers.items()}

    def account(self) -> Account:
        trials, finals = (self.ledgers[stage].records for stage in (SEARCH, FINALS))
        return Account(self.contest, trials, finals, dict(self._scores), self.cuts)

    def add_score(self, key: ScoreKey, scores: Scores) -> None:
        self.add_scores({key: scores})

    def add_scores(self, scores: Mapping[ScoreKey, Scores]) -> None:
        self._scores |= scores
        write_scores(self.folder.scores, self._scores)

    def amend(self, record: TrialRecord) -> None:
        self.ledgers[record.stage].amend(record)

    def weights(self, record: TrialRecord, wanted: Evaluated | None) -> Weights | None:
        """These very weights of the record, from its own files or else from `policy/`."""
        files = self.folder.trial(record.stage, record.number)
        copies = [saved.weights for saved in (files.load_best(), files.load_last()) if saved]
        with contextlib.suppress(BadInput):
            copies.append(read_policy(self.folder.policy).weights)
        return next((each for each in copies if wanted and each.digest() == wanted.digest), None)


class Retractions(NamedTuple):
    """Numbers of the search's trials."""

    drop: Sequence[int] = ()
    rerun: Sequence[int] = ()

    def require_in(self, folder: RunFolder) -> None:
        if not (numbers := {*self.drop, *self.rerun}):
            return
        if not folder.result.exists():
            raise BadInput(
                f"There is no sweep in {folder.path} yet. Add --drop or --rerun to the very "
                "command that ran it."
            )
        trials = Result.load(folder.result).trials
        if unknown := numbers - {trial.number for trial in trials}:
            raise BadInput(
                f"{folder.path.name} has no trial {min(unknown)}. It has {len(trials)}, numbered "
                "from 0."
            )
        if not self.rerun and all(t.state == FAILED or t.number in numbers for t in trials):
            raise BadInput("That would leave no trial. Run the sweep under another name instead.")


def retract(ledger: Ledger, retractions: Retractions) -> None:
    """A rerun is a further trial, since neither Optuna nor MLflow lets an ended one change."""
    for number in retractions.drop:
        if not ledger[number].dropped:
            _drop(ledger, number, None)
    for number in retractions.rerun:
        record = ledger[number]
        if (again := record.again_as) is None:
            _drop(ledger, number, again := ledger.records[-1].number + 1)
        if again > ledger.records[-1].number:
            ledger.add(entry_of([dataclasses.replace(record, number=again)]))
    ledger.tell_finished()


def _drop(ledger: Ledger, number: int, again_as: int | None) -> None:
    ledger.update(
        number,
        state=FAILED,
        objective=None,
        error="Dropped." if again_as is None else f"Run again as trial {again_as}.",
        machine_fault=False,
        dropped=True,
        again_as=again_as,
    )
    ledger.save(number)
