"""This module runs trials on Ray Tune, which carries out the decisions of `TrialScheduler`.

A thin Tune searcher, scheduler and callback forward Tune's events to the adapter. All uses of
Tune's private names are in this file.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sweeps.cluster.profiling import UtilizationMeter
from sweeps.cluster.scheduler import TrialScheduler
from sweeps.training.messages import TrialReport
from sweeps.training.trainable import REPORT_EVERY_S, TuneTrainable, trainable_config
from sweeps.training.trainer import Trainer
from traffic_env.scratch import Scratch

_TUNE_ENV = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # The slots limit the number of trials. By default, Tune allows only one pending trial.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    # The ledger records the trials, so Tune need not keep saving its experiment state.
    "TUNE_GLOBAL_CHECKPOINT_S": "100000000",
}
_REPORTS_PER_S = 30
"""With more trials than this, each reports less often, so that the driver keeps up."""
_LONGEST_REPORT_S = 10.0
_TRIALS_PER_CHECK_PAUSE, _CHECK_PAUSE_S = 20, 0.005
"""Tune steps once for each report, and checking all trials that often would be quadratic."""
_IDLE_STEP_S = 0.02
"""Tune's loop waits only for a training trial. With none, it would take a whole CPU."""


class TuneAdapter:
    """A TuneAdapter runs the trials of a `TrialScheduler` in one Tune experiment.

    `tick` is called several times a second, and can end the experiment by raising an exception.
    """

    def __init__(
        self,
        scheduler: TrialScheduler,
        problem: Any,
        trainer: Trainer,
        meter: UtilizationMeter,
        tick: Callable[[], None],
    ) -> None:
        self._scheduler, self._problem, self._meter, self._tick = scheduler, problem, meter, tick
        self._trainer, self._is_handing_over = trainer, False
        self._error: Exception | None = None
        self._next_check, self._may_have_room = 0.0, True
        self._idle_trials: set[Any] = set()
        """The live trials that have stopped training."""
        self.controller: Any = None
        """Tune's `TuneController`, once Tune has added the first trial."""

    def run(self) -> None:
        """Run trials until the scheduler has no more.

        If `tick` or the scheduler raises an exception, the running trials are requeued, and the
        exception is raised again.
        """
        os.environ.update(_TUNE_ENV)
        with Scratch() as storage, contextlib.suppress(_AbortFit):
            tune.Tuner(
                TuneTrainable,
                tune_config=tune.TuneConfig(
                    search_alg=_Searcher(self),
                    scheduler=_Scheduler(self),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    storage_path=str(storage),
                    callbacks=[_Callback(self)],
                    verbose=0,
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        if self._error is not None:
            self._scheduler.requeue_all()
            raise self._error

    def suggest(self, trial_id: str) -> Any:
        """Return the Tune config of the next trial, None if none can start yet, or `FINISHED`.

        If the trial reuses an idle attempt's slot, that attempt is stopped, so that Tune passes its
        actor to the new trial.
        """
        scheduler = self._scheduler
        with self._abort_on_error():
            if scheduler.is_idle:
                self._check_trials()  # While no trial exists, Tune calls no other hook.
                self.release_idle_trials()
            # Tune caches only one actor that no trial has asked for, so reuse one in each step.
            if self._is_handing_over or not self._may_have_room:
                return None
            if (placement := scheduler.place(trial_id)) is None:
                self._may_have_room = False
                return Searcher.FINISHED if scheduler.is_done else None
            spec, slot, idle_attempt = placement
            if idle_attempt:
                self._is_handing_over = True
                self.controller.stop_trial(self.controller.get_trial(idle_attempt))
            pinned = scheduler.slots.pinned
            return trainable_config(self._problem, self._trainer, spec, list(slot), pinned)

    def on_report(self, trial: Any, report: TrialReport) -> bool:
        """Pass a trial's report to the scheduler, and return whether the trial goes on training.

        If it does, its actor is told how many samplers each learner may use, and for how long.
        """
        with self._abort_on_error():
            if report.learners:
                self._meter.start()
            self._meter.add(report.work)
            if sampler_counts := self._scheduler.on_report(trial.trial_id, report):
                seconds = report_every_s(len(self.controller.get_live_trials()))
                trial.temporary_state.ray_actor.set_next_step.remote(sampler_counts, seconds)
            else:
                self._idle_trials.add(trial)
            return sampler_counts is not None

    def on_error(self, trial: Any) -> None:
        """Tell the scheduler that a trial's actor has died or raised an exception."""
        with self._abort_on_error():
            raised = getattr(trial.get_error(), "cause", None)
            self._scheduler.on_death(trial.trial_id, str(raised or "Its process or node died."))

    def on_step(self) -> None:
        """End the trials that hang or hold needless resources, after each step of Tune's loop.

        This also calls `tick`, and plans again if the cluster has changed. With many trials, it
        does all that only after some of the steps.
        """
        self._is_handing_over = False
        live = self.controller.get_live_trials() if self.controller else set()
        self._idle_trials &= live
        if len(self._idle_trials) == len(live):
            time.sleep(_IDLE_STEP_S)
        if time.monotonic() < self._next_check:
            return
        with self._abort_on_error():
            self._check_trials()
        if self.controller:
            forget_ended_trials(self.controller)
        self._next_check = time.monotonic() + len(live) // _TRIALS_PER_CHECK_PAUSE * _CHECK_PAUSE_S

    def release_idle_trials(self) -> None:
        """Give Ray back the CPUs and GPUs of ended trials, unless the scheduler may reuse them.

        Call this only while no trial is training. Tune's own loop frees nothing while it has no
        trial, or while it waits for `suggest`.
        """
        if self.controller:
            for trial in list(self.controller.get_live_trials()):
                if self._scheduler.release_if_unused(trial.trial_id):
                    self._stop_idle(trial)
            self.controller._actor_manager.next(timeout=_IDLE_STEP_S)

    def _check_trials(self) -> None:
        """Call `tick`, plan again if the cluster has changed, and end needless Tune trials.

        Those are pending trials whose planned resources are gone, idle trials whose actor no trial
        will reuse, and trials that hang.
        """
        self._may_have_room = True
        self._tick()
        self._scheduler.refresh_cluster()
        for trial in list(self.controller.get_live_trials()) if self.controller else ():
            if trial.status == "PENDING":
                if self._has_resources(trial):
                    self._scheduler.on_resources(trial.trial_id)
                if self._scheduler.cancel_if_unplaceable(trial.trial_id, _free_resources):
                    self._cancel_pending(trial)
            elif self._scheduler.release_if_unused(trial.trial_id):
                self._stop_idle(trial)
            elif self._scheduler.is_hung(trial.trial_id):
                # If the trial were only stopped, Tune would give its hung actor to the next trial.
                ray.kill(trial.temporary_state.ray_actor)
                self._scheduler.on_hung(trial.trial_id)

    def _has_resources(self, trial: Any) -> bool:
        """Return whether Ray has reserved a pending trial's resources, and starts its actor."""
        actor = self.controller._trial_to_actor.get(trial)
        return actor is not None and self.controller._actor_manager.is_actor_started(actor)

    def _stop_idle(self, trial: Any) -> None:
        """Stop a Tune trial that has ended its training, and end its process to free its CPUs."""
        self.controller.stop_trial(trial)
        # Tune would otherwise cache the actor, which would keep its CPUs reserved.
        self.controller._cleanup_cached_actors(force_all=True)

    def _cancel_pending(self, trial: Any) -> None:
        """Stop a Tune trial that is still waiting for its resources."""
        # Tune would go on counting the trial as staged, and keep an idle actor for it for ever.
        if trial in self.controller._staged_trials:
            self.controller._unstage_trial_with_resources(trial)
        self.controller.stop_trial(trial)

    @contextlib.contextmanager
    def _abort_on_error(self) -> Iterator[None]:
        """Abort `Tuner.fit` if the `with` block raises, and save the error for `run` to raise."""
        try:
            yield
        except Exception as error:
            self._error = error
            raise _AbortFit from None


class _AbortFit(BaseException):
    """This exception leaves `Tuner.fit` at once. Tune would blame an `Exception` on a trial."""


class _Hook:
    """A hook forwards Tune's calls to the adapter.

    Tune pickles its hooks from time to time. They have no state to save, so they pickle as empty.
    """

    def __init__(self, adapter: TuneAdapter) -> None:
        super().__init__()
        self._adapter = adapter

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Searcher(_Hook, Searcher):
    """This searcher gets each new trial from the adapter."""

    def suggest(self, trial_id: str) -> Any:
        """Return the Tune config of the next trial, None if none can start yet, or `FINISHED`."""
        return self._adapter.suggest(trial_id)

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """Do nothing, since a trial's results arrive in its reports."""


class _Scheduler(_Hook, FIFOScheduler):
    """This Tune scheduler lets the adapter decide whether a trial goes on."""

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        """Give the adapter access to Tune's controller."""
        self._adapter.controller = tune_controller

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        """Pass a trial's report to the `TuneAdapter`, and return CONTINUE if it is to train on.

        Otherwise return NOOP, which leaves the trial's actor idle for reuse. STOP would end the
        actor unless the next trial were ready.
        """
        goes_on = self._adapter.on_report(trial, result["report"].report)
        return self.CONTINUE if goes_on else self.NOOP


class _Callback(_Hook, tune.Callback):
    """This callback forwards errors and the steps of Tune's event loop to the adapter."""

    def on_trial_result(self, *, result: dict[str, Any], **_: Any) -> None:
        """Delete the trial's report from a Tune result, so that Tune does not keep its weights.

        The scheduler has already seen the report.
        """
        del result["report"]  # Otherwise Tune would keep every trial's weights in memory.

    def on_trial_error(self, *, trial: Any, **_: Any) -> None:
        """Tell the adapter that a trial has failed."""
        self._adapter.on_error(trial)

    def on_step_end(self, **_: Any) -> None:
        """Let the `TuneAdapter` check for hung trials and cluster changes after each Tune step."""
        self._adapter.on_step()


def report_every_s(trials: int) -> float:
    """Return how long a trial trains between two reports, if this many run at once."""
    return min(_LONGEST_REPORT_S, max(REPORT_EVERY_S, trials / _REPORTS_PER_S))


def forget_ended_trials(controller: Any) -> None:
    """Take the ended trials off the list that Tune's controller goes through in each step.

    The newest trial stays, since Tune would look for an experiment without trials on disk.
    """
    trials = controller.get_trials()
    trials[:-1] = [trial for trial in trials[:-1] if not trial.is_finished()]


def _free_resources() -> tuple[float, float]:
    """Return the numbers of CPUs and GPUs in the cluster that nothing has reserved."""
    free = ray.available_resources()
    return free.get("CPU", 0), free.get("GPU", 0)
