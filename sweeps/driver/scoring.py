"""Ordering the episodes that the conclusions still need, and filing what comes back."""

import contextlib
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable
from typing import Any

from sweeps.config.secrets import without_secrets
from sweeps.driver.run_state import RunState
from sweeps.driver.trial_progress import finite_scores
from sweeps.driver.warm_start import initial_weights
from sweeps.errors import SweepFailed
from sweeps.evaluation.controllers import ControllerSpec
from sweeps.evaluation.sweep_state import SweepState
from sweeps.logs import omit_on_failure
from sweeps.problems import Scores, mean_of
from sweeps.storage.checkpoints import ScoredWeights, Weights
from sweeps.storage.files import DamagedFile, read_json, write_json
from sweeps.storage.policy import SavedPolicy
from sweeps.storage.records import FAILED, FINALS, Row, TrialRecord, WeightsEvaluation
from sweeps.storage.scores import ScoreKey
from sweeps.training.evaluator import (
    Episode,
    EpisodeRequest,
    EpisodeResult,
    required_episode,
    score_episode,
    watch_episode,
)
from sweeps.training.messages import Fault
from traffic_env.recording import EpisodeRecorder

logger = logging.getLogger(__name__)

_MAP = "The report's map"


class EpisodeScorer:
    """`request` has an episode run, now or later."""

    def __init__(
        self,
        run_state: RunState,
        request: Callable[[EpisodeRequest], None],
    ) -> None:
        self._run_state, self._request = run_state, request
        self._ordered: set[ScoreKey] = set()

    def request_missing(self, sweep_state: SweepState, only_baselines: bool = False) -> None:
        for key, spec in sweep_state.unscored().items():
            if key not in self._ordered and not (only_baselines and spec.record):
                self._ordered.add(key)
                episode = self._episode(spec, key.case.seed)
                done = functools.partial(self._file, key, episode)
                self._request(required_episode(score_episode, episode, done))

    def replace_lost_weights(self) -> None:
        """A training that is yet to be scored needs its weights.

        Without them a final is trained anew, and a trial does without the run-off.
        """
        run_state = self._run_state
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
                "may change."
            )

    def request_map(self, policy: SavedPolicy) -> None:
        """Order the episodes for the report's map. If one fails, the sweep goes on without it."""
        protocol, path = self._run_state.protocol, self._run_state.folder.roads
        of = {"of": policy.origin.run, "weights": policy.weights.digest()}
        with contextlib.suppress(FileNotFoundError, DamagedFile):
            drawn = read_json(path)
            if all(drawn.get(key, value) == value for key, value in of.items()):
                return
        path.unlink(missing_ok=True)
        today, seed = protocol.baseline(protocol.baselines[0], {}), protocol.finals_seeds[0]
        trained = protocol.definition.trial_config(policy.origin.params)
        episodes = [Episode(today.name, seed, today.config)]
        episodes.append(Episode("policy", seed, trained, policy.weights))
        watched: dict[str, EpisodeRecorder] = {}

        def done(name: str, outcome: EpisodeResult) -> None:
            watched[name] = outcome.value
            if len(watched) == len(episodes):
                with omit_on_failure(_MAP):
                    in_order = {episode.name: watched[episode.name] for episode in episodes}
                    write_json(path, of | _drawings(in_order))

        def failed(fault: Fault) -> None:
            logger.warning(
                f"{_MAP} is left out, and the results stand. {without_secrets(fault.error)}"
            )

        for episode in episodes:
            self._request(
                EpisodeRequest(
                    watch_episode, episode, functools.partial(done, episode.name), failed
                )
            )

    def _episode(self, spec: ControllerSpec, seed: int) -> Episode:
        if spec.record is None:
            return Episode(spec.name, seed, spec.config, tuned=spec.controller_key.tuned)
        if (weights := self._run_state.weights(spec.record, spec.record.scored)) is None:
            raise SweepFailed(
                f"The weights of {spec.name} are missing or damaged in "
                f"{self._run_state.folder.path}. The same command trains it again."
            )
        return Episode(spec.name, seed, spec.config, weights)

    def _file(self, key: ScoreKey, episode: Episode, scores: Scores) -> None:
        metric = self._run_state.protocol.objective.metric
        if not math.isfinite(scores[metric]):
            raise SweepFailed(
                f"The {metric} of {episode.name} on seed {episode.seed} is {scores[metric]}."
            )
        self._run_state.add_score(key, scores)
        if (
            key.controller_key.baseline in self._run_state.protocol.baseline_spaces
        ):  # Its tuning may go on.
            self.request_missing(self._run_state.sweep_state(), only_baselines=True)


def _drawings(watched: dict[str, EpisodeRecorder]) -> dict[str, Any]:
    return {
        "shapes": next(iter(watched.values())).roads,
        "lost_s": {name: each.lost_s for name, each in watched.items()},
        "lights": {name: each.phase_use for name, each in watched.items()},
        "time_space": {
            name: vars(each.time_space) for name, each in watched.items() if each.time_space
        },
    }


class Rescoring:
    """Runs one training's kept weights on the search's seeds, and then amends its record.

    A training keeps its best weights, its last if it is complete, and its start if it has one.
    """

    def __init__(self, run_state: RunState, record: TrialRecord) -> None:
        self._run_state, self._record = run_state, record
        self._config = run_state.protocol.definition.trial_config(record.params, record.seed)
        kept = ((each, run_state.weights(record, each)) for each in (record.best, record.last))
        self._weights: dict[int, Weights] = {e.steps: found for e, found in kept if e and found}
        """By the step that they are of."""
        if start := initial_weights(self._config, run_state.folder.path):
            self._weights[0] = start
        self._episodes: dict[tuple[int, int], Scores] = {}

    def request_episodes(self, request: Callable[[EpisodeRequest], None]) -> None:
        for steps, weights in self._weights.items():
            for seed in self._run_state.protocol.search_seeds:
                episode = Episode(self._record.label, seed, self._config, weights)
                request(
                    required_episode(
                        score_episode, episode, functools.partial(self._file, steps, seed)
                    )
                )
        self._amend_if_scored()

    def _file(self, steps: int, seed: int, scores: Scores) -> None:
        self._episodes[steps, seed] = scores
        self._amend_if_scored()

    def _amend_if_scored(self) -> None:
        record = dataclasses.replace(self._record, needs_rescoring=False)
        if len(self._episodes) == len(self._weights) * len(self._run_state.protocol.search_seeds):
            self._run_state.replace_record(self._with_scores(record) if self._weights else record)

    def _with_scores(self, record: TrialRecord) -> TrialRecord:
        """Write the weights' files again with their new scores, and return the record of them."""
        run_state, files = (
            self._run_state,
            self._run_state.folder.trial(record.stage, record.number),
        )
        objective, scores, scored = run_state.sweep_state().search_objective, {}, {}
        for steps, weights in sorted(self._weights.items()):
            means = mean_of(
                [self._episodes[steps, seed] for seed in run_state.protocol.search_seeds]
            )
            scores[steps] = finite_scores(means)
            value, breach = means[objective.metric], objective.breach(means)
            scored[steps] = ScoredWeights(
                weights, WeightsEvaluation(weights.digest(), steps, value, breach)
            )
            metrics = {f"eval/{key}": value for key, value in scores[steps].items()}
            files.extend_history([Row(steps, time.time(), metrics)])
        latest = scored[max(scored)].evaluated
        # Without last weights, the best ones stand for a training, and must stay what they are.
        choice = scored.values() if record.last else [scored[max(scored)]]
        best = min(choice, key=lambda each: each.evaluated.standing(objective))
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
