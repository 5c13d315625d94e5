"""This module runs one sweep, from whatever its run folder already holds to its verdict.

`run_sweep` locks and opens the run folder, and turns the way the sweep ends into a state and an
exit status. `SweepDriver.run` lists the steps of the sweep itself.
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
from sweeps.config.secrets import without_secrets
from sweeps.driver import dry_run
from sweeps.driver.cluster_session import ClusterSession
from sweeps.driver.deadline import DeadlineController
from sweeps.driver.extends import PARENT_ATTR, extend_parent
from sweeps.driver.outputs import BestPolicyWriter, ResultBuilder, write_baseline_files
from sweeps.driver.preflight import CheckedSweep
from sweeps.driver.recordings import request_recordings
from sweeps.driver.run_state import RunState, TrialEdits, apply_edits
from sweeps.driver.scoring import EpisodeScorer, Rescoring
from sweeps.driver.stop_requests import Stopped, StopRequests
from sweeps.driver.trial_queue import TrialQueue
from sweeps.driver.warm_start import BehaviorCloning, copy_initial_policies
from sweeps.errors import DISK_ERRORS, BadInput, SweepFailed
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.logs import capture_messages, redirect_output
from sweeps.problems.base import Watchable
from sweeps.search.next_trials import PendingSetting, pending_search_settings
from sweeps.search.trial_store import open_storage, open_verified_storage
from sweeps.storage.definition import StoredDefinition, version_warnings, write_definition
from sweeps.storage.files import DamagedFile
from sweeps.storage.policy import initial_policy_folder, read_initial_policy_copy, save_policy
from sweeps.storage.records import FINALS, SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder, current_owner, job_id
from sweeps.tracking import make_callbacks
from sweeps.tracking.callbacks import CallbackList
from sweeps.training.evaluator import EpisodeRequest

logger = logging.getLogger(__name__)

_REFRESH_EVERY_S = 1.0
_REFRESHED_ENTRIES_PER_S = 1000
"""A sweep with more trials or scores than this refreshes less often, at a constant cost."""


def run_sweep(
    checked: CheckedSweep, stop: StopRequests, command: str, edits: TrialEdits
) -> tuple[str, int]:
    """Run or resume a sweep in its run folder, and return its state and the exit status.

    The state is "finished" or "stopped". A sweep that fails raises `SweepFailed` instead. `stop`
    tells when a signal, `sweeps stop` or the time limit asks it to stop. `command` is what the user
    types to resume, and `edits` names the trials to drop or rerun.
    """
    problem, folder = checked.problem, checked.folder
    edits.validate(folder)
    with _storage_errors(folder), folder.locked():
        storage = open_verified_storage(folder)
        stored = write_definition(folder, checked.definition, checked.digest)
        dry_run.save_result(folder, checked.definition, checked.digest, checked.dry_run_result)
        folder.set_owner(current_owner())
        results = _result_builder(checked, stored, stop)
        found = checked.dry_run_result.inspection
        protocol = EvaluationProtocol(
            stored.definition, problem, checked.digest, found.episode_steps, found.ignores_seed
        )
        with (
            redirect_output(folder.log) as terminal,
            capture_messages(logging.WARNING, results.add_warning),
        ):
            storage = storage or open_storage(folder.ledger)
            run_state = RunState(folder, storage, protocol, problem)
            if checked.parent and not run_state.stores[SEARCH].get_attr(PARENT_ATTR):
                extend_parent(run_state, checked.parent, problem, checked.digest)
            copy_initial_policies(checked.initial_policies, folder.path)
            apply_edits(run_state.stores[SEARCH], edits)
            callbacks = make_callbacks(stored.definition, folder, terminal, command)
            with capture_messages(logging.INFO, callbacks.on_note):
                driver = SweepDriver(run_state, checked, results, callbacks, stop)
                state, cause, status = _run_to_end(driver, folder)
                callbacks.on_sweep_end(results.final_result(run_state.sweep_state(), state, cause))
    if state == "failed":
        raise SweepFailed(cause)
    return state, status


class SweepDriver:
    """A SweepDriver takes one sweep through its search, its finals and its outputs.

    Episodes, such as those of the baselines, are requested without waiting and run beside the
    trials. The driver waits for them only where the next step needs their scores.
    """

    def __init__(
        self,
        run_state: RunState,
        checked: CheckedSweep,
        results: ResultBuilder,
        callbacks: CallbackList,
        stop: StopRequests,
    ) -> None:
        problem, self._initial_policies = checked.problem, checked.initial_policies
        self._run_state, self._problem = run_state, problem
        self._definition = run_state.protocol.definition
        self._results, self._callbacks, self._stop = results, callbacks, stop
        self._cluster = ClusterSession(checked, self._tick)
        self._scorer = EpisodeScorer(run_state, self._request_episode)
        self._policy_writer = BestPolicyWriter(run_state, problem)
        self._next_refresh = 0.0
        self._deadline = DeadlineController(run_state)
        results.deadline = self._deadline.at
        self._search = self._search_queue()

    def run(self) -> None:
        """Run the whole sweep, from scoring the baselines to writing the best policy.

        Each step does only the work that the run folder does not hold yet, so this also resumes a
        sweep. Ray starts when the first episode or trial needs it.
        """
        run_state = self._run_state
        with self._cluster:
            try:
                # 1. Correct what earlier invocations left in the run folder.
                self._policy_writer.remove_if_ruled_out(run_state.sweep_state())
                self._rescore()

                # 2. Start scoring the baselines. The trials wait only for what they depend on:
                # the bounds of the limits, and an initial policy that is cloned from a baseline.
                self._request_missing_episodes(SEARCH)
                if not self._limits_are_known():
                    self._cluster.finish_episodes(self._limits_are_known)
                    self._search = self._search_queue()
                self._clone_best_baseline()

                # 3. Train the trials of the search, and then any finalists with new seeds.
                self._train(self._search_then_finals())

                # 4. Fine-tune the best policy if asked to, and score it or the finalists, and the
                # baselines, until there is a verdict.
                self._finish_scoring()

                # 5. Write and score the best policy, record episodes for the report's maps, and
                # write the baselines' files.
                self._policy_writer.update(run_state.sweep_state(), is_last=True)
                if policy := self._policy_writer.policy:
                    self._scorer.request_delivered(policy)
                    self._cluster.finish_episodes()  # These decide what is recommended.
                    if isinstance(self._problem, Watchable):
                        request_recordings(run_state, policy, self._request_episode)
                self._cluster.finish_episodes()
                run_state.save_scores()
                write_baseline_files(run_state.sweep_state(), self._problem, run_state.folder)
            except BaseException:
                # A stopped or failed sweep leaves its best policy too, unless the disk has failed.
                with contextlib.suppress(OSError):
                    run_state.save_scores()
                    self._policy_writer.update(run_state.sweep_state())
                raise
            finally:
                self._results.usage = self._cluster.usage() or self._results.usage

    def _rescore(self) -> None:
        """Score again the weights of trainings that an older release may have measured wrongly.

        `upgrade` has marked these trainings. This waits for their scores, so that no ranking lacks
        them.
        """
        sweep_state = self._run_state.sweep_state()
        if not sweep_state.awaits_rescoring:
            return
        if not self._limits_are_known():
            self._scorer.request_missing(sweep_state, only_baselines=True)
            self._cluster.finish_episodes(self._limits_are_known)
        for record in (*sweep_state.trials, *sweep_state.records):
            if record.needs_rescoring:
                Rescoring(self._run_state, record).request_episodes(self._request_episode)
        self._cluster.finish_episodes(lambda: not self._run_state.sweep_state().awaits_rescoring)
        self._search = self._search_queue()

    def _request_missing_episodes(self, stage: str) -> None:
        """Request the episodes that baselines and trained policies still need, without waiting.

        If `stage` is the search, trainings whose weights are lost are first replaced or passed
        over.
        """
        if stage == SEARCH:  # At this point a training of the finals can still be replaced.
            self._scorer.replace_lost_weights()
        self._scorer.request_missing(self._run_state.sweep_state())

    def _limits_are_known(self) -> bool:
        """Return whether every limit that the objective puts on a measure has a numeric bound.

        A limit relative to the baseline `existing` has none until that baseline has been scored.
        """
        return not self._run_state.sweep_state().search_objective.needs_existing

    def _clone_best_baseline(self) -> None:
        """Create the initial policy for `model.init=rival` by cloning the best baseline.

        The trials wait for this policy, and so they also wait for the tuning of the baselines.
        """
        run_state, root = self._run_state, self._run_state.folder.path
        init = INIT_FROM_BASELINE
        if init not in self._initial_policies or read_initial_policy_copy(init, root):
            return
        self._cluster.finish_episodes(lambda: run_state.sweep_state().expert is not None)
        expert = run_state.sweep_state().expert
        assert expert is not None
        logger.info(f"model.init={init} imitates {expert.name}, the best baseline here.")
        cloning = BehaviorCloning(self._initial_policies[init], expert)
        cloning.request_episodes(self._request_episode)
        self._cluster.finish_episodes(lambda: cloning.has_all_demonstrations)
        folder = initial_policy_folder(init, root)
        save_policy(folder, cloning.train_policy(root.name, self._problem))

    def _train(self, queues: Iterator[TrialQueue]) -> None:
        """Train the trials of each queue in turn, and return when all have ended."""
        unfinished = (queue for queue in queues if queue.remaining)
        if first := next(unfinished, None):
            self._start_cluster(first.remaining)
            self._cluster.train(first, later=unfinished)

    def _search_then_finals(self) -> Iterator[TrialQueue]:
        """Yield the search's queue, and then one for each round of finals that is needed.

        A further round follows for as long as the finalists' scores leave the result in doubt.
        """
        yield self._search
        while self._definition.retrains:
            if not (queue := self._finals_queue()).remaining:
                self._finish_scoring()
                queue = self._finals_queue()
            if not queue.remaining:
                return
            yield queue

    def _search_queue(self) -> TrialQueue:
        """Build the queue of the search's unfinished trials and of the settings yet to try."""
        trials, is_cut = self._run_state.sweep_state().trials, self._run_state.cuts.search
        pending = [] if is_cut else pending_search_settings(self._definition, trials)
        return self._queue(SEARCH, trials, pending)

    def _finals_queue(self) -> TrialQueue:
        """Build the queue for the next round of finals, shortened if the deadline requires."""
        self._deadline.shorten_finals_if_due(self._run_state.sweep_state(), self._results.plan)
        finals = self._run_state.sweep_state().finals
        return self._queue(FINALS, finals.trainings, finals.pending_settings())

    def _queue(
        self, stage: str, records: Sequence[TrialRecord], pending: Sequence[PendingSetting]
    ) -> TrialQueue:
        """Build the trial queue of `stage`, which is the search or the finals.

        `records` are the trainings that the stage has already, and `pending` the settings not yet
        begun.
        """
        run_state = self._run_state
        store, reopened = run_state.stores[stage], run_state.reopened[stage]
        protocol, folder, request = run_state.protocol, run_state.folder, self._request_episode
        objective = run_state.sweep_state().search_objective
        on_update = self._on_trial_update
        return TrialQueue(
            store, records, pending, protocol, folder, request, on_update, reopened, objective
        )

    def _finish_scoring(self) -> None:
        """Run episodes until the verdict needs no more.

        This takes several rounds: the finalists' scores show which setting wins, and the baselines
        must then run under that setting's rules. Fine-tuning consists of such episodes too.
        """
        while True:
            self._record_disqualified()
            if not (sweep_state := self._run_state.sweep_state()).unscored():
                return
            self._scorer.request_missing(sweep_state)
            self._cluster.finish_episodes()
            self._run_state.save_scores()

    def _record_disqualified(self) -> None:
        """Mark in the ledger the trainings of each setting that broke a limit in the finals."""
        for record in self._run_state.sweep_state().newly_disqualified():
            self._run_state.replace_record(record)

    def _request_episode(self, request: EpisodeRequest) -> None:
        """Queue an episode for the cluster's evaluators, and start Ray first if need be.

        The episode runs beside the trials, or at the latest in `ClusterSession.finish_episodes`.
        """
        self._start_cluster(self._search.remaining)
        self._cluster.evaluators.add(request)

    def _start_cluster(self, trials: int) -> None:
        """Start or join Ray, and plan the CPUs and GPUs for `trials` trials, unless that is done.

        The callbacks are then told that the sweep has started.
        """
        if self._cluster.plan is None:
            self._check_stop()
            plan = self._cluster.start(max(1, trials), self._stop, self._check_stop)
            self._results.plan = plan.summary()
            self._results.usage = None
            result = self._results.running_result(self._run_state.sweep_state(), self._episode_s)
            self._callbacks.on_sweep_start(result)

    def _on_trial_update(self, record: TrialRecord) -> None:
        """Pass a trial's new record to the callbacks, which show and save the sweep's progress.

        If the trial has ended, first update `policy/` (for a trial of the search), and request the
        episodes that baselines and trained policies now need.
        """
        if record.state != UNFINISHED:
            if record.stage == SEARCH:
                self._policy_writer.update(self._run_state.sweep_state())
            self._request_missing_episodes(record.stage)
        self._callbacks.on_trial_update(record)

    def _tick(self) -> None:
        """Check for a stop request, and now and then save, check the deadline and report.

        The cluster session calls this in every turn of its polling loops.
        """
        self._check_stop()
        if time.monotonic() >= self._next_refresh:
            sweep_state = self._run_state.sweep_state()
            entries = max(len(sweep_state.trials), len(sweep_state.scores))
            pause_s = max(_REFRESH_EVERY_S, entries / _REFRESHED_ENTRIES_PER_S)
            self._next_refresh = time.monotonic() + pause_s
            self._run_state.save_scores()
            plan = self._results.plan
            self._deadline.end_finetuning_if_due(sweep_state, plan)
            if self._search.remaining and self._deadline.end_search_if_due(sweep_state, plan):
                self._search.drop_pending_settings()
            result = self._results.running_result(sweep_state, self._episode_s)
            self._callbacks.on_progress(result)

    @property
    def _episode_s(self) -> float:
        """Return the mean wall time of an episode, as measured so far or else as planned."""
        return self._scorer.mean_episode_s or self._cluster.episode_s

    def _check_stop(self) -> None:
        minutes = self._definition.config.budget.minutes
        self._stop.raise_if_requested(minutes, self._run_state.folder.stop_request)


def _result_builder(
    checked: CheckedSweep, stored: StoredDefinition, stop: StopRequests
) -> ResultBuilder:
    """Create the `ResultBuilder`, which makes each `Result` of a starting or resuming sweep.

    `checked` gives the scenario and the warnings, `stored` the sweep's id and budget, and `stop`
    the elapsed time. A resumed sweep takes its resource plan, cluster usage and MLflow ids from its
    `result.json`.
    """
    problem, folder = checked.problem, checked.folder
    blank = Result(folder.path.name, stored.id, problem.objective, stored.definition.budget)
    previous = blank
    with contextlib.suppress(FileNotFoundError, DamagedFile):
        if (found := Result.load(folder.result)).id == stored.id:
            previous = found
    initial = dataclasses.replace(
        blank,
        scenario=f"{problem.name}: {checked.dry_run_result.inspection.summary}",
        warnings=(*checked.warnings, *version_warnings(stored.versions)),
        plan=previous.plan,
        usage=previous.usage,
        job=job_id(),
    )
    return ResultBuilder(initial, previous.mlflow_ids, stop, checked.trainer, folder)


def _run_to_end(driver: SweepDriver, folder: RunFolder) -> tuple[str, str | None, int]:
    """Run the sweep, and return its state, the reason if it did not finish, and the exit status.

    The state is "finished", "stopped" or "failed". Of the errors, only `BadInput` is raised again.
    `folder` is the run folder, which the error messages name.
    """
    try:
        with _storage_errors(folder):
            driver.run()
    except Stopped as stopped:
        return "stopped", str(stopped), stopped.status
    except BadInput as error:
        folder.add_to_terminal_log(f"Error: {without_secrets(str(error))}\n")
        raise
    except Exception as error:
        traceback.print_exc()
        is_expected = isinstance(error, SweepFailed)
        cause = str(error) if is_expected else f"{error!r}. The traceback is in {folder.log}."
        return "failed", cause, 1
    return "finished", None, 0


@contextlib.contextmanager
def _storage_errors(folder: RunFolder) -> Iterator[None]:
    """Turn errors of the disk or of the ledger's database into a `SweepFailed` with advice."""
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
            else "If the disk is full or read-only, fix that. Nothing saved is lost: "
            "the same command resumes the sweep."
        )
        raise SweepFailed(f"Cannot store results in {folder.path}: {cause}. {way_out}") from error
