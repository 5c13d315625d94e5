"""This module works out who is in the finals, how far the finals have come and what they need.

In the finals, the search's best settings and the defaults are trained again with new training
seeds, and scored on new traffic seeds. If the best trials are too close to rank, a run-off of extra
episodes first decides which of them enter. The module reads no files and runs nothing.
"""

import dataclasses
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sweeps.config.sweep_config import setting_of
from sweeps.evaluation.controllers import ControllerSpec, EvaluationProtocol
from sweeps.evaluation.verdict import ScoreTable, rank_finalists, undecided_finalists
from sweeps.problems import Scores, mean_of
from sweeps.search import next_trials
from sweeps.search.next_trials import (
    THE_DEFAULTS,
    Finalist,
    PendingSetting,
    has_pending_search_settings,
    setting_name,
)
from sweeps.search.pruners import as_losses, as_table, is_relative, leader_level_at
from sweeps.search.ranking import can_win, fingerprint, rank_settings
from sweeps.storage.records import COMPLETE, FAILED, UNFINISHED, TrialRecord
from sweeps.storage.result import Setting
from sweeps.storage.scores import ScoreKey

_RUN_OFF_WITHIN_STDS = 2.0
"""A trial in the run-off trails the last qualifier by at most this many times the noise."""
_MAX_EXTRA_IN_RUN_OFF = 3
"""How many more trials the run-off may have than there are places in the finals."""
_MAX_ALTERNATES = 2
_CLEAR_SHORTFALL = 0.15
"""A finalist falls short of an alternate only if it is worse by more than this fraction.

A trial near the top of the search was partly lucky, so any retraining is a little worse than it.
"""


@dataclass(frozen=True)
class DeadlineCuts:
    """A DeadlineCuts records the work that a sweep gave up in order to meet its deadline.

    It says whether the search ended before using its budget of trials. It also holds any caps on
    the finals' training seeds, and on the settings that may enter the finals late, and says whether
    fine-tuning ended early.
    """

    search: bool = False
    """Whether the search ended before it had used its budget of trials."""
    seeds: int | None = None
    """The maximum number of training seeds in the finals, or None if that was not cut."""
    reserves: int | None = None
    """The maximum number of alternates that may be promoted, or None if that was not cut."""
    finetuning: bool = False
    """Whether fine-tuning and the baselines' long tuning begin no further round."""


NO_CUTS = DeadlineCuts()


@dataclass(frozen=True)
class RunOff:
    """A RunOff picks the finalists once the search is over.

    Trials that are too close to rank get extra episodes, and are ranked by the mean over all their
    episodes. If no trials are that close, the search's ranking stands.
    """

    protocol: EvaluationProtocol
    trials: Sequence[TrialRecord]
    scores: Mapping[ScoreKey, Scores]

    def episodes(self) -> list[tuple[ControllerSpec, int]]:
        """Return the run-off's episodes, scored or not, each as a controller and a traffic seed."""
        specs = (self.protocol.trained(trial) for trial in self._close_trials)
        return [(spec, seed) for spec in specs for seed in self.protocol.run_off_seeds]

    def finalists(self) -> list[Finalist] | None:
        """Return the entrants of the finals: the search's best settings, and then the defaults.

        Return None until the extra episodes that rank close trials have been scored.
        """
        if self._ranked is None:
            return None
        defaults = self.protocol.definition.defaults
        tried = [setting for setting in self._settings if setting.params == defaults]
        first = min(tried, key=lambda setting: setting.trials[0]).best_trial if tried else None
        top = map(_as_finalist, self._ranked[: self._places])
        return [*top, Finalist(THE_DEFAULTS, defaults, first)]

    def means(self) -> dict[int, float]:
        """Return each run-off trial's mean score by trial number, best first.

        The result is empty until all episodes of the run-off have been scored.
        """
        close = [setting.best_trial for setting in self._ranked or ()][: len(self._close_trials)]
        return {n: self.protocol.objective.loss(self._losses[n] or 0.0) for n in close}

    def alternates(self) -> list[Setting]:
        """Return the fully trained settings that rank just below the finalists, best first.

        They may be promoted to the finals later. There are none if the user has set `finals.top` or
        `finals.margin=null`.
        """
        finals = self.protocol.definition.config.finals
        if finals.top or finals.margin is None:
            return []
        later = (self._ranked or [])[self._places :]
        return [setting for setting in later if setting.state == COMPLETE][:_MAX_ALTERNATES]

    @property
    def _places(self) -> int:
        """Return how many settings enter the finals besides the defaults."""
        return self.protocol.definition.config.finals.top or 1

    @cached_property
    def _losses(self) -> dict[int, float | None]:
        return {trial.number: self._loss(trial) for trial in self._close_trials}

    @cached_property
    def _ranked(self) -> list[Setting] | None:
        """Return the settings that may enter the finals, best first, with close ones reranked.

        Close settings are ordered with the help of extra episodes. Return None until those are
        scored.
        """
        losses = self._losses
        if None in losses.values():
            return None
        close = [setting for setting in self._eligible if setting.best_trial in losses]
        close.sort(key=lambda setting: losses[setting.best_trial] or 0.0)
        return close + [setting for setting in self._eligible if setting.best_trial not in losses]

    @cached_property
    def _settings(self) -> list[Setting]:
        """Return all settings as the search ranked them, ignoring limits broken in the finals.

        The finals' results must not change who the finalists are. Otherwise each run of the command
        would hold new finals.
        """
        as_searched = [
            dataclasses.replace(trial, disqualified=None) if trial.disqualified_in_finals else trial
            for trial in self.trials
        ]
        return rank_settings(self.protocol.definition, as_searched, self.protocol.objective)

    @cached_property
    def _eligible(self) -> list[Setting]:
        """Return the distinct settings that can win, best first, without the defaults."""
        distinct: dict[str, Setting] = {}
        for setting in filter(can_win, self._settings):
            if setting.params != self.protocol.definition.defaults:
                distinct.setdefault(fingerprint(setting.params), setting)
        return list(distinct.values())

    @cached_property
    def _close_trials(self) -> list[TrialRecord]:
        """Return the trials that need extra episodes to be ranked, or none if the order is clear.

        They are the trials that qualify for the finals, and those within the noise of the last
        qualifier.
        """
        definition, objective = self.protocol.definition, self.protocol.objective
        finals, by_number = definition.config.finals, {t.number: t for t in self.trials}
        if finals.margin is None or definition.is_replicated:
            return []
        complete = [by_number[s.best_trial] for s in self._eligible if s.state == COMPLETE]
        leading = complete[: self._places + _MAX_EXTRA_IN_RUN_OFF]
        if len(leading) <= self._places or not all(trial.last and trial.curve for trial in leading):
            return []
        table = as_table([trial.curve for trial in complete if trial.curve])
        losses, last = as_losses(table, objective), table.shape[1] - 1
        if leaders := leader_level_at(losses, max(0, last - 1), is_relative(table)):
            cutoff = losses[self._places - 1, last] + _RUN_OFF_WITHIN_STDS * leaders.noise
            leading = leading[: int((losses[:, last] <= cutoff).sum())]
        return leading if len(leading) > self._places else []

    def _loss(self, trial: TrialRecord) -> float | None:
        """Return a trial's mean score, signed so that less is better, or None until it is known.

        The mean is over the search's episodes and the extra ones that rank close trials.
        """
        protocol, objective = self.protocol, self.protocol.objective
        extra = protocol.episodes(self.scores, protocol.trained(trial), protocol.run_off_seeds)
        if extra is None:
            return None
        values = [trial.objective or 0.0] * len(protocol.search_seeds)
        values += [episode[objective.metric] for episode in extra]
        return objective.loss(sum(values) / len(values))


@dataclass(frozen=True)
class FinalistProgress:
    """A FinalistProgress holds one finalist's training runs and scores so far."""

    finalist: Finalist
    seeds: int
    """How many training seeds the finalist needs, as far as is known."""
    trainings: list[TrialRecord]
    is_decided: bool
    """Whether every training run has ended, and the complete ones have been scored."""
    table: ScoreTable | None
    """The finalist's scores, or None unless all its training runs are complete and scored."""
    violation: str | None
    """A phrase for the limit that the finalist broke, such as "collisions", or None."""


@dataclass(frozen=True)
class Finals:
    """This class works out the state of the finals from the trial records and the scores.

    The finals are a sequential test. Every finalist is trained on the seeds of the first interim
    analysis. After each analysis, only the leader and the finalists that may still beat it are
    trained on more seeds.
    """

    protocol: EvaluationProtocol
    trials: Sequence[TrialRecord]
    """The records of the search."""
    records: Sequence[TrialRecord]
    """The records of the finals."""
    scores: Mapping[ScoreKey, Scores]
    cuts: DeadlineCuts

    @cached_property
    def interim_seeds(self) -> list[int]:
        """Return the numbers of training seeds after which the finals check whether to stop.

        If a deadline has capped the number of seeds, none exceeds that cap.
        """
        planned, max_seeds = self.protocol.definition.interim_seeds, self.cuts.seeds
        if max_seeds is None:
            return planned
        return [n for n in planned if n <= max_seeds] or [max_seeds]

    @cached_property
    def run_off(self) -> RunOff | None:
        """Return the `RunOff`, which picks the finalists from the search's trials.

        Return None if the search is not over, or the finals train nothing again.
        """
        if not (self.protocol.definition.retrains and self.search_is_over):
            return None
        return RunOff(self.protocol, self.trials, self.scores)

    @cached_property
    def search_is_over(self) -> bool:
        """Return whether all trials of the search have ended, and no further one will begin."""
        if any(trial.state == UNFINISHED for trial in self.trials):
            return False
        definition = self.protocol.definition
        return self.cuts.search or not has_pending_search_settings(definition, self.trials)

    @cached_property
    def promoted(self) -> list[Finalist]:
        """Return the search's next best settings that enter the finals late, as alternates.

        An alternate enters if every finalist before it has failed, has broken a limit, or is
        clearly worse than the alternate's own trial.
        """
        if not (self.run_off and (finalists := self.run_off.finalists())):
            return []
        promoted: list[Finalist] = []
        for alternate in self.run_off.alternates()[: self.cuts.reserves]:
            entered = (*finalists, *promoted)
            progresses = [self._progress_of(each, self.interim_seeds[0]) for each in entered]
            if not all(s.is_decided and self._falls_short(s, alternate) for s in progresses):
                break
            promoted.append(_as_finalist(alternate))
        return promoted

    @cached_property
    def progresses(self) -> list[FinalistProgress]:
        """Return the progress of each finalist, or an empty list until the finalists are known."""
        finalists = (self.run_off.finalists() if self.run_off else None) or []
        remaining = [*finalists[:-1], *self.promoted, *finalists[-1:]]
        progresses: dict[str, FinalistProgress] = {}
        for seeds in self.interim_seeds:
            progresses |= {each.name: self._progress_of(each, seeds) for each in remaining}
            latest = [progresses[each.name] for each in remaining]
            margin = self.protocol.definition.config.finals.margin or 0.0
            remaining = undecided_finalists(_qualified(latest), self.protocol.objective, margin)
        return list(progresses.values())

    @cached_property
    def qualified(self) -> list[tuple[Finalist, ScoreTable]]:
        """Return the finalists that neither failed nor broke a limit, with scores, winner first.

        The list is empty until every finalist's outcome is known.
        """
        return rank_finalists(_qualified(self.progresses), self.protocol.objective)

    @cached_property
    def winner(self) -> FinalistProgress | None:
        """Return the winning finalist's progress, or None if there is no winner so far."""
        first = self.qualified[0][0] if self.qualified else None
        return next((progress for progress in self.progresses if progress.finalist is first), None)

    @cached_property
    def trainings(self) -> list[TrialRecord]:
        """Return the finalists' training runs, each with its mean in the finals once known."""
        runs = (self._with_finals_mean(r, s.finalist) for s in self.progresses for r in s.trainings)
        return sorted(runs, key=lambda record: record.number)

    def pending_settings(self) -> list[PendingSetting]:
        """Return the training runs that the finals need and that have no trial record yet."""
        wanted = [(progress.finalist, progress.seeds) for progress in self.progresses]
        return next_trials.pending_finals_settings(self.protocol.definition, wanted, self.records)

    def episodes(self) -> Iterator[tuple[ControllerSpec, int]]:
        """Yield the episodes that the run-off and the finals need so far, scored or not."""
        protocol = self.protocol
        yield from self.run_off.episodes() if self.run_off else ()
        for record in self.trainings:
            if record.state == COMPLETE:
                yield from ((protocol.trained(record), seed) for seed in protocol.finals_seeds)

    def _progress_of(self, finalist: Finalist, seeds: int) -> FinalistProgress:
        """Return a finalist's progress on the first `seeds` training seeds."""
        protocol = self.protocol
        by_seed = next_trials.trainings_by_seed(protocol.definition, finalist, seeds, self.records)
        trainings = [record for record in by_seed.values() if record]
        rows = [self._finals_scores(record) for record in trainings if record.state == COMPLETE]
        table = [row for row in rows if row]
        failed = sum(record.state == FAILED for record in trainings)
        objective = protocol.objective_on(self.scores, protocol.finals_seeds)
        is_complete = len(table) == seeds and not objective.needs_existing
        violations = [r.disqualified for r in trainings if r.disqualified_in_finals]
        if is_complete:
            violations.append(objective.violation(mean_of([each for row in table for each in row])))
        return FinalistProgress(
            finalist,
            seeds,
            trainings,
            is_decided=len(table) + failed == seeds and not objective.needs_existing,
            table=table if is_complete else None,
            violation=next(filter(None, violations), None),
        )

    def _falls_short(self, progress: FinalistProgress, alternate: Setting) -> bool:
        """Return whether a finalist cannot win, or is clearly worse than the setting `alternate`.

        The alternate is a candidate for late entry to the finals. Both are judged on the search's
        traffic seeds.
        """
        if progress.violation or not progress.table:
            return True
        loss, alternate_mean = self.protocol.objective.loss, alternate.mean or 0.0
        mean = statistics.fmean(record.objective or 0.0 for record in progress.trainings)
        return loss(mean) - loss(alternate_mean) > _CLEAR_SHORTFALL * abs(alternate_mean)

    def _finals_scores(self, record: TrialRecord) -> list[Scores] | None:
        """Return a training run's scores on the finals' traffic seeds, once all are known."""
        protocol = self.protocol
        return protocol.episodes(self.scores, protocol.trained(record), protocol.finals_seeds)

    def _with_finals_mean(self, record: TrialRecord, finalist: Finalist) -> TrialRecord:
        """Return a copy of the record of a finalist's training run, filled in for display.

        It has the number of the search trial that the run repeats, and the run's mean objective on
        the finals' traffic seeds, once known.
        """
        row = self._finals_scores(record) if record.state == COMPLETE else None
        return dataclasses.replace(
            record,
            params=setting_of(record.params),
            of_trial=finalist.trial,
            finals_objective=mean_of(row)[self.protocol.objective.metric] if row else None,
        )


def _as_finalist(setting: Setting) -> Finalist:
    """Return a search setting as an entrant of the finals: its name, values and best trial."""
    return Finalist(setting_name(setting), setting.params, setting.best_trial)


def _qualified(progresses: Sequence[FinalistProgress]) -> list[tuple[Finalist, ScoreTable]]:
    """Return the finalists that can win with their scores, or none until all are decided.

    A finalist cannot win if it broke a limit, or if a training run failed, which shows that its
    setting is unreliable.
    """
    if not all(progress.is_decided for progress in progresses):
        return []
    return [(s.finalist, s.table) for s in progresses if s.table and not s.violation]
