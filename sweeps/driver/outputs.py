"""Keeps `policy/` at the best weights of the best setting.

Writing the files with which a user can run the baselines as the sweep did.
"""

import contextlib
import dataclasses
import logging
import shutil
import time

from sweeps.config.secrets import without_secrets
from sweeps.driver.run_state import Books
from sweeps.driver.stop_requests import StopRequests
from sweeps.errors import BadInput
from sweeps.evaluation.sweep_state import Account
from sweeps.problems import Problem
from sweeps.problems.base import Delivery, HasSignalPrograms
from sweeps.report.timing import Forecast, diagnose
from sweeps.storage.checkpoints import ScoredWeights
from sweeps.storage.files import Damaged, write_bytes
from sweeps.storage.policy import SavedPolicy, policy_of, read_policy, save_policy
from sweeps.storage.records import UNFINISHED, Evaluated, TrialRecord
from sweeps.storage.result import MlflowIds, PlanSummary, Result, Usage
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import RivalFile
from sweeps.training.trainer import Trainer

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


def write_rivals(account: Account, problem: Problem, folder: RunFolder) -> None:
    for entrant in account.rivals.entrants:
        if (knobs := account.contest.knobs.get(entrant.name)) is None:
            continue
        path, tuned, rules = (
            folder.rival(entrant.name),
            entrant.contender.tuned,
            entrant.rules.values,
        )
        programs = folder.path / knobs.programs_file if knobs.programs_file else None
        with contextlib.suppress(FileNotFoundError, Damaged):
            held = RivalFile.load(path)
            if (held.tuned, held.rules) == (tuned, rules) and (programs or path).exists():
                continue
        configured, delivery = problem.configured(entrant.config.scenario), Delivery()
        if isinstance(configured, HasSignalPrograms):
            delivery = configured.deliver(entrant.name, tuned)
        if programs and delivery.programs:
            write_bytes(programs, delivery.programs)
        RivalFile(entrant.name, tuned, rules, delivery.details).save(path)


class Snapshots:
    """`opening` is the result as the invocation begins, before anything is known of the trials."""

    def __init__(
        self, opening: Result, mlflow_ids: MlflowIds, stop: StopRequests, trainer: Trainer
    ) -> None:
        self._opening, self._mlflow_ids, self._stop = opening, mlflow_ids, stop
        self._warnings = dict.fromkeys(opening.warnings)
        self._trainer, self._forecast = trainer, Forecast()
        self.plan: PlanSummary | None = opening.plan
        self.usage: Usage | None = opening.usage
        self.deadline: float | None = None

    def warn(self, warning: str) -> None:
        self._warnings[warning] = None

    def running(self, account: Account) -> Result:
        result = self._of(account)
        if (left_s := self._forecast.time_left_s(result, time.monotonic())) is None:
            return result
        if self.deadline and not account.cuts.search:  # The search ends when it has to.
            left_s = min(left_s, max(0, round(self.deadline - time.time())))
        expected_s = round(self._stop.elapsed_s + left_s) if left_s else 0
        return dataclasses.replace(result, time_left_s=left_s, expected_s=expected_s)

    def ended(self, account: Account, state: str, error: str | None) -> Result:
        result = self._of(account)
        return dataclasses.replace(
            result,
            state=state,
            error=error and without_secrets(error),
            trials=tuple(dataclasses.replace(r, running=False) for r in result.trials),
            finals=tuple(dataclasses.replace(r, running=False) for r in result.finals),
        )

    def _of(self, account: Account) -> Result:
        definition, budget = account.contest.definition, self._opening.budget
        budget = dataclasses.replace(budget, trials=max(budget.trials, len(account.trials)))
        if account.cuts.search or account.finals.run_off:
            budget = dataclasses.replace(budget, trials=len(account.trials))
        if showings := account.finals.showings:
            budget = dataclasses.replace(budget, finals=sum(each.seeds for each in showings))
        result = dataclasses.replace(
            self._opening,
            budget=budget,
            trials=tuple(account.trials),
            finals=tuple(account.finals.trainings),
            limits=account.search_objective.limits,
            settings=tuple(account.settings) if definition.is_replicated else (),
            run_off=account.finals.run_off.means() if account.finals.run_off else {},
            baselines=account.baselines,
            best=account.best,
            verdict=account.verdict,
            conditions=account.conditions,
            seed_matters=account.seed_matters,
            plan=self.plan,
            usage=self.usage,
            warnings=(*self._warnings, *account.warnings),
        )
        diagnosed = dataclasses.replace(
            result, diagnosis=diagnose(result, definition.config, self._trainer)
        )
        return diagnosed.with_mlflow_ids(self._mlflow_ids)
