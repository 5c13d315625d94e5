"""Running a stage's trials on Ray Tune, through a thin searcher, scheduler and callback."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sweeps.cluster.profiling import UtilizationMeter
from sweeps.cluster.scheduler import TrialScheduler
from sweeps.training.messages import TrialReport
from sweeps.training.trainable import TuneTrainable, trial_config
from sweeps.training.trainer import Trainer
from traffic_env.scratch import Scratch

_TUNE_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # The slots limit the trials. By itself Tune keeps only one pending.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    # The ledger is the record, so Tune need not keep saving its own.
    "TUNE_GLOBAL_CHECKPOINT_S": "100000000",
}


class _Leave(BaseException):
    """Gets out of `fit()` at once. Tune would catch an Exception and blame a trial."""


class TuneAdapter:
    """`tick` is called several times a second, and ends the stage by raising."""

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
        self.controller: Any = None

    def run(self) -> None:
        os.environ.update(_TUNE_SETTINGS)
        with Scratch() as storage, contextlib.suppress(_Leave):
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
        scheduler = self._scheduler
        with self._guard():
            if scheduler.is_idle:
                self._watch()  # Tune waits here, and calls nothing else, while no trial exists.
            if self._is_handing_over:  # Tune keeps only one actor that no trial has asked for.
                return None
            if (placement := scheduler.place(trial_id)) is None:
                return Searcher.FINISHED if scheduler.is_done else None
            spec, slot, after = placement
            if after:
                self._is_handing_over = True
                self.controller.stop_trial(self.controller.get_trial(after))
            return trial_config(
                self._problem, self._trainer, spec, list(slot), scheduler.slots.pinned
            )

    def on_report(self, trial: Any, report: TrialReport) -> bool:
        """Whether it trains on."""
        with self._guard():
            if report.learners:
                self._meter.start()
            self._meter.add(report.work)
            if sampler_counts := self._scheduler.on_report(trial.trial_id, report):
                trial.temporary_state.ray_actor.set_num_samplers.remote(sampler_counts)
            return sampler_counts is not None

    def on_error(self, trial: Any) -> None:
        with self._guard():
            raised = getattr(trial.get_error(), "cause", None)
            self._scheduler.on_death(trial.trial_id, str(raised or "Its process or node died."))

    def on_step(self) -> None:
        self._is_handing_over = False
        with self._guard():
            self._watch()

    def _watch(self) -> None:
        self._tick()
        self._scheduler.refresh_cluster()
        for trial in list(self.controller.get_live_trials()) if self.controller else ():
            if trial.status == "PENDING":
                if self._scheduler.cancel_if_unplaceable(trial.trial_id, _free):
                    self._withdraw(trial)
            elif self._scheduler.release_if_unused(trial.trial_id):
                self.controller.stop_trial(trial)
                self.controller._cleanup_cached_actors(force_all=True)  # Or it would keep its CPUs.
            elif self._scheduler.is_hung(trial.trial_id):
                # Merely stopping it would hand the hung process to the next trial.
                ray.kill(trial.temporary_state.ray_actor)
                self._scheduler.on_hung(trial.trial_id)

    def _withdraw(self, trial: Any) -> None:
        # Tune would go on counting it as staged, and keep an idle actor for it for ever.
        if trial in self.controller._staged_trials:
            self.controller._unstage_trial_with_resources(trial)
        self.controller.stop_trial(trial)

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error = error
            raise _Leave from None


def _free() -> tuple[float, float]:
    free = ray.available_resources()
    return free.get("CPU", 0), free.get("GPU", 0)


class _Hook:
    """Tune saves its hooks from time to time. These have nothing of their own to save."""

    def __init__(self, tuning: TuneAdapter) -> None:
        super().__init__()
        self._tuning = tuning

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Searcher(_Hook, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return self._tuning.suggest(trial_id)

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        pass


class _Scheduler(_Hook, FIFOScheduler):
    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._tuning.controller = tune_controller

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        # A trial that stopped would lose its processes unless the next one were ready at once.
        return self.CONTINUE if self._tuning.on_report(trial, result["report"]) else self.NOOP


class _Callback(_Hook, tune.Callback):
    def on_trial_result(self, *, result: dict[str, Any], **_: Any) -> None:
        del result["report"]  # Or Tune would keep every trial's weights in memory.

    def on_trial_error(self, *, trial: Any, **_: Any) -> None:
        self._tuning.on_error(trial)

    def on_step_end(self, **_: Any) -> None:
        self._tuning.on_step()
