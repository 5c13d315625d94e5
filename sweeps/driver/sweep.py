"""One sweep, from its ledger as it stands to its verdict."""

import math
import time
from collections.abc import Callable
from typing import Any

from sweeps.config.definition import Definition
from sweeps.driver.machines import Machines
from sweeps.driver.outcome import Outcome, score_key
from sweeps.driver.stopping import StopWatch
from sweeps.errors import SweepFailed
from sweeps.problems import Problem, Scores
from sweeps.report.diagnosis import diagnose
from sweeps.search.finals import choose_finalists
from sweeps.search.forecast import Forecast
from sweeps.search.ledger import Ledger, open_storage
from sweeps.search.stage import Entry, Stage, search_entries, trial_config
from sweeps.store.result import COMPLETE, FINALS, SEARCH, UNFINISHED, Result, TrialRecord
from sweeps.store.run_folder import RunFolder
from sweeps.tracking.recorder import Recorders
from sweeps.training.messages import Episode
from sweeps.training.seeds import finals_seeds

_REFRESH_EVERY_S = 1.0


class Sweep:
    def __init__(
        self,
        definition: Definition,
        problem: Problem,
        folder: RunFolder,
        result: Result,
        recorders: Recorders,
        stop: StopWatch,
    ) -> None:
        self._definition, self._problem, self._folder = definition, problem, folder
        self._result, self._recorders, self._stop = result, recorders, stop
        self._storage = open_storage(folder.ledger)
        self._outcome = Outcome(definition, problem, folder, result)
        self._machines = Machines(definition.config.cluster, problem, self._tick, recorders.note)
        self._forecast = Forecast()
        self._refreshed = 0.0
        self._seconds_before: dict[str, float] = {}
        ledger = self._ledger(SEARCH)
        result.trials = list(ledger.records)
        self._search = self._stage(
            ledger, result.trials, search_entries(definition, len(result.trials))
        )
        self._finals_ledger = self._ledger(FINALS) if definition.has_finals else None
        result.budget = definition.budget | {"trials": max(definition.trials, len(result.trials))}

    def run(self) -> None:
        """Each part does only what the run folder does not hold yet, so this also resumes."""
        outcome = self._outcome
        with self._machines:
            try:
                self._score_baselines()
                self._train(self._search)
                outcome.crown_search()
                if self._finals_ledger is not None:
                    self._run_finals(self._finals_ledger)
                self._map_roads()
                self._finish_episodes()
            finally:
                self._measure_usage()
                self._result.diagnosis = diagnose(self._result, self._definition.config)
                if self._result.verdict is None:
                    outcome.crown_search()

    def _run_finals(self, ledger: Ledger) -> None:
        config, result, outcome = self._definition.config, self._result, self._outcome
        finalists = choose_finalists(self._definition, result)
        wanted = [
            (finalist.params, seed)
            for seed in finals_seeds(config.seed, config.finals.seeds)
            for finalist in finalists
        ]
        # After a top-up, settings that are still among the best keep their trainings.
        result.finals = [r for r in ledger.records if (r.params, r.seed) in wanted]
        known = [(record.params, record.seed) for record in result.finals]
        result.budget["finals"] = len(wanted)
        entries: list[Entry] = [entry for entry in wanted if entry not in known]
        self._train(self._stage(ledger, result.finals, entries))
        self._score([episode for record in result.finals for episode in self._episodes(record)])
        self._finish_episodes()
        outcome.crown_finals(finalists)

    def _episodes(self, record: TrialRecord) -> list[Episode]:
        """What is left to score of a final's best weights."""
        missing = self._outcome.scores.missing(score_key(record), self._outcome.finals_seeds)
        if record.state != COMPLETE or not missing:
            return []
        best = self._folder.trial(record.stage, record.number).load_best()
        if best is None:
            raise SweepFailed(
                f"The weights of {record.label} are missing or damaged in {self._folder.path}. "
                "Restore them, or run with finals.enabled=false."
            )
        config = trial_config(self._definition, record)
        return [Episode(score_key(record), seed, config, best[0]) for seed in missing]

    def _score_baselines(self) -> None:
        outcome, config = self._outcome, self._definition.baseline_config
        outcome.summarise_baselines(outcome.search_seeds)
        for seeds in (outcome.search_seeds, outcome.finals_seeds * self._definition.has_finals):
            for name in self._problem.baselines:
                self._score([Episode(name, s, config) for s in outcome.scores.missing(name, seeds)])

    def _score(self, episodes: list[Episode]) -> None:
        def done(episode: Episode, scores: Scores) -> None:
            outcome, metric = self._outcome, self._problem.objective.metric
            if not math.isfinite(scores[metric]):
                raise SweepFailed(
                    f"The {metric} of {episode.name} on seed {episode.seed} is {scores[metric]}."
                )
            outcome.scores.add(episode.name, episode.seed, scores)
            if not self._result.baselines:
                outcome.summarise_baselines(outcome.search_seeds)

        self._add_episodes("score", episodes, done)

    def _map_roads(self) -> None:
        """Where time is lost today and under the policy, for the report."""
        episodes, watched = self._outcome.unmapped(), {}

        def done(episode: Episode, watcher: Any) -> None:
            watched[episode.name] = watcher
            if len(watched) == len(episodes):
                self._outcome.save_map({each.name: watched[each.name] for each in episodes})

        self._add_episodes("watch", episodes, done)

    def _add_episodes(
        self, method: str, episodes: list[Episode], done: Callable[[Episode, Any], None]
    ) -> None:
        """They run beside the trials, and at the latest in `_finish_episodes`."""
        if episodes:
            self._start_machines(self._search.remaining)
            self._machines.episodes.add(method, episodes, done)

    def _finish_episodes(self) -> None:
        if self._machines.plan is not None:
            self._machines.episodes.finish(self._tick)

    def _train(self, stage: Stage) -> None:
        if stage.remaining:
            self._start_machines(stage.remaining)
            self._machines.train(stage)

    def _start_machines(self, trials: int) -> None:
        if self._machines.plan is None:
            self._check_stop()
            self._seconds_before = self._seconds()
            self._result.plan = self._machines.start(max(1, trials), self._stop).to_json()
            self._result.usage = None
            self._recorders.begin(self._result)

    def _ledger(self, stage: str) -> Ledger:
        return Ledger(self._storage, stage, self._definition, self._problem.objective)

    def _stage(self, ledger: Ledger, records: list[TrialRecord], entries: list[Entry]) -> Stage:
        return Stage(
            ledger,
            records,
            entries,
            self._definition,
            self._problem.objective,
            self._folder,
            self._changed,
            self._recorders.note,
        )

    def _changed(self, record: TrialRecord) -> None:
        if record.stage == SEARCH and record.state != UNFINISHED:
            self._outcome.crown_search()
        elif record.stage == FINALS:
            self._score(self._episodes(record))
        self._recorders.changed(record)

    def _tick(self) -> None:
        self._check_stop()
        if time.monotonic() - self._refreshed >= _REFRESH_EVERY_S:
            self._refreshed = time.monotonic()
            result = self._result
            left_s = result.time_left_s = self._forecast.time_left_s(result, self._refreshed)
            result.expected_s = left_s and round(self._stop.elapsed_s + left_s)
            result.diagnosis = diagnose(result, self._definition.config)
            self._recorders.refresh(self._result)

    def _check_stop(self) -> None:
        self._stop.check(self._definition.config.budget.minutes, self._folder.stop_request)

    def _seconds(self) -> dict[str, float]:
        records = [
            *self._result.trials,
            *(self._finals_ledger.records if self._finals_ledger else ()),
        ]
        return {key: sum(r.seconds.get(key, 0.0) for r in records) for key in ("cpu", "gpu")}

    def _measure_usage(self) -> None:
        if self._machines.plan is not None and self._result.plan is not None:
            wall_s, total = self._machines.elapsed_s, self._result.plan["total"]
            spent = {
                key: value - self._seconds_before[key] for key, value in self._seconds().items()
            }
            self._result.usage = {
                "wall_s": wall_s,
                "cpus_busy": (spent["cpu"] + self._machines.episodes.cpu_s) / wall_s,
                "gpus_busy": spent["gpu"] / wall_s,
                **total,
            }
