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

from sweeps.config.schema import INIT_FROM_BASELINE
from sweeps.driver import dry_run
from sweeps.driver.cluster_session import ClusterSession
from sweeps.driver.deadline import DeadlineController
from sweeps.driver.extends import TAKEN, extend_parent
from sweeps.driver.outputs import BestPolicyWriter, ResultBuilder, write_baseline_files
from sweeps.driver.preflight import CheckedSweep
from sweeps.driver.run_state import RunState, TrialEdits, apply_edits
from sweeps.driver.scoring import EpisodeScorer, Rescoring
from sweeps.driver.stop_requests import Stopped, StopRequests
from sweeps.driver.trial_queue import TrialQueue
from sweeps.driver.warm_start import BehaviorCloning, copy_initial_policies
from sweeps.errors import DISK_ERRORS, BadInput, SweepFailed
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.logs import capture_messages, redirect_output
from sweeps.problems.base import Watchable
from sweeps.search import next_trials
from sweeps.search.trial_store import open_storage, open_verified_storage
from sweeps.storage.definition import StoredDefinition, version_warnings, write_definition
from sweeps.storage.files import DamagedFile
from sweeps.storage.policy import initial_policy_folder, read_initial_policy_copy, save_policy
from sweeps.storage.records import FINALS, SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, job_id
from sweeps.tracking import make_callbacks
from sweeps.tracking.callbacks import CallbackList
from sweeps.training.evaluator import EpisodeRequest

logger = logging.getLogger(__name__)


_REFRESH_EVERY_S = 1.0


class SweepDriver:
    def __init__(
        self,
        run_state: RunState,
        checked: CheckedSweep,
        results: ResultBuilder,
        callbacks: CallbackList,
        stop: StopRequests,
    ) -> None:
        problem, self._starts = checked.problem, checked.starts
        self._run_state, self._problem, self._definition = (
            run_state,
            problem,
            run_state.protocol.definition,
        )
        self._results, self._callbacks, self._stop = results, callbacks, stop
        self._cluster = ClusterSession(checked, self._tick)
        self._scoring = EpisodeScorer(run_state, self._request)
        self._policy_writer = BestPolicyWriter(run_state, problem)
        self._refreshed = 0.0
        self._deadline = DeadlineController(run_state)
        results.deadline = self._deadline.at
        self._search = self._search_stage()

    def run(self) -> None:
        """Each part does only what the run folder does not hold yet, so this also resumes."""
        with self._cluster:
            try:
                self._policy_writer.remove_if_ruled_out(self._run_state.sweep_state())
                self._rescore()
                self._request_missing(SEARCH)
                if not self._knows_its_limits():
                    self._cluster.finish_episodes(self._knows_its_limits)
                    self._search = self._search_stage()
                self._imitate_best_baseline()
                self._train(self._stages())
                self._score_the_rest()
                self._policy_writer.update(self._run_state.sweep_state(), is_last=True)
                if self._policy_writer.policy and isinstance(self._problem, Watchable):
                    self._scoring.request_map(self._policy_writer.policy)
                self._cluster.finish_episodes()
                write_baseline_files(
                    self._run_state.sweep_state(), self._problem, self._run_state.folder
                )
            except BaseException:
                with contextlib.suppress(OSError):  # The fault may be that nothing can be saved.
                    self._policy_writer.update(self._run_state.sweep_state())
                raise
            finally:
                self._results.usage = self._cluster.usage() or self._results.usage

    def _knows_its_limits(self) -> bool:
        return not self._run_state.sweep_state().search_objective.needs_existing

    def _rescore(self) -> None:
        """Score again what an earlier release scored wrongly, before anything is ranked."""
        sweep_state = self._run_state.sweep_state()
        if not sweep_state.awaits_rescoring:
            return
        if not self._knows_its_limits():
            self._scoring.request_missing(sweep_state, only_baselines=True)
            self._cluster.finish_episodes(self._knows_its_limits)
        for record in (*sweep_state.trials, *sweep_state.records):
            if record.needs_rescoring:
                Rescoring(self._run_state, record).request_episodes(self._request)
        self._cluster.finish_episodes(lambda: not self._run_state.sweep_state().awaits_rescoring)
        self._search = self._search_stage()

    def _imitate_best_baseline(self) -> None:
        """The trials wait for this, and so for the rivals' tuning."""
        run_state, run = self._run_state, self._run_state.folder.path
        if INIT_FROM_BASELINE not in self._starts or read_initial_policy_copy(
            INIT_FROM_BASELINE, run
        ):
            return
        self._cluster.finish_episodes(lambda: run_state.sweep_state().expert is not None)
        expert = run_state.sweep_state().expert
        assert expert is not None
        logger.info(
            f"model.init={INIT_FROM_BASELINE} imitates {expert.name}, the best baseline here."
        )
        cloning = BehaviorCloning(self._starts[INIT_FROM_BASELINE], expert)
        cloning.request_episodes(self._request)
        self._cluster.finish_episodes(lambda: cloning.has_seen_enough)
        save_policy(
            initial_policy_folder(INIT_FROM_BASELINE, run), cloning.policy(run.name, self._problem)
        )

    def _stages(self) -> Iterator[TrialQueue]:
        """The search, and then rounds of finals for as long as their scores leave doubt."""
        yield self._search
        while self._definition.has_finals:
            if not (stage := self._finals_stage()).remaining:
                self._score_the_rest()
                stage = self._finals_stage()
            if not stage.remaining:
                return
            yield stage

    def _search_stage(self) -> TrialQueue:
        trials, is_cut = self._run_state.sweep_state().trials, self._run_state.cuts.search
        entries = [] if is_cut else next_trials.pending_search_settings(self._definition, trials)
        return self._stage(SEARCH, trials, entries)

    def _finals_stage(self) -> TrialQueue:
        self._deadline.shorten_finals_if_due(self._run_state.sweep_state(), self._results.plan)
        finals = self._run_state.sweep_state().finals
        return self._stage(FINALS, finals.trainings, finals.pending_settings())

    def _score_the_rest(self) -> None:
        """The finalists' scores show who wins, and so under which rules its rivals must run."""
        while True:
            self._note_disqualified()
            if not (sweep_state := self._run_state.sweep_state()).unscored():
                return
            self._scoring.request_missing(sweep_state)
            self._cluster.finish_episodes()

    def _request_missing(self, stage: str) -> None:
        if stage == SEARCH:  # The finals can still take further trainings.
            self._scoring.replace_lost_weights()
        self._scoring.request_missing(self._run_state.sweep_state())

    def _note_disqualified(self) -> None:
        for record in self._run_state.sweep_state().newly_disqualified():
            self._run_state.replace_record(record)

    def _stage(
        self,
        name: str,
        records: Sequence[TrialRecord],
        entries: Sequence[next_trials.PendingSetting],
    ) -> TrialQueue:
        run_state = self._run_state
        store, reopened = run_state.stores[name], run_state.reopened[name]
        protocol, folder, request = run_state.protocol, run_state.folder, self._request
        objective = run_state.sweep_state().search_objective
        return TrialQueue(
            store, records, entries, protocol, folder, request, self._changed, reopened, objective
        )

    def _train(self, stages: Iterator[TrialQueue]) -> None:
        unfinished = (stage for stage in stages if stage.remaining)
        if first := next(unfinished, None):
            self._start_cluster(first.remaining)
            self._cluster.train(first, later=unfinished)

    def _request(self, request: EpisodeRequest) -> None:
        """It runs beside the trials, and at the latest in `finish_episodes`."""
        self._start_cluster(self._search.remaining)
        self._cluster.episodes.add(request)

    def _start_cluster(self, trials: int) -> None:
        if self._cluster.plan is None:
            self._check_stop()
            plan = self._cluster.start(max(1, trials), self._stop, self._check_stop)
            self._results.plan = plan.summary()
            self._results.usage = None
            self._callbacks.on_sweep_start(self._results.running(self._run_state.sweep_state()))

    def _changed(self, record: TrialRecord) -> None:
        if record.state != UNFINISHED:
            if record.stage == SEARCH:
                self._policy_writer.update(self._run_state.sweep_state())
            self._request_missing(record.stage)
        self._callbacks.on_trial_update(record)

    def _tick(self) -> None:
        self._check_stop()
        if time.monotonic() - self._refreshed >= _REFRESH_EVERY_S:
            self._refreshed = time.monotonic()
            sweep_state = self._run_state.sweep_state()
            plan = self._results.plan
            if self._search.remaining and self._deadline.end_search_if_due(sweep_state, plan):
                self._search.close()
            self._callbacks.on_progress(self._results.running(sweep_state))

    def _check_stop(self) -> None:
        self._stop.check(
            self._definition.config.budget.minutes, self._run_state.folder.stop_request
        )


def run_sweep(
    checked: CheckedSweep, stop: StopRequests, command: str, edits: TrialEdits
) -> tuple[str, int]:
    """Returns the state and the exit status. `command` is what the user types to resume."""
    problem, folder = checked.problem, checked.folder
    edits.require_in(folder)
    with _storage_errors(folder), folder.locked():
        storage = open_verified_storage(folder)
        stored = write_definition(folder, checked.definition, checked.digest)
        dry_run.remember(folder, checked.definition, checked.digest, checked.check)
        results = _results(checked, stored, stop)
        found = checked.check.inspection
        protocol = EvaluationProtocol(
            stored.definition, problem, checked.digest, found.episode_steps, found.ignores_seed
        )
        with (
            redirect_output(folder.log) as terminal,
            capture_messages(logging.WARNING, results.warn),
        ):
            storage = storage or open_storage(folder.ledger)
            run_state = RunState(folder, storage, protocol, problem)
            if checked.earlier and not run_state.stores[SEARCH].get_attr(TAKEN):
                extend_parent(run_state, checked.earlier, problem, checked.digest)
            copy_initial_policies(checked.starts, folder.path)
            apply_edits(run_state.stores[SEARCH], edits)
            callbacks = make_callbacks(stored.definition, folder, terminal, command)
            with capture_messages(logging.INFO, callbacks.on_note):
                sweep = SweepDriver(run_state, checked, results, callbacks, stop)
                state, cause, status = _outcome(sweep, folder)
                callbacks.on_sweep_end(results.ended(run_state.sweep_state(), state, cause))
    if state == "failed":
        raise SweepFailed(cause)
    return state, status


def _results(checked: CheckedSweep, stored: StoredDefinition, stop: StopRequests) -> ResultBuilder:
    problem, folder = checked.problem, checked.folder
    earlier = blank = Result(
        folder.path.name, stored.id, problem.objective, stored.definition.budget
    )
    with contextlib.suppress(FileNotFoundError, DamagedFile):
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
    return ResultBuilder(opening, earlier.mlflow_ids, stop, checked.trainer)


def _outcome(sweep: SweepDriver, folder: RunFolder) -> tuple[str, str | None, int]:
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
