"""This module works out how far fine-tuning has come, and which weights it delivers.

Fine-tuning follows the search. It takes the best weights of any trial, and moves a few of them with
CMA-ES to improve the sweep's own objective. The module reads no files and runs nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sweeps.config.sweep_config import setting_of
from sweeps.evaluation.controllers import ControllerSpec, EvaluationProtocol
from sweeps.evaluation.evolution import Axis, Evolution, Schedule
from sweeps.evaluation.finals import FinalistProgress
from sweeps.evaluation.tunable_weights import phase_scales, weight_scales
from sweeps.evaluation.verdict import ScoreTable
from sweeps.evaluation.verdict_text import FINE_TUNED
from sweeps.problems import Objective, Scores, mean_of
from sweeps.search.next_trials import Finalist
from sweeps.storage.records import FAILED, TrialRecord
from sweeps.storage.result import FinetuningResult, TuningPoint
from sweeps.storage.scores import ScoreKey

_SIZE_PER_ROUND = 2.8
"""This divides 216 episodes into 9 rounds of 24. Smaller rounds follow the noise too much."""
_EVALUATIONS = 3


class TunedWeights(NamedTuple):
    """A TunedWeights holds weights that fine-tuning may deliver, and their score in the search."""

    episodes: int
    """The episodes of fine-tuning that gave these weights, which are 0 for its start."""
    spec: ControllerSpec
    objective: float


def by_best_weights(trials: Sequence[TrialRecord], objective: Objective) -> list[TrialRecord]:
    """Return the runs that have not failed, sorted by the score of their best weights."""
    keyed = [(t.best.sort_key(objective), t) for t in trials if t.best and t.state != FAILED]
    return [trial for _, trial in sorted(keyed, key=lambda entry: entry[0])]


@dataclass(frozen=True)
class Finetuning:
    """A Finetuning is the state of the stage that tunes the best weights of the trial `record`."""

    protocol: EvaluationProtocol
    record: TrialRecord
    scores: Mapping[ScoreKey, Scores]
    is_cut: bool = False
    """Whether a deadline allows only the rounds that have begun."""

    @cached_property
    def start(self) -> ControllerSpec:
        """Return the controller that plays the trial's best weights as they are."""
        return self.protocol.best_of(self.record)

    @cached_property
    def evolution(self) -> Evolution:
        """Return the state of CMA-ES, whose parameters are offsets to the tunable weights."""
        protocol, signals = self.protocol, self.protocol.signals(self.start)
        features, episodes = signals.features(), protocol.definition.config.finetune.episodes
        scales = weight_scales(features) | phase_scales(features, signals.phase_ids(), episodes)
        return Evolution(
            protocol,
            self.scores,
            {name: Axis(0.0, scale) for name, scale in scales.items()},
            lambda offsets: protocol.best_of(self.record, offsets),
            Schedule.of(episodes, _SIZE_PER_ROUND, _EVALUATIONS),
            self.is_cut,
        )

    @cached_property
    def deliverable(self) -> list[TunedWeights]:
        """Return the evaluated weights that may be delivered, with the latest first.

        On the search's seeds, they keep the limits and do no worse than the start, unless the start
        breaks a limit. The latest are preferred to those with the best score, because all the
        rounds before them tell more than the few episodes of an evaluation.
        """
        start, protocol = self.record.best, self.protocol
        assert start is not None and start.objective is not None
        objective = protocol.objective_on(self.scores, protocol.search_seeds)
        deliverable = [] if start.disqualified else [TunedWeights(0, self.start, start.objective)]
        for episodes, spec, measures in self.evolution.evaluations:
            if measures and not objective.violation(measures):
                value = measures[objective.metric]
                if start.disqualified or objective.loss(value) <= objective.loss(start.objective):
                    deliverable.append(TunedWeights(episodes, spec, value))
        return deliverable[::-1]

    @cached_property
    def delivered(self) -> TunedWeights | None:
        """Return the latest weights that are not known to break a limit in the finals, if any."""
        return next((each for each in self.deliverable if not self._finals_violation(each)), None)

    @cached_property
    def winner(self) -> FinalistProgress | None:
        """Return the delivered weights as the only finalist, once the finals have scored them."""
        if not (self._is_in_finals and self.delivered):
            return None
        protocol, record = self.protocol, self.record
        row = protocol.episodes(self.scores, self.delivered.spec, protocol.finals_seeds)
        if row is None or protocol.objective_on(self.scores, protocol.finals_seeds).needs_existing:
            return None
        name = FINE_TUNED if self.delivered.episodes else record.label
        finalist = Finalist(name, setting_of(record.params), record.number)
        return FinalistProgress(finalist, 1, [], is_decided=True, table=[row], violation=None)

    @property
    def qualified(self) -> list[tuple[Finalist, ScoreTable]]:
        """Return the winner with its scores, if there is one, as `Finals.qualified` does."""
        winner = self.winner
        return [(winner.finalist, winner.table)] if winner and winner.table else []

    def episodes(self) -> list[tuple[ControllerSpec, int]]:
        """Return the episodes to score next: those of CMA-ES, or once it is over, the finals'.

        The finals score the start too, to show what fine-tuning gave.
        """
        if not (self._is_in_finals and self.delivered):
            return self.evolution.episodes()
        specs = (self.delivered.spec, self.start)
        return [(spec, seed) for spec in specs for seed in self.protocol.finals_seeds]

    def warnings(self) -> Iterator[str]:
        """Yield a warning if fine-tuning has ended and its last weights are not delivered."""
        evolution, delivered = self.evolution, self.delivered
        if not evolution.is_over or (delivered and delivered.episodes == evolution.episodes_done):
            return
        cause = "broke a limit or did worse than its start on the search's seeds"
        if self.deliverable and self.deliverable[0].episodes == evolution.episodes_done:
            cause = f"had {self._finals_violation(self.deliverable[0])} in the finals"
        held = "No weights keep the limits, so there is no policy/"
        if delivered:
            held = f"So policy/ holds the best weights of {self.record.label} as they are"
            if delivered.episodes:
                held = f"So policy/ holds the weights from after {delivered.episodes} episodes"
        yield f"Fine-tuning's last weights {cause}. {held}. More finetune.episodes may help."

    @property
    def _is_in_finals(self) -> bool:
        """Return whether the rounds have ended, and the sweep has finals to judge their result."""
        return self.evolution.is_over and self.protocol.definition.has_finals

    def _finals_violation(self, weights: TunedWeights) -> str | None:
        """Return a phrase for a limit that these weights broke on the finals' seeds, or None."""
        protocol = self.protocol
        row = protocol.episodes(self.scores, weights.spec, protocol.finals_seeds)
        objective = protocol.objective_on(self.scores, protocol.finals_seeds)
        return objective.violation(mean_of(row)) if row and not objective.needs_existing else None

    @cached_property
    def result(self) -> FinetuningResult:
        """Return the stage's entry for result.json."""
        evolution, start, metric = self.evolution, self.record.best, self.protocol.objective.metric
        assert start is not None and start.objective is not None
        scored = [TuningPoint(n, each[metric]) for n, _, each in evolution.evaluations if each]
        return FinetuningResult(
            trial=self.record.number,
            steps=start.steps,
            budget=self.protocol.definition.config.finetune.episodes,
            episodes=evolution.episodes_done,
            round_size=evolution.schedule.size,
            round_medians=tuple(evolution.medians),
            curve=(TuningPoint(0, start.objective), *scored),
            is_over=evolution.is_over,
            delivered_after=self.delivered.episodes if self.delivered else None,
            offsets=self.delivered.spec.controller.tuned if self.delivered else {},
        )
