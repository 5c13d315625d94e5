"""One sweep, from its ledger as it stands to its verdict.

Running a sweep in its folder, and turning however it ends into a state and an exit status.

Building a `Result` from the account and from what only this invocation knows.
"""

import contextlib
import dataclasses
import logging
import sqlite3
import time
import traceback
from collections.abc import Iterator, Sequence

from optuna.exceptions import StorageInternalError
from sqlalchemy.exc import SQLAlchemyError

from sweeps.config.schema import RIVAL
from sweeps.driver import dry_run
from sweeps.driver.cluster_session import Machines
from sweeps.driver.deadline import Timekeeper
from sweeps.driver.extends import TAKEN, inherit
from sweeps.driver.outputs import PolicyKeeper, Snapshots, write_rivals
from sweeps.driver.preflight import CheckedSweep
from sweeps.driver.run_state import Books, Retractions, retract
from sweeps.driver.scoring import Rescoring, Scoring
from sweeps.driver.stop_requests import Stopped, StopRequests
from sweeps.driver.trial_queue import Stage
from sweeps.driver.warm_start import Apprenticeship, keep_copies
from sweeps.errors import DISK_ERRORS, BadInput, SweepFailed
from sweeps.evaluation.controllers import Contest
from sweeps.logs import capture_messages, noise_to
from sweeps.problems.base import Watchable
from sweeps.search import next_trials
from sweeps.search.trial_store import open_storage, whole_ledger
from sweeps.storage.definition import Stored, adopt, version_warnings
from sweeps.storage.files import Damaged
from sweeps.storage.policy import place_of, read_copy, save_policy
from sweeps.storage.records import FINALS, SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, job_id
from sweeps.tracking import make_recorders
from sweeps.tracking.callbacks import Recorders
from sweeps.training.evaluator import Order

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
                if self._keeper.policy and isinstance(self._problem, Watchable):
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


def run_sweep(
    checked: CheckedSweep, stop: StopRequests, command: str, retractions: Retractions
) -> tuple[str, int]:
    """Returns the state and the exit status. `command` is what the user types to resume."""
    problem, folder = checked.problem, checked.folder
    retractions.require_in(folder)
    with _storage_errors(folder), folder.locked():
        storage = whole_ledger(folder)
        stored = adopt(folder, checked.definition, checked.digest)
        dry_run.remember(folder, checked.definition, checked.digest, checked.check)
        snapshots = _snapshots(checked, stored, stop)
        found = checked.check.inspection
        contest = Contest(
            stored.definition, problem, checked.digest, found.episode_steps, found.ignores_seed
        )
        with noise_to(folder.log) as terminal, capture_messages(logging.WARNING, snapshots.warn):
            storage = storage or open_storage(folder.ledger)
            books = Books(folder, storage, contest, problem)
            if checked.earlier and not books.ledgers[SEARCH].note(TAKEN):
                inherit(books, checked.earlier, problem, checked.digest)
            keep_copies(checked.starts, folder.path)
            retract(books.ledgers[SEARCH], retractions)
            recorders = make_recorders(stored.definition, folder, terminal, command)
            with capture_messages(logging.INFO, recorders.note):
                sweep = Sweep(books, checked, snapshots, recorders, stop)
                state, cause, status = _outcome(sweep, folder)
                recorders.close(snapshots.ended(books.account(), state, cause))
    if state == "failed":
        raise SweepFailed(cause)
    return state, status


def _snapshots(checked: CheckedSweep, stored: Stored, stop: StopRequests) -> Snapshots:
    problem, folder = checked.problem, checked.folder
    earlier = blank = Result(
        folder.path.name, stored.id, problem.objective, stored.definition.budget
    )
    with contextlib.suppress(FileNotFoundError, Damaged):
        if (found := Result.load(folder.result)).id == stored.id:
            earlier = found
    opening = dataclasses.replace(
        blank,
        scenario=f"{problem.name}: {checked.check.inspection.summary}",
        warnings=(*checked.warnings, *version_warnings(stored.versions)),
        plan=earlier.plan,
        usage=earlier.usage,
        job=job_id(),
    )
    return Snapshots(opening, earlier.mlflow_ids, stop, checked.trainer)


def _outcome(sweep: Sweep, folder: RunFolder) -> tuple[str, str | None, int]:
    """The state in which it ends, why, and the exit status."""
    try:
        with _storage_errors(folder):
            sweep.run()
    except Stopped as stopped:
        return "stopped", str(stopped), stopped.status
    except BadInput:
        raise
    except Exception as error:
        traceback.print_exc()
        known = isinstance(error, SweepFailed)
        return "failed", str(error) if known else f"{error!r}. The traceback is in {folder.log}.", 1
    return "finished", None, 0


@contextlib.contextmanager
def _storage_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, SQLAlchemyError, StorageInternalError) as error:
        cause: BaseException = error
        while not isinstance(cause, OSError | sqlite3.Error) and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, OSError) and cause.errno not in DISK_ERRORS:
            raise
        way_out = (
            f"{folder.ledger.name} is damaged: restore it from a copy, or choose another name."
            if type(cause) is sqlite3.DatabaseError
            else "If the disk is full or read-only, mend that. Nothing saved is lost: "
            "the same command resumes the sweep."
        )
        raise SweepFailed(f"Cannot store results in {folder.path}: {cause}. {way_out}") from error
