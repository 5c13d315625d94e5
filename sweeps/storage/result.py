"""A snapshot of a sweep, as `result.json` holds it. The driver builds it, and all others read.

What a sweep has found. Each field is a field of `result.json`; docs/results.md explains them.

How a sweep used its machines, as `result.json` and `sweeps plan --json` tell it.
"""

import dataclasses
import functools
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from sweeps.config.search_space import Params, describe
from sweeps.config.sweep_config import Budget
from sweeps.problems import Limit, Objective, Scores
from sweeps.storage.files import DamagedFile, read_json, write_json
from sweeps.storage.records import TrialRecord

Span = tuple[float, float]
"""A 95% interval."""
ComparisonOutcome = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Setting:
    """One set of searched values, judged by the mean of its trials on the search's seeds."""

    params: Params
    trials: tuple[int, ...]
    best_trial: int
    state: str
    mean: float | None
    ci95: Span | None
    disqualified: str | None


@dataclass(frozen=True)
class Baseline:
    mean: float
    ci95: Span | None
    seeds: tuple[int, ...]
    measures: Scores
    search_mean: float
    search_measures: Scores
    rules: Params = field(default_factory=dict)
    """The winner's values of the rules that were searched, under which it ran."""
    tuned: Params = field(default_factory=dict)
    """Empty where the untuned one did best."""
    tuning_episodes: int = 0
    file: str | None = None
    """In the run folder, that with which a user runs it."""

    def label(self, name: str) -> str:
        return f"{name} {describe(self.rules)}".strip()


@dataclass(frozen=True)
class Best:
    trial: int | None
    """None for defaults that the search did not try."""
    params: Params
    mean: float
    ci95: Span | None = None
    measures: Scores = field(default_factory=dict)
    caveats: tuple[str, ...] = ()
    """Sentences that belong with every comparison of it."""


@dataclass(frozen=True)
class FinalistResult:
    """How a finalist did."""

    name: str
    trial: int | None
    params: Params
    mean: float
    ci95: Span | None
    training_seeds: int | None = None
    """None in a verdict of format 1, where every setting has as many."""


@dataclass(frozen=True)
class Gain:
    """The winner's lead over a rival, whose own figure is `mean`."""

    mean: float
    gain: float
    gain_ci95: Span | None
    outcome: ComparisonOutcome


@dataclass(frozen=True)
class Comparison(Gain):
    against: str
    baseline: bool
    without_lockups: Gain | None = None
    """On the traffic seeds where neither side locked the network, if either did on some."""
    alike_within: float | None = None
    """`finals.margin`, if the whole interval lies within it."""


@dataclass(frozen=True)
class Lockup:
    """A traffic seed on which a controller jammed the network, as it did not on others."""

    controller: str
    seed: int
    value: float


@dataclass(frozen=True)
class Verdict:
    sentence: str
    settings: tuple[FinalistResult, ...]
    """The winner comes first."""
    comparisons: tuple[Comparison, ...]
    training_seeds: int
    traffic_seeds: int
    lockups: tuple[Lockup, ...] = ()
    unlike_existing: tuple[str, ...] = ()
    """How the winner's rules differ from those of what runs today."""
    collisions: dict[str, int] = field(default_factory=dict)
    """Over all its episodes, for each controller that had any."""


@dataclass(frozen=True)
class ControllerResult:
    controller: str
    mean: float
    ci95: Span | None
    difference: float | None
    """From the first controller, seed by seed."""
    difference_ci95: Span | None
    class_delay_s: dict[str, float]


@dataclass(frozen=True)
class TrafficCondition:
    """Several controllers on the same traffic."""

    values: Params
    """The keys in which it differs from the other conditions."""
    controllers: tuple[ControllerResult, ...]


@dataclass(frozen=True)
class Resources:
    cpus: int
    gpus: int | float


@dataclass(frozen=True)
class TrialResources(Resources):
    runners: int
    learners: int


@dataclass(frozen=True)
class LearnerResources(Resources):
    node: str
    runners: int


@dataclass(frozen=True)
class Expected:
    """What the measured costs promise for the trials, if none is pruned."""

    wall_s: float
    cpus_busy: float
    gpus_busy: float


@dataclass(frozen=True)
class PlanSummary:
    concurrent_trials: int
    trial: TrialResources
    """Of the largest."""
    used: Resources
    total: Resources
    slots: tuple[tuple[LearnerResources, ...], ...]
    idle: tuple[str, ...]
    expected: Expected | None = None


@dataclass(frozen=True)
class Usage(Resources):
    """Measured over one invocation, from the start of its first trial."""

    wall_s: float
    cpus_busy: float
    gpus_busy: float
    unusable_gpus_busy: float = 0.0
    """Reserved for learners that were learning, but on a CPU, since torch could not use them."""


@dataclass(frozen=True)
class Diagnosis:
    shares: dict[str, float]
    bottleneck: str
    advice: str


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
    conditions: tuple[TrafficCondition, ...] = ()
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
    def total_seconds(self) -> Counter[str]:
        """Return the seconds of each activity, summed over all trials and finals."""
        total: Counter[str] = Counter()
        for record in self.records:
            total.update(record.seconds)
        return total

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
            raise DamagedFile(
                f"{path} is not a sweep's result: its {place} does not fit."
            ) from None


@functools.cache
def _adapter() -> TypeAdapter[Result]:
    return TypeAdapter(Result)
