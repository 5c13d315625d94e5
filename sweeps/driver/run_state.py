"""A run folder's ledger and scores, opened for the one driver that may write to them."""

import contextlib
import logging
from collections.abc import Mapping

from sweeps.driver import upgrade
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import Contest
from sweeps.evaluation.sweep_state import Account
from sweeps.problems import Problem, Scores
from sweeps.search.deadline import NO_CUTS
from sweeps.search.trial_store import Ledger, Storage
from sweeps.storage.files import Damaged
from sweeps.storage.policy import read_policy
from sweeps.storage.records import FINALS, SEARCH, Evaluated, TrialRecord
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import ScoreKey, read_scores, write_scores
from sweeps.store.weights import Weights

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
