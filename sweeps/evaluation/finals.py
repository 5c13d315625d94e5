"""How far the finals have come, and what they need next. It reads and runs nothing.

Who goes into the finals. Trials that are too close to call first get further episodes.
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
from sweeps.search.next_trials import THE_DEFAULTS, Finalist, PendingSetting, name_of
from sweeps.search.pruners import as_losses, as_table, is_relative, leader_level_at
from sweeps.search.ranking import can_win, fingerprint, rank_settings
from sweeps.storage.records import COMPLETE, FAILED, UNFINISHED, TrialRecord
from sweeps.storage.result import Setting
from sweeps.storage.scores import ScoreKey


@dataclass(frozen=True)
class DeadlineCuts:
    """What a deadline has cut short."""

    search: bool = False
    seeds: int | None = None
    """The most training seeds in the finals."""
    reserves: int | None = None
    """The most that are called up into them."""


NO_CUTS = DeadlineCuts()


_NOISES_BEHIND = 2.0
_MOST_BEYOND_THE_PLACES = 3
_RESERVES = 2


def as_finalist(setting: Setting) -> Finalist:
    return Finalist(name_of(setting), setting.params, setting.best_trial)


@dataclass(frozen=True)
class RunOff:
    protocol: EvaluationProtocol
    trials: Sequence[TrialRecord]
    scores: Mapping[ScoreKey, Scores]

    def episodes(self) -> list[tuple[ControllerSpec, int]]:
        specs = (self.protocol.trained(trial) for trial in self._close)
        return [(spec, seed) for spec in specs for seed in self.protocol.run_off_seeds]

    def finalists(self) -> list[Finalist] | None:
        """The top settings other than the defaults, and then the defaults. None until known."""
        if self._in_line is None:
            return None
        defaults = self.protocol.definition.defaults
        tried = [setting for setting in self._settings if setting.params == defaults]
        first = min(tried, key=lambda setting: setting.trials[0]).best_trial if tried else None
        top = map(as_finalist, self._in_line[: self._places])
        return [*top, Finalist(THE_DEFAULTS, defaults, first)]

    def means(self) -> dict[int, float]:
        """By trial, best first, once all are known."""
        close = [setting.best_trial for setting in self._in_line or ()][: len(self._close)]
        return {n: self.protocol.objective.loss(self._losses[n] or 0.0) for n in close}

    def reserves(self) -> list[Setting]:
        """The next in line, unless the user has fixed the number of finalists."""
        finals = self.protocol.definition.config.finals
        if finals.top or finals.margin is None:
            return []
        later = (self._in_line or [])[self._places :]
        return [setting for setting in later if setting.state == COMPLETE][:_RESERVES]

    @property
    def _places(self) -> int:
        return self.protocol.definition.config.finals.top or 1

    @cached_property
    def _losses(self) -> dict[int, float | None]:
        return {trial.number: self._loss(trial) for trial in self._close}

    @cached_property
    def _in_line(self) -> list[Setting] | None:
        losses = self._losses
        if None in losses.values():
            return None
        close = [setting for setting in self._tuned if setting.best_trial in losses]
        close.sort(key=lambda setting: losses[setting.best_trial] or 0.0)
        return close + [setting for setting in self._tuned if setting.best_trial not in losses]

    @cached_property
    def _settings(self) -> list[Setting]:
        # What the finals find must not change who is in them, or each invocation would hold new
        # ones.
        as_searched = [
            dataclasses.replace(trial, disqualified=None) if trial.disqualified_in_finals else trial
            for trial in self.trials
        ]
        return rank_settings(self.protocol.definition, as_searched, self.protocol.objective)

    @cached_property
    def _tuned(self) -> list[Setting]:
        """Those that may enter, best first, and each only once."""
        distinct: dict[str, Setting] = {}
        for setting in filter(can_win, self._settings):
            if setting.params != self.protocol.definition.defaults:
                distinct.setdefault(fingerprint(setting.params), setting)
        return list(distinct.values())

    @cached_property
    def _close(self) -> list[TrialRecord]:
        """Those within the noise of the last place, if they are more than the places."""
        definition, objective = self.protocol.definition, self.protocol.objective
        finals, by_number = definition.config.finals, {t.number: t for t in self.trials}
        if finals.margin is None or definition.is_replicated:
            return []
        complete = [by_number[s.best_trial] for s in self._tuned if s.state == COMPLETE]
        leading = complete[: self._places + _MOST_BEYOND_THE_PLACES]
        if len(leading) <= self._places or not all(trial.last and trial.curve for trial in leading):
            return []
        table = as_table([trial.curve for trial in complete if trial.curve])
        losses, last = as_losses(table, objective), table.shape[1] - 1
        if standard := leader_level_at(losses, max(0, last - 1), is_relative(table)):
            reach = losses[self._places - 1, last] + _NOISES_BEHIND * standard.noise
            leading = leading[: int((losses[:, last] <= reach).sum())]
        return leading if len(leading) > self._places else []

    def _loss(self, trial: TrialRecord) -> float | None:
        """Over the search's episodes and the further ones."""
        protocol, objective = self.protocol, self.protocol.objective
        further = protocol.episodes(self.scores, protocol.trained(trial), protocol.run_off_seeds)
        if further is None:
            return None
        values = [trial.objective or 0.0] * len(protocol.search_seeds)
        values += [episode[objective.metric] for episode in further]
        return objective.loss(sum(values) / len(values))


_CLEARLY = 0.15
"""A trial near the top was lucky, so any retraining falls a little short of it."""


@dataclass(frozen=True)
class FinalistProgress:
    """How far a finalist has come."""

    finalist: Finalist
    seeds: int
    """The training seeds that it needs, as far as is known."""
    trainings: list[TrialRecord]
    is_decided: bool
    """Every training has ended, and the complete ones have been scored."""
    table: ScoreTable | None
    """Its scores, if all its trainings are complete."""
    breach: str | None


@dataclass(frozen=True)
class Finals:
    """Every finalist is trained on the first look's seeds. Those still in doubt then go on."""

    protocol: EvaluationProtocol
    trials: Sequence[TrialRecord]
    records: Sequence[TrialRecord]
    scores: Mapping[ScoreKey, Scores]
    cuts: DeadlineCuts

    @cached_property
    def interim_seed_counts(self) -> list[int]:
        planned, most = self.protocol.definition.interim_seed_counts, self.cuts.seeds
        return planned if most is None else ([n for n in planned if n <= most] or [most])

    @cached_property
    def run_off(self) -> RunOff | None:
        """None until the search is over."""
        definition = self.protocol.definition
        if not definition.has_finals or any(trial.state == UNFINISHED for trial in self.trials):
            return None
        if not self.cuts.search and next_trials.pending_search_settings(definition, self.trials):
            return None
        return RunOff(self.protocol, self.trials, self.scores)

    @cached_property
    def promoted(self) -> list[Finalist]:
        """The reserves that enter, since no finalist before them has lived up to its trial."""
        if not (self.run_off and (finalists := self.run_off.finalists())):
            return []
        called: list[Finalist] = []
        for reserve in self.run_off.reserves()[: self.cuts.reserves]:
            progresses = [
                self._progress_of(each, self.interim_seed_counts[0])
                for each in (*finalists, *called)
            ]
            if not all(s.is_decided and self._falls_short(s, reserve) for s in progresses):
                break
            called.append(as_finalist(reserve))
        return called

    @cached_property
    def progresses(self) -> list[FinalistProgress]:
        """Empty until the finalists are known."""
        finalists = (self.run_off.finalists() if self.run_off else None) or []
        going_on = [*finalists[:-1], *self.promoted, *finalists[-1:]]
        progresses: dict[str, FinalistProgress] = {}
        for seeds in self.interim_seed_counts:
            progresses |= {
                finalist.name: self._progress_of(finalist, seeds) for finalist in going_on
            }
            latest = [progresses[finalist.name] for finalist in going_on]
            margin = self.protocol.definition.config.finals.margin or 0.0
            going_on = undecided_finalists(_qualified(latest), self.protocol.objective, margin)
        return list(progresses.values())

    @cached_property
    def qualified(self) -> list[tuple[Finalist, ScoreTable]]:
        """The winner first. Empty until all is decided."""
        return rank_finalists(_qualified(self.progresses), self.protocol.objective)

    @cached_property
    def winner(self) -> FinalistProgress | None:
        first = self.qualified[0][0] if self.qualified else None
        return next((progress for progress in self.progresses if progress.finalist is first), None)

    @cached_property
    def trainings(self) -> list[TrialRecord]:
        """The finalists' trainings, each with its mean in the finals once it has one."""
        records = (self._shown(r, s.finalist) for s in self.progresses for r in s.trainings)
        return sorted(records, key=lambda record: record.number)

    def pending_settings(self) -> list[PendingSetting]:
        wanted = [(progress.finalist, progress.seeds) for progress in self.progresses]
        return next_trials.pending_finals_settings(self.protocol.definition, wanted, self.records)

    def episodes(self) -> Iterator[tuple[ControllerSpec, int]]:
        """All that they rest on so far, scored or not."""
        protocol = self.protocol
        yield from self.run_off.episodes() if self.run_off else ()
        for record in self.trainings:
            if record.state == COMPLETE:
                yield from ((protocol.trained(record), seed) for seed in protocol.finals_seeds)

    def _progress_of(self, finalist: Finalist, seeds: int) -> FinalistProgress:
        protocol = self.protocol
        by_seed = next_trials.trainings_of(protocol.definition, finalist, seeds, self.records)
        trainings = [record for record in by_seed.values() if record]
        rows = [self._row(record) for record in trainings if record.state == COMPLETE]
        table = [row for row in rows if row]
        failed = sum(record.state == FAILED for record in trainings)
        objective = protocol.objective_on(self.scores, protocol.finals_seeds)
        is_whole = len(table) == seeds and not objective.needs_existing
        breaches = [r.disqualified for r in trainings if r.disqualified_in_finals]
        if is_whole:
            breaches.append(objective.breach(mean_of([each for row in table for each in row])))
        return FinalistProgress(
            finalist,
            seeds,
            trainings,
            is_decided=len(table) + failed == seeds and not objective.needs_existing,
            table=table if is_whole else None,
            breach=next(filter(None, breaches), None),
        )

    def _falls_short(self, progress: FinalistProgress, reserve: Setting) -> bool:
        """Its trainings are out, or clearly behind the reserve's trial on the search's seeds."""
        if progress.breach or not progress.table:
            return True
        loss, theirs = self.protocol.objective.loss, reserve.mean or 0.0
        mean = statistics.fmean(record.objective or 0.0 for record in progress.trainings)
        return loss(mean) - loss(theirs) > _CLEARLY * abs(theirs)

    def _row(self, record: TrialRecord) -> list[Scores] | None:
        protocol = self.protocol
        return protocol.episodes(self.scores, protocol.trained(record), protocol.finals_seeds)

    def _shown(self, record: TrialRecord, finalist: Finalist) -> TrialRecord:
        row = self._row(record) if record.state == COMPLETE else None
        return dataclasses.replace(
            record,
            params=setting_of(record.params),
            of_trial=finalist.trial,
            finals_objective=mean_of(row)[self.protocol.objective.metric] if row else None,
        )


def _qualified(progresses: Sequence[FinalistProgress]) -> list[tuple[Finalist, ScoreTable]]:
    """Settings with a failed training are out: they are not dependable."""
    if not all(progress.is_decided for progress in progresses):
        return []
    return [(s.finalist, s.table) for s in progresses if s.table and not s.breach]
