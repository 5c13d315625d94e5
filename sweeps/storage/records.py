"""This module defines the records that the ledger and `result.json` keep of each training run."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweeps.problems import Objective, Scores

SEARCH, FINALS = "trials", "finals"
"""The two stages of a sweep. Each value is also the name of that stage's folder."""
COMPLETE, PRUNED, FAILED, UNFINISHED = "complete", "pruned", "failed", "unfinished"


@dataclass(frozen=True)
class WeightsEvaluation:
    """A WeightsEvaluation holds the score that one version of a run's weights got in the search.

    It identifies the weights by their hash and step count, and says why they were disqualified, if
    they were.
    """

    digest: str
    steps: int
    objective: float | None
    disqualified: str | None = None

    def sort_key(self, objective: Objective) -> tuple[bool, float]:
        """Return a sort key that puts better weights first, and all disqualified weights last."""
        return self.disqualified is not None, objective.loss(self.objective or 0.0)


@dataclass(frozen=True)
class TrialRecord:
    """A TrialRecord holds one training run's searched values, state, scores, timings and hardware.

    The run is a trial of the search, or one of the finals, which retrain the best settings.
    """

    number: int
    params: dict[str, Any]
    stage: str = SEARCH
    state: str = UNFINISHED
    objective: float | None = None
    """The run's score, which is the objective's value in its latest evaluation."""
    start: float | None = None
    """With `model.init`, the score of the initial policy before any training."""
    curve: list[float] = field(default_factory=list)
    """The score at each of the `evaluation.count` evaluation points that the run has passed."""
    other_curves: dict[str, list[float]] = field(default_factory=dict)
    """With several objectives, the curve of each after the first, by its measure."""
    measures: Scores = field(default_factory=dict)
    """All measures of the latest evaluation."""
    excess: dict[str, float] = field(default_factory=dict)
    """By how much those measures exceed each limit. A value above 0 breaks the limit."""
    last: WeightsEvaluation | None = None
    """The weights with which the run completed, which `last.safetensors` holds."""
    best: WeightsEvaluation | None = None
    """The run's best weights, which `best.safetensors` holds."""
    steps: int = 0
    evaluated_steps: int = 0
    started: float | None = None
    ended: float | None = None
    node: str | None = None
    gpus: list[str] = field(default_factory=list)
    learners: list[dict[str, Any]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    minibatches: int = 0
    health: dict[str, str] = field(default_factory=dict)
    """What the health check found in the run's first updates, by kind of finding."""
    disqualified: str | None = None
    """A phrase for the limit that the run broke, in its latest evaluation or in the finals."""
    disqualified_in_finals: bool = False
    mlflow_run_id: str | None = None
    error: str | None = None
    machine_fault: bool = False
    """Whether the run failed by hanging or losing its processes. If so, a resume retries it."""
    running: bool = False
    retries: int = 0
    seed: int | None = None
    """In the finals, the training seed."""
    of_trial: int | None = None
    """In the finals, the trial whose setting is trained. None for defaults that no trial had."""
    finals_objective: float | None = None
    """In the finals, the run's mean on the finals' traffic seeds."""
    dropped: bool = False
    """Whether the user dropped the trial. Its state is then failed, through no fault of its own."""
    again_as: int | None = None
    """The number of the trial that reruns this one and takes its place."""
    taken_from: str | None = None
    """For a run that `extends` reused, the parent sweep and the original run."""
    replaced: bool = False
    """In the finals, whether the weights were lost before scoring, so another run replaces it."""
    needs_rescoring: bool = False
    """Whether an upgrade voided the score, so that the weights must be evaluated again."""
    rescored: bool = False
    """Whether the stored weights were scored again. The earlier curve then does not count."""

    @property
    def scored(self) -> WeightsEvaluation | None:
        """Return the evaluation of the run's last weights, or else of its best, or else None.

        This is the evaluation that the run is scored by.
        """
        return self.last or self.best

    @property
    def cpus(self) -> int:
        """Return the number of CPUs that the run's learners and runners use, and at least 1."""
        return max(1, sum(1 + len(learner["runners"]) for learner in self.learners))

    @property
    def label(self) -> str:
        """Return the run's name in messages, such as "trial 3" or "final 0"."""
        return f"{'trial' if self.stage == SEARCH else 'final'} {self.number}"


class MetricsRow(NamedTuple):
    """A MetricsRow holds the metrics that a training run reported at one step count."""

    steps: int
    time: float
    metrics: dict[str, float]
