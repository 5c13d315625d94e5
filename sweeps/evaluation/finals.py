"""How far the finals have come, and what they need next. It reads and runs nothing.

Who goes into the finals. Trials that are too close to call first get further episodes.
"""

import dataclasses
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sweeps.config.sweep_config import setting_of
from sweeps.evaluation.controllers import Contest, Entrant
from sweeps.evaluation.verdict import Table, in_order, still_open
from sweeps.problems import Scores, mean_of
from sweeps.search import next_trials
from sweeps.search.next_trials import THE_DEFAULTS, Entry, Finalist, name_of
from sweeps.search.pruners import as_losses, as_table, is_relative, standard_at
from sweeps.search.ranking import can_win, fingerprint, rank_settings
from sweeps.storage.records import COMPLETE, FAILED, UNFINISHED, TrialRecord
from sweeps.storage.result import Setting
from sweeps.storage.scores import ScoreKey


@dataclass(frozen=True)
class Cuts:
    """What a deadline has cut short."""

    search: bool = False
    seeds: int | None = None
    """The most training seeds in the finals."""
    reserves: int | None = None
    """The most that are called up into them."""


NO_CUTS = Cuts()


_NOISES_BEHIND = 2.0
_MOST_BEYOND_THE_PLACES = 3
_RESERVES = 2


def as_finalist(setting: Setting) -> Finalist:
    return Finalist(name_of(setting), setting.params, setting.best_trial)


@dataclass(frozen=True)
class RunOff:
    contest: Contest
    trials: Sequence[TrialRecord]
    scores: Mapping[ScoreKey, Scores]

    def episodes(self) -> list[tuple[Entrant, int]]:
        entrants = (self.contest.trained(trial) for trial in self._close)
        return [(entrant, seed) for entrant in entrants for seed in self.contest.run_off_seeds]

    def finalists(self) -> list[Finalist] | None:
        """The top settings other than the defaults, and then the defaults. None until known."""
        if self._in_line is None:
            return None
        defaults = self.contest.definition.defaults
        tried = [setting for setting in self._settings if setting.params == defaults]
        first = min(tried, key=lambda setting: setting.trials[0]).best_trial if tried else None
        top = map(as_finalist, self._in_line[: self._places])
        return [*top, Finalist(THE_DEFAULTS, defaults, first)]

    def means(self) -> dict[int, float]:
        """By trial, best first, once all are known."""
        close = [setting.best_trial for setting in self._in_line or ()][: len(self._close)]
        return {n: self.contest.objective.loss(self._losses[n] or 0.0) for n in close}

    def reserves(self) -> list[Setting]:
        """The next in line, unless the user has fixed the number of finalists."""
        finals = self.contest.definition.config.finals
        if finals.top or finals.margin is None:
            return []
        later = (self._in_line or [])[self._places :]
        return [setting for setting in later if setting.state == COMPLETE][:_RESERVES]

    @property
    def _places(self) -> int:
        return self.contest.definition.config.finals.top or 1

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
        return rank_settings(self.contest.definition, as_searched, self.contest.objective)

    @cached_property
    def _tuned(self) -> list[Setting]:
        """Those that may enter, best first, and each only once."""
        distinct: dict[str, Setting] = {}
        for setting in filter(can_win, self._settings):
            if setting.params != self.contest.definition.defaults:
                distinct.setdefault(fingerprint(setting.params), setting)
        return list(distinct.values())

    @cached_property
    def _close(self) -> list[TrialRecord]:
        """Those within the noise of the last place, if they are more than the places."""
        definition, objective = self.contest.definition, self.contest.objective
        finals, by_number = definition.config.finals, {t.number: t for t in self.trials}
        if finals.margin is None or definition.is_replicated:
            return []
        complete = [by_number[s.best_trial] for s in self._tuned if s.state == COMPLETE]
        leading = complete[: self._places + _MOST_BEYOND_THE_PLACES]
        if len(leading) <= self._places or not all(trial.last and trial.curve for trial in leading):
            return []
        table = as_table([trial.curve for trial in complete if trial.curve])
        losses, last = as_losses(table, objective), table.shape[1] - 1
        if standard := standard_at(losses, max(0, last - 1), is_relative(table)):
            reach = losses[self._places - 1, last] + _NOISES_BEHIND * standard.noise
            leading = leading[: int((losses[:, last] <= reach).sum())]
        return leading if len(leading) > self._places else []

    def _loss(self, trial: TrialRecord) -> float | None:
        """Over the search's episodes and the further ones."""
        contest, objective = self.contest, self.contest.objective
        further = contest.episodes(self.scores, contest.trained(trial), contest.run_off_seeds)
        if further is None:
            return None
        values = [trial.objective or 0.0] * len(contest.search_seeds)
        values += [episode[objective.metric] for episode in further]
        return objective.loss(sum(values) / len(values))


_CLEARLY = 0.15
"""A trial near the top was lucky, so any retraining falls a little short of it."""


@dataclass(frozen=True)
class Showing:
    """How far a finalist has come."""

    finalist: Finalist
    seeds: int
    """The training seeds that it needs, as far as is known."""
    trainings: list[TrialRecord]
    is_decided: bool
    """Every training has ended, and the complete ones have been scored."""
    table: Table | None
    """Its scores, if all its trainings are complete."""
    breach: str | None


@dataclass(frozen=True)
class Finals:
    """Every finalist is trained on the first look's seeds. Those still in doubt then go on."""

    contest: Contest
    trials: Sequence[TrialRecord]
    records: Sequence[TrialRecord]
    scores: Mapping[ScoreKey, Scores]
    cuts: Cuts

    @cached_property
    def looks(self) -> list[int]:
        planned, most = self.contest.definition.looks, self.cuts.seeds
        return planned if most is None else ([n for n in planned if n <= most] or [most])

    @cached_property
    def run_off(self) -> RunOff | None:
        """None until the search is over."""
        definition = self.contest.definition
        if not definition.has_finals or any(trial.state == UNFINISHED for trial in self.trials):
            return None
        if not self.cuts.search and next_trials.search_entries(definition, self.trials):
            return None
        return RunOff(self.contest, self.trials, self.scores)

    @cached_property
    def called_up(self) -> list[Finalist]:
        """The reserves that enter, since no finalist before them has lived up to its trial."""
        if not (self.run_off and (finalists := self.run_off.finalists())):
            return []
        called: list[Finalist] = []
        for reserve in self.run_off.reserves()[: self.cuts.reserves]:
            showings = [self._showing(each, self.looks[0]) for each in (*finalists, *called)]
            if not all(s.is_decided and self._falls_short(s, reserve) for s in showings):
                break
            called.append(as_finalist(reserve))
        return called

    @cached_property
    def showings(self) -> list[Showing]:
        """Empty until the finalists are known."""
        finalists = (self.run_off.finalists() if self.run_off else None) or []
        going_on = [*finalists[:-1], *self.called_up, *finalists[-1:]]
        showings: dict[str, Showing] = {}
        for seeds in self.looks:
            showings |= {finalist.name: self._showing(finalist, seeds) for finalist in going_on}
            latest = [showings[finalist.name] for finalist in going_on]
            margin = self.contest.definition.config.finals.margin or 0.0
            going_on = still_open(_qualified(latest), self.contest.objective, margin)
        return list(showings.values())

    @cached_property
    def qualified(self) -> list[tuple[Finalist, Table]]:
        """The winner first. Empty until all is decided."""
        return in_order(_qualified(self.showings), self.contest.objective)

    @cached_property
    def winner(self) -> Showing | None:
        first = self.qualified[0][0] if self.qualified else None
        return next((showing for showing in self.showings if showing.finalist is first), None)

    @cached_property
    def trainings(self) -> list[TrialRecord]:
        """The finalists' trainings, each with its mean in the finals once it has one."""
        records = (self._shown(r, s.finalist) for s in self.showings for r in s.trainings)
        return sorted(records, key=lambda record: record.number)

    def entries(self) -> list[Entry]:
        wanted = [(showing.finalist, showing.seeds) for showing in self.showings]
        return next_trials.finals_entries(self.contest.definition, wanted, self.records)

    def episodes(self) -> Iterator[tuple[Entrant, int]]:
        """All that they rest on so far, scored or not."""
        contest = self.contest
        yield from self.run_off.episodes() if self.run_off else ()
        for record in self.trainings:
            if record.state == COMPLETE:
                yield from ((contest.trained(record), seed) for seed in contest.finals_seeds)

    def _showing(self, finalist: Finalist, seeds: int) -> Showing:
        contest = self.contest
        by_seed = next_trials.trainings_of(contest.definition, finalist, seeds, self.records)
        trainings = [record for record in by_seed.values() if record]
        rows = [self._row(record) for record in trainings if record.state == COMPLETE]
        table = [row for row in rows if row]
        failed = sum(record.state == FAILED for record in trainings)
        objective = contest.objective_on(self.scores, contest.finals_seeds)
        is_whole = len(table) == seeds and not objective.needs_existing
        breaches = [r.disqualified for r in trainings if r.disqualified_in_finals]
        if is_whole:
            breaches.append(objective.breach(mean_of([each for row in table for each in row])))
        return Showing(
            finalist,
            seeds,
            trainings,
            is_decided=len(table) + failed == seeds and not objective.needs_existing,
            table=table if is_whole else None,
            breach=next(filter(None, breaches), None),
        )

    def _falls_short(self, showing: Showing, reserve: Setting) -> bool:
        """Its trainings are out, or clearly behind the reserve's trial on the search's seeds."""
        if showing.breach or not showing.table:
            return True
        loss, theirs = self.contest.objective.loss, reserve.mean or 0.0
        mean = statistics.fmean(record.objective or 0.0 for record in showing.trainings)
        return loss(mean) - loss(theirs) > _CLEARLY * abs(theirs)

    def _row(self, record: TrialRecord) -> list[Scores] | None:
        contest = self.contest
        return contest.episodes(self.scores, contest.trained(record), contest.finals_seeds)

    def _shown(self, record: TrialRecord, finalist: Finalist) -> TrialRecord:
        row = self._row(record) if record.state == COMPLETE else None
        return dataclasses.replace(
            record,
            params=setting_of(record.params),
            of_trial=finalist.trial,
            finals_objective=mean_of(row)[self.contest.objective.metric] if row else None,
        )


def _qualified(showings: Sequence[Showing]) -> list[tuple[Finalist, Table]]:
    """Settings with a failed training are out: they are not dependable."""
    if not all(showing.is_decided for showing in showings):
        return []
    return [(s.finalist, s.table) for s in showings if s.table and not s.breach]
