"""One sweep, from its ledger as it stands to its verdict."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence

from sweeps.config.schema import RIVAL
from sweeps.driver.apprenticeship import Apprenticeship
from sweeps.driver.cluster_session import Machines
from sweeps.driver.deadline import Timekeeper
from sweeps.driver.handover import write_rivals
from sweeps.driver.output_files import PolicyKeeper
from sweeps.driver.preflight import CheckedSweep
from sweeps.driver.rescoring import Rescoring
from sweeps.driver.run_state import Books
from sweeps.driver.scoring import Scoring
from sweeps.driver.snapshots import Snapshots
from sweeps.driver.stop_requests import StopRequests
from sweeps.driver.trial_queue import Stage
from sweeps.search import next_trials
from sweeps.storage.policy import save_policy
from sweeps.storage.records import FINALS, SEARCH, UNFINISHED, TrialRecord
from sweeps.store.starts import place_of, read_copy
from sweeps.tracking.callbacks import Recorders
from sweeps.training.messages import Order

logger = logging.getLogger(__name__)

_REFRESH_EVERY_S = 1.0


class Sweep:
    def __init__(
        self,
        books: Books,
        checked: CheckedSweep,
        snapshots: Snapshots,
        recorders: Recorders,
        stop: StopRequests,
    ) -> None:
        problem, self._starts = checked.problem, checked.starts
        self._books, self._problem, self._definition = books, problem, books.contest.definition
        self._snapshots, self._recorders, self._stop = snapshots, recorders, stop
        self._machines = Machines(checked, self._tick)
        self._scoring = Scoring(books, self._order)
        self._keeper = PolicyKeeper(books, problem)
        self._refreshed = 0.0
        self._timekeeper = Timekeeper(books)
        snapshots.deadline = self._timekeeper.at
        self._search = self._search_stage()

    def run(self) -> None:
        """Each part does only what the run folder does not hold yet, so this also resumes."""
        with self._machines:
            try:
                self._keeper.remove_if_ruled_out(self._books.account())
                self._rescore()
                self._order_missing(SEARCH)
                if not self._knows_its_limits():
                    self._machines.finish_episodes(self._knows_its_limits)
                    self._search = self._search_stage()
                self._imitate_the_best_rival()
                self._train(self._stages())
                self._score_the_rest()
                self._keeper.follow(self._books.account(), is_last=True)
                if self._keeper.policy and self._problem.watchable:
                    self._scoring.order_map(self._keeper.policy)
                self._machines.finish_episodes()
                write_rivals(self._books.account(), self._problem, self._books.folder)
            except BaseException:
                with contextlib.suppress(OSError):  # The fault may be that nothing can be saved.
                    self._keeper.follow(self._books.account())
                raise
            finally:
                self._snapshots.usage = self._machines.usage() or self._snapshots.usage

    def _knows_its_limits(self) -> bool:
        return not self._books.account().search_objective.needs_existing

    def _rescore(self) -> None:
        """Score again what an earlier release scored wrongly, before anything is ranked."""
        account = self._books.account()
        if not account.awaits_rescoring:
            return
        if not self._knows_its_limits():
            self._scoring.order_missing(account, only_baselines=True)
            self._machines.finish_episodes(self._knows_its_limits)
        for record in (*account.trials, *account.records):
            if record.needs_rescoring:
                Rescoring(self._books, record).order_episodes(self._order)
        self._machines.finish_episodes(lambda: not self._books.account().awaits_rescoring)
        self._search = self._search_stage()

    def _imitate_the_best_rival(self) -> None:
        """The trials wait for this, and so for the rivals' tuning."""
        books, run = self._books, self._books.folder.path
        if RIVAL not in self._starts or read_copy(RIVAL, run):
            return
        self._machines.finish_episodes(lambda: books.account().teacher is not None)
        teacher = books.account().teacher
        assert teacher is not None
        logger.info(f"model.init={RIVAL} imitates {teacher.name}, the best baseline here.")
        apprenticeship = Apprenticeship(self._starts[RIVAL], teacher)
        apprenticeship.order_episodes(self._order)
        self._machines.finish_episodes(lambda: apprenticeship.has_seen_enough)
        save_policy(place_of(RIVAL, run), apprenticeship.policy(run.name, self._problem))

    def _stages(self) -> Iterator[Stage]:
        """The search, and then rounds of finals for as long as their scores leave doubt."""
        yield self._search
        while self._definition.has_finals:
            if not (stage := self._finals_stage()).remaining:
                self._score_the_rest()
                stage = self._finals_stage()
            if not stage.remaining:
                return
            yield stage

    def _search_stage(self) -> Stage:
        trials, is_cut = self._books.account().trials, self._books.cuts.search
        entries = [] if is_cut else next_trials.search_entries(self._definition, trials)
        return self._stage(SEARCH, trials, entries)

    def _finals_stage(self) -> Stage:
        self._timekeeper.fit_the_finals(self._books.account(), self._snapshots.plan)
        finals = self._books.account().finals
        return self._stage(FINALS, finals.trainings, finals.entries())

    def _score_the_rest(self) -> None:
        """The finalists' scores show who wins, and so under which rules its rivals must run."""
        while True:
            self._note_disqualified()
            if not (account := self._books.account()).unscored():
                return
            self._scoring.order_missing(account)
            self._machines.finish_episodes()

    def _order_missing(self, stage: str) -> None:
        if stage == SEARCH:  # The finals can still take further trainings.
            self._scoring.replace_the_lost()
        self._scoring.order_missing(self._books.account())

    def _note_disqualified(self) -> None:
        for record in self._books.account().newly_disqualified():
            self._books.amend(record)

    def _stage(
        self, name: str, records: Sequence[TrialRecord], entries: Sequence[next_trials.Entry]
    ) -> Stage:
        books = self._books
        ledger, reopened = books.ledgers[name], books.reopened[name]
        contest, folder, order = books.contest, books.folder, self._order
        objective = books.account().search_objective
        return Stage(
            ledger, records, entries, contest, folder, order, self._changed, reopened, objective
        )

    def _train(self, stages: Iterator[Stage]) -> None:
        unfinished = (stage for stage in stages if stage.remaining)
        if first := next(unfinished, None):
            self._start_machines(first.remaining)
            self._machines.train(first, later=unfinished)

    def _order(self, order: Order) -> None:
        """It runs beside the trials, and at the latest in `finish_episodes`."""
        self._start_machines(self._search.remaining)
        self._machines.episodes.add(order)

    def _start_machines(self, trials: int) -> None:
        if self._machines.plan is None:
            self._check_stop()
            plan = self._machines.start(max(1, trials), self._stop, self._check_stop)
            self._snapshots.plan = plan.summary()
            self._snapshots.usage = None
            self._recorders.begin(self._snapshots.running(self._books.account()))

    def _changed(self, record: TrialRecord) -> None:
        if record.state != UNFINISHED:
            if record.stage == SEARCH:
                self._keeper.follow(self._books.account())
            self._order_missing(record.stage)
        self._recorders.changed(record)

    def _tick(self) -> None:
        self._check_stop()
        if time.monotonic() - self._refreshed >= _REFRESH_EVERY_S:
            self._refreshed = time.monotonic()
            account = self._books.account()
            plan = self._snapshots.plan
            if self._search.remaining and self._timekeeper.ends_the_search(account, plan):
                self._search.close()
            self._recorders.refresh(self._snapshots.running(account))

    def _check_stop(self) -> None:
        self._stop.check(self._definition.config.budget.minutes, self._books.folder.stop_request)
