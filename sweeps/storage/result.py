"""This module defines `Result`, the snapshot of a sweep that `result.json` holds, and its parts.

The driver builds the result, and all other code only reads it. Each field of these classes is a
field of `result.json`, and docs/results.md explains them. `sweeps plan --json` prints a
`PlanSummary` too.
"""

import copy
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
from sweeps.storage.recommendation import Recommendation
from sweeps.storage.records import TrialRecord

IntervalBounds = tuple[float, float]
"""The two ends of a 95% confidence interval."""
ComparisonOutcome = Literal["better", "worse", "unclear"]
FINETUNING = "fine-tuning"


@dataclass(frozen=True)
class Setting:
    """A Setting holds one combination of searched values, and its trials' mean search score."""

    params: Params
    trials: tuple[int, ...]
    best_trial: int
    state: str
    mean: float | None
    ci95: IntervalBounds | None
    disqualified: str | None


@dataclass(frozen=True)
class TuningPoint:
    """A TuningPoint holds a controller's score on the search's seeds after some tuning."""

    episodes: int
    objective: float


@dataclass(frozen=True)
class Baseline:
    """A Baseline holds the scores of a reference controller that the policies are compared with.

    `mean` is on the finals' traffic seeds if there are any, and `search_mean` is on the search's.
    """

    mean: float
    ci95: IntervalBounds | None
    seeds: tuple[int, ...]
    measures: Scores
    search_mean: float
    search_measures: Scores
    rules: Params = field(default_factory=dict)
    """The winner's values of the searched rules, under which the baseline ran."""
    tuned: Params = field(default_factory=dict)
    """The parameters that tuning chose. It is empty if the untuned baseline did best."""
    tuning_episodes: int = 0
    stopped_gaining: bool = False
    """Whether the tuning ended early, because further episodes had brought no gain."""
    tuning_curve: tuple[TuningPoint, ...] = ()
    """In a sweep that fine-tunes, the evaluations during the tuning."""
    file: str | None = None
    """The file with which a user can run the baseline, relative to the run folder."""

    def label(self, name: str) -> str:
        """Return the baseline's `name` for display, with the searched rules under which it ran.

        Rules are config values that constrain all controllers alike. Each is shown as `key=value`.
        """
        return f"{name} {describe(self.rules)}".strip()


@dataclass(frozen=True)
class BestSetting:
    """A BestSetting holds the searched values that won the sweep, with their score and measures."""

    trial: int | None
    """The winning trial's number, or None if the defaults won and the search did not try them."""
    params: Params
    mean: float
    ci95: IntervalBounds | None = None
    measures: Scores = field(default_factory=dict)
    caveats: tuple[str, ...] = ()
    """Sentences that should accompany every comparison of the winner."""


@dataclass(frozen=True)
class FinetuningResult:
    """A FinetuningResult holds how far the fine-tuning of a trial's best weights has come."""

    trial: int
    steps: int
    """The steps for which the trial had trained those weights."""
    budget: int
    episodes: int
    """The episodes of the rounds that have ended."""
    round_size: int
    round_medians: tuple[float, ...]
    """The median score of each round's candidates. Each round has its own traffic."""
    curve: tuple[TuningPoint, ...]
    """The score of the start, and of each evaluation since."""
    is_over: bool
    delivered_after: int | None
    """The episodes after which the weights in `policy/` were taken, or None if there are none."""
    offsets: dict[str, float]
    """What those weights add to the trial's, by feature or by phase."""

    @property
    def label(self) -> str:
        """Return the name of the stage's MLflow run, which is also its policy's origin."""
        return f"{FINETUNING} of trial {self.trial} for {self.budget} episodes"


@dataclass(frozen=True)
class PolicyResult:
    """A PolicyResult holds the score of the very weights in `policy/` on the finals' seeds."""

    mean: float
    ci95: IntervalBounds | None
    by_seed: dict[int, float]


@dataclass(frozen=True)
class FinalistResult:
    """A FinalistResult holds a setting's searched values, and its mean score in the finals.

    The finals train the search's best settings again on new seeds. `ci95` is the 95% confidence
    interval of the mean.
    """

    name: str
    trial: int | None
    params: Params
    mean: float
    ci95: IntervalBounds | None
    training_seeds: int | None = None
    """None, which only an old file has, stands for the verdict's `training_seeds`."""


@dataclass(frozen=True)
class Gain:
    """A Gain holds how much better the sweep's winning setting scored than another controller.

    `gain` is the mean difference and `gain_ci95` its 95% interval. `outcome` is "better", "worse"
    or "unclear". `mean` is the other controller's own mean score.
    """

    mean: float
    gain: float
    gain_ci95: IntervalBounds | None
    outcome: ComparisonOutcome


@dataclass(frozen=True)
class Comparison(Gain):
    """A Comparison holds the lead of the sweep's winning setting over one named controller.

    `against` names that controller, which is a baseline or another setting in the finals.
    """

    against: str
    baseline: bool
    without_lockups: Gain | None = None
    """The gain on the traffic seeds where neither side had a lock-up, if either had any."""
    alike_within: float | None = None
    """The value of `finals.margin`, if the gain's whole interval lies within that margin."""


@dataclass(frozen=True)
class Lockup:
    """A Lockup names a traffic seed on which a controller jammed the network, unlike on others."""

    controller: str
    seed: int
    value: float


@dataclass(frozen=True)
class Verdict:
    """A Verdict holds the winner of the finals, and how it compares with finalists and baselines.

    The finals train the search's best settings again on new seeds, or judge a fine-tuned policy.
    """

    sentence: str
    settings: tuple[FinalistResult, ...]
    """The finalists, with the winner first."""
    comparisons: tuple[Comparison, ...]
    training_seeds: int
    traffic_seeds: int
    lockups: tuple[Lockup, ...] = ()
    unlike_existing: tuple[str, ...] = ()
    """A phrase for each of the winner's rules that the existing control does not follow."""
    collisions: dict[str, int] = field(default_factory=dict)
    """The number of collisions over all episodes, for each controller that had any."""


@dataclass(frozen=True)
class ControllerResult:
    """A ControllerResult holds one controller's mean score under one traffic condition.

    A condition is a set of scenario values, such as one demand level. It also holds the mean's 95%
    interval, the difference from the first controller compared, and the delays by class.
    """

    controller: str
    mean: float
    ci95: IntervalBounds | None
    difference: float | None
    """The mean difference from the condition's first controller, paired by seed."""
    difference_ci95: IntervalBounds | None
    class_delay_s: dict[str, float]


@dataclass(frozen=True)
class TrafficCondition:
    """A TrafficCondition holds the results of several controllers on the same traffic."""

    values: Params
    """The config values in which this condition differs from the others."""
    controllers: tuple[ControllerResult, ...]


@dataclass(frozen=True)
class Resources:
    """A Resources holds a number of CPUs and a number of GPUs, which may be fractional."""

    cpus: int
    gpus: int | float


@dataclass(frozen=True)
class TrialResources(Resources):
    """A TrialResources holds one trial's CPUs and GPUs, and its numbers of runners and learners."""

    runners: int
    learners: int


@dataclass(frozen=True)
class LearnerResources(Resources):
    """A LearnerResources holds the node, CPUs and GPUs of one learner and its runners."""

    node: str
    runners: int


@dataclass(frozen=True)
class ExpectedUsage:
    """An ExpectedUsage holds the forecast wall time and hardware use, if no trial is pruned.

    The forecast comes from the measured costs of a trial.
    """

    wall_s: float
    cpus_busy: float
    gpus_busy: float


@dataclass(frozen=True)
class PlanSummary:
    """A PlanSummary describes how a sweep's concurrent trials are placed on the cluster."""

    concurrent_trials: int
    trial: TrialResources
    """The resources of the largest trial."""
    used: Resources
    total: Resources
    slots: tuple[tuple[LearnerResources, ...], ...]
    """For each concurrent trial, the resources of each of its learners."""
    idle: tuple[str, ...]
    """Sentences that say what is left unused and why, with the override that would use it."""
    expected: ExpectedUsage | None = None


@dataclass(frozen=True)
class Usage(Resources):
    """A Usage holds how many of the CPUs and GPUs were busy on average during a sweep.

    It is measured over one run of the sweep's command, from the start of its first trial.
    """

    wall_s: float
    cpus_busy: float
    gpus_busy: float
    unusable_gpus_busy: float = 0.0
    """The GPUs reserved for busy learners that fell back to a CPU, as torch could not use them."""


@dataclass(frozen=True)
class Diagnosis:
    """A Diagnosis says where a sweep's training runs spent their time, and how to speed them up.

    It holds each activity's share of the time, the name of the bottleneck, and advice on it.
    """

    shares: dict[str, float]
    bottleneck: str
    advice: str


@dataclass(frozen=True)
class MlflowIds:
    """An MlflowIds holds the ids of a sweep's MLflow experiment and runs."""

    experiment: str | None = None
    runs: dict[str, str] = field(default_factory=dict)
    """The MLflow run id of each training run, by the label of its record."""


@dataclass(frozen=True)
class ParetoPoint:
    """A ParetoPoint holds a trial of the Pareto front, and its value of each objective."""

    trial: int
    values: dict[str, float]


@dataclass(frozen=True)
class Result:
    """A Result is a snapshot of a sweep's progress and results, as `result.json` holds it."""

    name: str
    id: str
    objective: Objective
    budget: Budget
    state: str = "running"
    scenario: str = ""
    recommendation: Recommendation | None = None
    """The controller to deploy. There is one whenever there is a verdict."""
    limits: tuple[Limit, ...] = ()
    """The limits, with their bounds on the search's seeds."""
    trials: tuple[TrialRecord, ...] = ()
    finals: tuple[TrialRecord, ...] = ()
    settings: tuple[Setting, ...] = ()
    """The settings, best first. It is empty without replicates, where each trial is a setting."""
    pareto: tuple[ParetoPoint, ...] = ()
    """With several objectives, the trials that no other beats on all, by the first objective."""
    run_off: dict[int, float] = field(default_factory=dict)
    """The mean of each trial in the run-off, by trial number and best first."""
    baselines: dict[str, Baseline] = field(default_factory=dict)
    finetune: FinetuningResult | None = None
    best: BestSetting | None = None
    policy: PolicyResult | None = None
    verdict: Verdict | None = None
    conditions: tuple[TrafficCondition, ...] = ()
    """The winner and the baselines at the sweep's own demand, and at each of `finals.scales`."""
    seed_matters: bool = True
    """False if every seed gives the same traffic, so that no interval covers varying traffic."""
    plan: PlanSummary | None = None
    usage: Usage | None = None
    time_left_s: int | None = None
    expected_s: int | None = None
    """The estimated total time of this invocation, while it runs."""
    diagnosis: Diagnosis | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    mlflow_experiment_id: str | None = None
    job: str | None = None
    """The Ray job that last ran the sweep, if it was submitted."""

    @property
    def scenario_name(self) -> str:
        """Return the scenario's name, without the summary that follows it in `scenario`."""
        return self.scenario.partition(": ")[0]

    @property
    def records(self) -> tuple[TrialRecord, ...]:
        """Return the records of all training runs: the search's trials, then the finals."""
        return self.trials + self.finals

    @property
    def total_seconds(self) -> Counter[str]:
        """Return the seconds that all trials and finals spent, summed by the activity's name."""
        total: Counter[str] = Counter()
        for record in self.records:
            total.update(record.seconds)
        return total

    @property
    def mlflow_ids(self) -> MlflowIds:
        """Return the ids of the sweep's MLflow experiment and runs."""
        runs = {r.label: r.mlflow_run_id for r in self.records if r.mlflow_run_id}
        return MlflowIds(self.mlflow_experiment_id, runs)

    def with_mlflow_ids(self, ids: MlflowIds) -> "Result":
        """Return a copy with these MLflow ids. Any id that `ids` lacks keeps its value."""

        def linked(record: TrialRecord) -> TrialRecord:
            run_id = ids.runs.get(record.label, record.mlflow_run_id)
            if run_id != record.mlflow_run_id:
                record = copy.copy(record)  # `dataclasses.replace` takes three times as long.
                object.__setattr__(record, "mlflow_run_id", run_id)
            return record

        return dataclasses.replace(
            self,
            trials=tuple(map(linked, self.trials)),
            finals=tuple(map(linked, self.finals)),
            mlflow_experiment_id=ids.experiment or self.mlflow_experiment_id,
        )

    def save(self, path: Path) -> None:
        """Write the whole result to `path` as JSON, atomically, with the recommendation first.

        Of the objectives, only the metric and the direction are written.
        """
        fields = _adapter().dump_python(self, mode="json")
        each = [{"metric": e.metric, "direction": e.direction} for e in self.objective.each]
        first = {"recommendation": fields["recommendation"]}
        write_json(path, first | fields | {"objective": each[0], "other_objectives": each[1:]})

    @classmethod
    def load(cls, path: Path) -> "Result":
        """Read a `result.json`. Raise `DamagedFile` if it does not hold a valid result."""
        try:
            fields = read_json(path)
            if isinstance(fields, dict) and isinstance(fields.get("objective"), dict):
                fields["objective"]["others"] = fields.get("other_objectives", ())
            return _adapter().validate_python(fields)
        except ValidationError as error:
            field_name = ".".join(map(str, error.errors()[0]["loc"]))
            raise DamagedFile(
                f"{path} is not a sweep's result: its field {field_name} is missing or invalid."
            ) from None


@functools.cache
def _adapter() -> TypeAdapter[Result]:
    return TypeAdapter(Result)
