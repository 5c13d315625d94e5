"""The state of a sweep, as `result.json` holds it."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from sweeps.problems import Objective
from sweeps.store.files import Damaged, read_json, write_json

SEARCH, FINALS = "trials", "finals"
"""The two stages, named as their folders are."""
COMPLETE, PRUNED, FAILED, UNFINISHED = "complete", "pruned", "failed", "unfinished"

T = TypeVar("T")


@dataclass
class TrialRecord:
    number: int
    params: dict[str, Any]
    stage: str = SEARCH
    state: str = UNFINISHED
    objective: float | None = None
    """Of its latest evaluation."""
    steps: int = 0
    evaluated_steps: int = 0
    started: float | None = None
    ended: float | None = None
    node: str | None = None
    gpus: list[str] = field(default_factory=list)
    learners: list[dict[str, Any]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    minibatches: int = 0
    disqualified: str | None = None
    """The forbidden measure that it had, in its latest evaluation or in the finals."""
    mlflow_run_id: str | None = None
    error: str | None = None
    running: bool = False
    retries: int = 0
    seed: int | None = None
    """In the finals, the training seed."""
    finals_objective: float | None = None
    """In the finals, the mean of its best weights on the finals' traffic seeds."""

    @property
    def label(self) -> str:
        return f"{'trial' if self.stage == SEARCH else 'final'} {self.number}"


@dataclass
class Result:
    name: str
    id: str
    objective: Objective
    state: str = "running"
    scenario: str = ""
    budget: dict[str, Any] = field(default_factory=dict)
    trials: list[TrialRecord] = field(default_factory=list)
    finals: list[TrialRecord] = field(default_factory=list)
    baselines: dict[str, dict[str, Any]] = field(default_factory=dict)
    best: dict[str, Any] | None = None
    verdict: dict[str, Any] | None = None
    plan: dict[str, Any] | None = None
    usage: dict[str, float] | None = None
    time_left_s: float | None = None
    expected_s: float | None = None
    """This invocation's whole time, while it runs."""
    diagnosis: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    mlflow_experiment_id: str | None = None

    def ranking(self) -> list[TrialRecord]:
        """The trials with a score, best first. One that did not run its full budget comes later."""
        return sorted(
            (t for t in self.trials if t.objective is not None and t.state != FAILED),
            key=lambda t: (
                t.disqualified is not None,
                t.state != COMPLETE,
                self.objective.loss(t.objective or 0.0),
            ),
        )

    def contenders(self) -> list[TrialRecord]:
        """The ranking, without those that cannot win."""
        return [trial for trial in self.ranking() if not trial.disqualified]

    def save(self, path: Path) -> None:
        records = {stage: list(map(vars, getattr(self, stage))) for stage in (SEARCH, FINALS)}
        objective = {"metric": self.objective.metric, "direction": self.objective.direction}
        write_json(path, {**vars(self), "objective": objective, **records})

    @classmethod
    def load(cls, path: Path) -> "Result":
        data = read_json(path)
        try:
            for stage in (SEARCH, FINALS):
                data[stage] = [build(TrialRecord, record) for record in data[stage]]
            return build(cls, {**data, "objective": build(Objective, data["objective"])})
        except (KeyError, TypeError) as error:
            raise Damaged(f"{path} is not a sweep's result ({error}).") from None


def build(kind: type[T], data: dict[str, Any]) -> T:
    """A dataclass from JSON that may hold further fields."""
    names = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in data.items() if name in names})
