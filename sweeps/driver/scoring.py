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
from sweeps.driver.run_state import Books
from sweeps.driver.trial_progress import finite_scores
from sweeps.driver.warm_start import first_weights
from sweeps.errors import SweepFailed
from sweeps.evaluation.controllers import Entrant
from sweeps.evaluation.sweep_state import Account
from sweeps.logs import left_out_on_failure
from sweeps.problems import Scores, mean_of
from sweeps.storage.checkpoints import ScoredWeights, Weights
from sweeps.storage.files import Damaged, read_json, write_json
from sweeps.storage.policy import SavedPolicy
from sweeps.storage.records import FAILED, FINALS, Evaluated, Row, TrialRecord
from sweeps.storage.scores import ScoreKey
from sweeps.training.evaluator import (
    Episode,
    Order,
    Outcome,
    indispensable,
    score_episode,
    watch_episode,
)
from sweeps.training.messages import Fault
from traffic_env.recording import EpisodeRecorder

logger = logging.getLogger(__name__)

_MAP = "The report's map"


class Scoring:
    """`order` has an episode run, now or later."""

    def __init__(
        self,
        books: Books,
        order: Callable[[Order], None],
    ) -> None:
        self._books, self._order = books, order
        self._ordered: set[ScoreKey] = set()

    def order_missing(self, account: Account, only_baselines: bool = False) -> None:
        for key, entrant in account.unscored().items():
            if key not in self._ordered and not (only_baselines and entrant.record):
                self._ordered.add(key)
                episode = self._episode(entrant, key.case.seed)
                done = functools.partial(self._file, key, episode)
                self._order(indispensable(score_episode, episode, done))

    def replace_the_lost(self) -> None:
        """A training that is yet to be scored needs its weights.

        Without them a final is trained anew, and a trial does without the run-off.
        """
        books = self._books
        records = (entrant.record for entrant in books.account().unscored().values())
        for stage, number in sorted({(each.stage, each.number) for each in records if each}):
            record = books.ledgers[stage][number]
            if books.weights(record, record.scored) is not None:
                continue
            if stage == FINALS:
                books.amend(dataclasses.replace(record, replaced=True))
                then = "another training takes its place"
            else:
                books.amend(dataclasses.replace(record, last=None))
                then = "the finalists are chosen without a run-off"
            logger.warning(
                f"The weights of {record.label} are missing or damaged, so {then}, and the verdict "
                "may change."
            )

    def order_map(self, policy: SavedPolicy) -> None:
        """Order the episodes for the report's map. If one fails, the sweep goes on without it."""
        contest, path = self._books.contest, self._books.folder.roads
        of = {"of": policy.origin.run, "weights": policy.weights.digest()}
        with contextlib.suppress(FileNotFoundError, Damaged):
            drawn = read_json(path)
            if all(drawn.get(key, value) == value for key, value in of.items()):
                return
        path.unlink(missing_ok=True)
        today, seed = contest.baseline(contest.baselines[0], {}), contest.finals_seeds[0]
        trained = contest.definition.trial_config(policy.origin.params)
        episodes = [Episode(today.name, seed, today.config)]
        episodes.append(Episode("policy", seed, trained, policy.weights))
        watched: dict[str, EpisodeRecorder] = {}

        def done(name: str, outcome: Outcome) -> None:
            watched[name] = outcome.value
            if len(watched) == len(episodes):
                with left_out_on_failure(_MAP):
                    in_order = {episode.name: watched[episode.name] for episode in episodes}
                    write_json(path, of | _drawings(in_order))

        def failed(fault: Fault) -> None:
            logger.warning(
                f"{_MAP} is left out, and the results stand. {without_secrets(fault.error)}"
            )

        for episode in episodes:
            self._order(
                Order(watch_episode, episode, functools.partial(done, episode.name), failed)
            )

    def _episode(self, entrant: Entrant, seed: int) -> Episode:
        if entrant.record is None:
            return Episode(entrant.name, seed, entrant.config, tuned=entrant.contender.tuned)
        if (weights := self._books.weights(entrant.record, entrant.record.scored)) is None:
            raise SweepFailed(
                f"The weights of {entrant.name} are missing or damaged in "
                f"{self._books.folder.path}. The same command trains it again."
            )
        return Episode(entrant.name, seed, entrant.config, weights)

    def _file(self, key: ScoreKey, episode: Episode, scores: Scores) -> None:
        metric = self._books.contest.objective.metric
        if not math.isfinite(scores[metric]):
            raise SweepFailed(
                f"The {metric} of {episode.name} on seed {episode.seed} is {scores[metric]}."
            )
        self._books.add_score(key, scores)
        if key.contender.baseline in self._books.contest.knobs:  # Its tuning may go on.
            self.order_missing(self._books.account(), only_baselines=True)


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

    def __init__(self, books: Books, record: TrialRecord) -> None:
        self._books, self._record = books, record
        self._config = books.contest.definition.trial_config(record.params, record.seed)
        kept = ((each, books.weights(record, each)) for each in (record.best, record.last))
        self._weights: dict[int, Weights] = {e.steps: found for e, found in kept if e and found}
        """By the step that they are of."""
        if start := first_weights(self._config, books.folder.path):
            self._weights[0] = start
        self._episodes: dict[tuple[int, int], Scores] = {}

    def order_episodes(self, order: Callable[[Order], None]) -> None:
        for steps, weights in self._weights.items():
            for seed in self._books.contest.search_seeds:
                episode = Episode(self._record.label, seed, self._config, weights)
                order(
                    indispensable(
                        score_episode, episode, functools.partial(self._file, steps, seed)
                    )
                )
        self._amend_if_scored()

    def _file(self, steps: int, seed: int, scores: Scores) -> None:
        self._episodes[steps, seed] = scores
        self._amend_if_scored()

    def _amend_if_scored(self) -> None:
        record = dataclasses.replace(self._record, needs_rescoring=False)
        if len(self._episodes) == len(self._weights) * len(self._books.contest.search_seeds):
            self._books.amend(self._with_scores(record) if self._weights else record)

    def _with_scores(self, record: TrialRecord) -> TrialRecord:
        """Write the weights' files again with their new scores, and return the record of them."""
        books, files = self._books, self._books.folder.trial(record.stage, record.number)
        objective, scores, scored = books.account().search_objective, {}, {}
        for steps, weights in sorted(self._weights.items()):
            means = mean_of([self._episodes[steps, seed] for seed in books.contest.search_seeds])
            scores[steps] = finite_scores(means)
            value, breach = means[objective.metric], objective.breach(means)
            scored[steps] = ScoredWeights(
                weights, Evaluated(weights.digest(), steps, value, breach)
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
