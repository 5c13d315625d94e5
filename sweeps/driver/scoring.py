"""This module requests the episodes that a sweep's conclusions need, and stores their results.

These are the episodes of the baselines, the run-off, fine-tuning and the finals, and those that
score stored weights again. A trial's own evaluations are in `trial_progress.py`.
"""

import dataclasses
import functools
import logging
import math
import time
from collections import Counter
from collections.abc import Callable

from sweeps.driver.run_state import RunState
from sweeps.driver.trial_progress import finite_scores
from sweeps.driver.warm_start import initial_weights
from sweeps.errors import SweepFailed
from sweeps.evaluation.controllers import ControllerSpec
from sweeps.evaluation.sweep_state import SweepState
from sweeps.problems import Scores, mean_of
from sweeps.storage.checkpoints import ScoredWeights, Weights
from sweeps.storage.policy import SavedPolicy
from sweeps.storage.records import FAILED, FINALS, MetricsRow, TrialRecord, WeightsEvaluation
from sweeps.storage.scores import ScoreKey
from sweeps.training import evaluator
from sweeps.training.evaluator import Episode, EpisodeRequest, EpisodeResult

logger = logging.getLogger(__name__)


class EpisodeScorer:
    """An EpisodeScorer requests the episodes that the verdict still needs.

    `request` is the function that has an episode run, either at once or later.
    """

    def __init__(self, run_state: RunState, request: Callable[[EpisodeRequest], None]) -> None:
        self._run_state, self._request = run_state, request
        self._requested: set[ScoreKey] = set()
        self._unfinished: Counter[tuple[str, int]] = Counter()
        """How many requested episodes have not ended, by the controller's name and traffic seed."""
        self._ended, self._total_s = 0, 0.0

    @property
    def mean_episode_s(self) -> float | None:
        """Return the mean wall time of the episodes that have ended, or None if none has."""
        return self._total_s / self._ended if self._ended else None

    def request_missing(self, sweep_state: SweepState, only_baselines: bool = False) -> None:
        """Request each episode that the sweep needs, unless it is scored or requested already.

        With `only_baselines`, the episodes of trained policies are left out.
        """
        for key, spec in sweep_state.unscored().items():
            if not (only_baselines and spec.record):
                self._request_once(key, spec)

    def request_delivered(self, policy: SavedPolicy) -> None:
        """Request the finals' episodes of the very weights in `policy/`, where they are missing."""
        sweep_state, protocol = self._run_state.sweep_state(), self._run_state.protocol
        spec = sweep_state.delivered
        if spec and spec.controller.weights == policy.weights.digest():
            for key in (protocol.key(spec, seed) for seed in protocol.finals_seeds):
                if key not in sweep_state.scores:
                    self._request_once(key, spec)

    def replace_lost_weights(self) -> None:
        """Work around each training that still has to be scored but whose weights are lost.

        A training of the finals is replaced by a new one. For a trial of the search, the finalists
        are chosen without a run-off, the extra episodes that separate trials with close scores.
        Fine-tuning starts from the next best trial's weights.
        """
        run_state = self._run_state
        while (finetuning := run_state.sweep_state().finetuning) and finetuning.episodes():
            if run_state.weights_of(finetuning.start):
                return
            run_state.replace_record(dataclasses.replace(finetuning.record, best=None))
            logger.warning(
                f"The best weights of {finetuning.record.label} are missing or damaged, so "
                "fine-tuning starts from those of the next best trial, if there is one. To train "
                f"it again, add --rerun {finetuning.record.number}."
            )
        if finetuning:
            return
        records = (spec.record for spec in run_state.sweep_state().unscored().values())
        for stage, number in sorted({(each.stage, each.number) for each in records if each}):
            record = run_state.stores[stage][number]
            if run_state.weights(record, record.scored) is not None:
                continue
            if stage == FINALS:
                run_state.replace_record(dataclasses.replace(record, replaced=True))
                then = "another training takes its place"
            else:
                run_state.replace_record(dataclasses.replace(record, last=None))
                then = "the finalists are chosen without a run-off"
            logger.warning(
                f"The weights of {record.label} are missing or damaged, so {then}, and the verdict "
                "may change. Replace any figures that you have copied."
            )

    def _request_once(self, key: ScoreKey, spec: ControllerSpec) -> None:
        """Request the episode of a controller that is stored under `key`, unless that is done."""
        if key not in self._requested:
            self._requested.add(key)
            episode = self._episode(spec, key.episode_key.seed)
            self._unfinished[episode.name, episode.seed] += 1
            done = functools.partial(self._on_episode, key, episode)
            self._request(evaluator.required_episode(evaluator.score_episode, episode, done))

    def _episode(self, spec: ControllerSpec, seed: int) -> Episode:
        """Describe an episode on the traffic `seed` for `spec`, a baseline or a trained policy.

        A policy's weights are loaded into the `Episode`. `SweepFailed` is raised if they are lost.
        """
        if spec.record is None:
            return Episode(spec.name, seed, spec.config, tuned=spec.controller.tuned)
        if (weights := self._run_state.weights_of(spec)) is None:
            raise SweepFailed(
                f"The weights of {spec.name} are missing or damaged in "
                f"{self._run_state.folder.path}. The same command trains it again."
            )
        return Episode(spec.name, seed, spec.config, weights)

    def _on_episode(self, key: ScoreKey, episode: Episode, result: EpisodeResult) -> None:
        """Store an ended episode's scores under `key`, its controller and traffic.

        If the objective is not finite, raise `SweepFailed`, which names `episode`. The last episode
        of a round of tuning also requests the next round.
        """
        protocol, scores = self._run_state.protocol, result.value
        metric = protocol.objective.metric
        if not math.isfinite(scores[metric]):
            raise SweepFailed(
                f"The {metric} of {episode.name} on seed {episode.seed} is {scores[metric]}."
            )
        self._run_state.add_score(key, scores)
        self._ended, self._total_s = self._ended + 1, self._total_s + result.wall_s
        self._unfinished[episode.name, episode.seed] -= 1
        finetunes = protocol.definition.finetunes
        is_tuned = finetunes or key.controller.baseline in protocol.baseline_spaces
        if is_tuned and not self._unfinished[episode.name, episode.seed]:
            self.request_missing(self._run_state.sweep_state(), only_baselines=not finetunes)


class Rescoring:
    """A Rescoring scores a training's stored weights again, and then corrects its record.

    The episodes use the search's traffic seeds. The stored weights are the training's best, its
    last if it is complete, and those of its initial policy if it has one.
    """

    def __init__(self, run_state: RunState, record: TrialRecord) -> None:
        self._run_state, self._record = run_state, record
        self._config = run_state.protocol.definition.trial_config(record.params, record.seed)
        kept = ((each, run_state.weights(record, each)) for each in (record.best, record.last))
        self._weights: dict[int, Weights] = {e.steps: found for e, found in kept if e and found}
        """The weights to score, by their step count."""
        if start := initial_weights(self._config, run_state.folder.path):
            self._weights[0] = start
        self._episodes: dict[tuple[int, int], Scores] = {}

    def request_episodes(self, request: Callable[[EpisodeRequest], None]) -> None:
        """Request episodes that score the training's stored weights on each seed of the search.

        The training's record gets its new scores when the last of the episodes has ended.
        """
        for steps, weights in self._weights.items():
            for seed in self._run_state.protocol.search_seeds:
                episode = Episode(self._record.label, seed, self._config, weights)
                done = functools.partial(self._on_episode, steps, seed)
                request(evaluator.required_episode(evaluator.score_episode, episode, done))
        self._update_if_scored()

    def _on_episode(self, steps: int, seed: int, result: EpisodeResult) -> None:
        """Keep the scores that the weights from step `steps` got on one traffic seed.

        If no other episode is outstanding, the training's record is saved with its new scores.
        """
        self._episodes[steps, seed] = result.value
        self._update_if_scored()

    def _update_if_scored(self) -> None:
        """Save the training's record with its new scores, if all rescoring episodes have ended."""
        record = dataclasses.replace(self._record, needs_rescoring=False)
        if len(self._episodes) == len(self._weights) * len(self._run_state.protocol.search_seeds):
            self._run_state.replace_record(self._with_scores(record) if self._weights else record)

    def _with_scores(self, record: TrialRecord) -> TrialRecord:
        """Save a training's best and last weights with their new scores, and return its new record.

        The scores are also added to the training's history.
        """
        run_state = self._run_state
        files = run_state.folder.trial(record.stage, record.number)
        objective, scores, scored = run_state.sweep_state().search_objective, {}, {}
        seeds = run_state.protocol.search_seeds
        for steps, weights in sorted(self._weights.items()):
            means = mean_of([self._episodes[steps, seed] for seed in seeds])
            scores[steps] = finite_scores(means)
            value, violation = means[objective.metric], objective.violation(means)
            evaluated = WeightsEvaluation(weights.digest(), steps, value, violation)
            scored[steps] = ScoredWeights(weights, evaluated)
            metrics = {f"eval/{key}": value for key, value in scores[steps].items()}
            files.extend_history([MetricsRow(steps, time.time(), metrics)])
        latest = scored[max(scored)].evaluated
        # A training without last weights is scored by its best, so those must not be swapped.
        choice = scored.values() if record.last else [scored[max(scored)]]
        best = min(choice, key=lambda each: each.evaluated.sort_key(objective))
        files.save_best(best)
        has_last = record.last is not None and record.last.steps in scored
        if has_last:
            files.save_last(scored[latest.steps])
        return dataclasses.replace(
            record,
            objective=None if record.state == FAILED else latest.objective,
            start=scored[0].evaluated.objective if 0 in scored else None,
            measures=scores[latest.steps],
            excess={each.measure: each.excess(scores[latest.steps]) for each in objective.limits},
            disqualified=latest.disqualified,
            best=best.evaluated,
            last=latest if has_last else record.last,
        )
