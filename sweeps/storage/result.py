"""A snapshot of a sweep, as `result.json` holds it. The driver builds it, and all others read."""

import dataclasses
import functools
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from sweeps.config.sweep_config import Budget
from sweeps.problems import Limit, Objective
from sweeps.storage.files import Damaged, read_json, write_json
from sweeps.storage.records import TrialRecord
from sweeps.store.conclusions import Baseline, Best, Condition, Setting, Verdict
from sweeps.store.hardware import Diagnosis, PlanSummary, Usage


@dataclass(frozen=True)
class MlflowIds:
    experiment: str | None = None
    runs: dict[str, str] = field(default_factory=dict)
    """By the label of each record."""


@dataclass(frozen=True)
class Result:
    name: str
    id: str
    objective: Objective
    budget: Budget
    state: str = "running"
    scenario: str = ""
    limits: tuple[Limit, ...] = ()
    """With their bounds on the search's seeds."""
    trials: tuple[TrialRecord, ...] = ()
    finals: tuple[TrialRecord, ...] = ()
    settings: tuple[Setting, ...] = ()
    """Best first. Only with replicates, since each trial is otherwise a setting of its own."""
    run_off: dict[int, float] = field(default_factory=dict)
    """The mean of each trial that took part, best first."""
    baselines: dict[str, Baseline] = field(default_factory=dict)
    best: Best | None = None
    verdict: Verdict | None = None
    conditions: tuple[Condition, ...] = ()
    """The winner and the baselines at the sweep's own demand, and at each of `finals.scales`."""
    seed_matters: bool = True
    """False where every seed gives the same traffic, so that no interval is over traffic."""
    plan: PlanSummary | None = None
    usage: Usage | None = None
    time_left_s: int | None = None
    expected_s: int | None = None
    """This invocation's whole time, while it runs."""
    diagnosis: Diagnosis | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    mlflow_experiment_id: str | None = None
    job: str | None = None
    """The Ray job that ran it last, if it was submitted."""

    @property
    def records(self) -> tuple[TrialRecord, ...]:
        return self.trials + self.finals

    @property
    def mlflow_ids(self) -> MlflowIds:
        runs = {r.label: r.mlflow_run_id for r in self.records if r.mlflow_run_id}
        return MlflowIds(self.mlflow_experiment_id, runs)

    def with_mlflow_ids(self, ids: MlflowIds) -> "Result":
        def linked(record: TrialRecord) -> TrialRecord:
            run_id = ids.runs.get(record.label, record.mlflow_run_id)
            return dataclasses.replace(record, mlflow_run_id=run_id)

        return dataclasses.replace(
            self,
            trials=tuple(map(linked, self.trials)),
            finals=tuple(map(linked, self.finals)),
            mlflow_experiment_id=ids.experiment or self.mlflow_experiment_id,
        )

    def save(self, path: Path) -> None:
        fields = _adapter().dump_python(self, mode="json")
        objective = {"metric": self.objective.metric, "direction": self.objective.direction}
        write_json(path, {**fields, "objective": objective})

    @classmethod
    def load(cls, path: Path) -> "Result":
        try:
            return _adapter().validate_python(read_json(path))
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise Damaged(f"{path} is not a sweep's result: its {place} does not fit.") from None


@functools.cache
def _adapter() -> TypeAdapter[Result]:
    return TypeAdapter(Result)
