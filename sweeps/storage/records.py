"""What the ledger knows about one training."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweeps.problems import Objective, Scores

SEARCH, FINALS = "trials", "finals"
"""The two stages, named as their folders are."""
COMPLETE, PRUNED, FAILED, UNFINISHED = "complete", "pruned", "failed", "unfinished"


@dataclass(frozen=True)
class WeightsEvaluation:
    """One version of a training's weights, and how it did on the search's seeds."""

    digest: str
    steps: int
    objective: float | None
    disqualified: str | None = None

    def standing(self, objective: Objective) -> tuple[bool, float]:
        """Less is better, and any weights that may win are better than any that may not."""
        return self.disqualified is not None, objective.loss(self.objective or 0.0)


@dataclass(frozen=True)
class TrialRecord:
    number: int
    params: dict[str, Any]
    stage: str = SEARCH
    state: str = UNFINISHED
    objective: float | None = None
    """Its score, which is the value of its latest evaluation."""
    start: float | None = None
    """With `model.init`, its score before any training."""
    curve: list[float] = field(default_factory=list)
    """Its score at each of the `evaluation.count` marks that it has passed."""
    measures: Scores = field(default_factory=dict)
    """All of its latest evaluation."""
    excess: dict[str, float] = field(default_factory=dict)
    """By how much those lie beyond each limit."""
    last: WeightsEvaluation | None = None
    """The weights that it was complete with, which `last.safetensors` holds."""
    best: WeightsEvaluation | None = None
    """Its best weights, which `best.safetensors` holds."""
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
    """What the health check found in its first updates, by kind."""
    disqualified: str | None = None
    """What it had against a limit, in its latest evaluation or in the finals."""
    disqualified_in_finals: bool = False
    mlflow_run_id: str | None = None
    error: str | None = None
    machine_fault: bool = False
    """It failed by hanging or by losing its processes, so the next invocation tries it again."""
    running: bool = False
    retries: int = 0
    seed: int | None = None
    """In the finals, the training seed."""
    of_trial: int | None = None
    """In the finals, the trial whose settings it has. None for defaults that were no trial."""
    finals_objective: float | None = None
    """In the finals, its mean on the finals' traffic seeds."""
    dropped: bool = False
    """The user has taken it out. Its state is failed, but that says nothing of its settings."""
    again_as: int | None = None
    """The trial that takes its place."""
    taken_from: str | None = None
    """The sweep and the training that it was, if `extends` took it over."""
    replaced: bool = False
    """In the finals, its weights were lost before they were scored, and another takes its place."""
    needs_rescoring: bool = False
    """An earlier release scored it wrongly, so it has no score until its weights are run again."""
    rescored: bool = False
    """Its scores are of the weights that it had kept. Its earlier curve no longer counts."""

    @property
    def scored(self) -> WeightsEvaluation | None:
        """Return the weights that it is scored by: its last, or in format 1 its best."""
        return self.last or self.best

    @property
    def cpus(self) -> int:
        return max(1, sum(1 + len(learner["runners"]) for learner in self.learners))

    @property
    def label(self) -> str:
        return f"{'trial' if self.stage == SEARCH else 'final'} {self.number}"


class Row(NamedTuple):
    """Metrics at one step count."""

    steps: int
    time: float
    metrics: dict[str, float]
