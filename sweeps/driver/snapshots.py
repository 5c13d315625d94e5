"""Building a `Result` from the account and from what only this invocation knows."""

import dataclasses
import time

from sweeps.config.secrets import without_secrets
from sweeps.driver.stop_requests import StopRequests
from sweeps.evaluation.sweep_state import Account
from sweeps.report.timing import diagnose
from sweeps.search.forecast import Forecast
from sweeps.storage.result import MlflowIds, Result
from sweeps.store.hardware import PlanSummary, Usage


class Snapshots:
    """`opening` is the result as the invocation begins, before anything is known of the trials."""

    def __init__(self, opening: Result, mlflow_ids: MlflowIds, stop: StopRequests) -> None:
        self._opening, self._mlflow_ids, self._stop = opening, mlflow_ids, stop
        self._warnings = dict.fromkeys(opening.warnings)
        self._forecast = Forecast()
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
        diagnosed = dataclasses.replace(result, diagnosis=diagnose(result, definition.config))
        return diagnosed.with_mlflow_ids(self._mlflow_ids)
