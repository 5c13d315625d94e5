"""How far the finals have come, and what they need next. It reads and runs nothing."""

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
from sweeps.search.deadline import Cuts
from sweeps.search.next_trials import Entry, Finalist
from sweeps.search.run_off import RunOff, as_finalist
from sweeps.storage.records import COMPLETE, FAILED, UNFINISHED, TrialRecord
from sweeps.storage.scores import ScoreKey
from sweeps.store.conclusions import Setting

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
