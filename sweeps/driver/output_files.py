"""Keeps `policy/` at the best weights of the best setting."""

import contextlib
import logging
import shutil

from sweeps.driver.run_state import Books
from sweeps.errors import BadInput
from sweeps.evaluation.sweep_state import Account
from sweeps.problems import Problem
from sweeps.storage.checkpoints import ScoredWeights
from sweeps.storage.policy import SavedPolicy, policy_of, read_policy, save_policy
from sweeps.storage.records import UNFINISHED, Evaluated, TrialRecord

logger = logging.getLogger(__name__)


class PolicyKeeper:
    def __init__(
        self,
        books: Books,
        problem: Problem,
    ) -> None:
        self._books, self._problem = books, problem
        self._folder, self._contest = books.folder, books.contest
        self.policy: SavedPolicy | None = None
        with contextlib.suppress(BadInput):
            self.policy = read_policy(self._folder.policy)

    def follow(self, account: Account, is_last: bool = False) -> None:
        """The winner of earlier finals stays until the next verdict, or until the sweep ends."""
        if account.awaits_rescoring:
            return
        self.remove_if_ruled_out(account)
        has_won = self.policy is not None and self.policy.origin.finals
        if has_won and not account.verdict and not is_last:
            return
        candidates = account.policy_candidates()
        for record in candidates:
            if best := self._best_of(record):
                self._write(record, best, finals=account.verdict is not None)
                if record is not candidates[0]:
                    self._tell_of_damage(candidates[0], "the next best of the same settings")
                return
        if candidates:
            self._tell_of_damage(candidates[0], "which are not the best settings'")
        else:
            self._write_unevaluated(account)

    def remove_if_ruled_out(self, account: Account) -> None:
        if self.policy and account.is_ruled_out(self.policy.origin.run):
            self._remove()

    def _best_of(self, record: TrialRecord) -> ScoredWeights | None:
        assert record.best is not None
        if record.state == UNFINISHED:  # After a crash, its file can be ahead of the ledger.
            return self._folder.trial(record.stage, record.number).load_best()
        weights = self._books.weights(record, record.best)
        return ScoredWeights(weights, record.best) if weights else None

    def _write_unevaluated(self, account: Account) -> None:
        """Write a checkpoint's weights, for a sweep stopped before its first evaluation."""
        for record in (each for each in account.trials if not account.is_ruled_out(each.label)):
            if checkpoint := self._folder.trial(record.stage, record.number).load_checkpoint()[0]:
                evaluated = Evaluated(checkpoint.weights.digest(), checkpoint.steps, None)
                self._write(record, ScoredWeights(checkpoint.weights, evaluated), finals=False)
                return
        self._remove()

    def _remove(self) -> None:
        """Remove the policy and its map. The weights stay in their training's folder."""
        shutil.rmtree(self._folder.policy, ignore_errors=True)
        self._folder.roads.unlink(missing_ok=True)
        self.policy = None

    def _write(self, record: TrialRecord, best: ScoredWeights, finals: bool) -> None:
        policy = policy_of(
            record,
            best,
            self._contest.definition.trial_config(record.params, record.seed),
            sweep=self._folder.path.name,
            scenario=self._problem.name,
            network=self._problem.network_digest(),
            metric=self._contest.objective.metric,
            finals=finals,
        )
        if self.policy is None or not self.policy.is_like(policy):
            save_policy(self._folder.policy, policy)
            self.policy = policy

    def _tell_of_damage(self, record: TrialRecord, substitute: str) -> None:
        path = self._folder.trial(record.stage, record.number).best_path
        held = "there is no policy/"
        if self.policy:
            held = f"policy/ holds those of {self.policy.origin.run}, {substitute}"
        logger.warning(
            f"The best weights, {path}, are missing or damaged, so {held}. Restore that file, "
            "and run the same command."
        )
