"""Running a stage's trials on Ray Tune, through a thin searcher, scheduler and callback."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sweeps.cluster.plan import Slot
from sweeps.cluster.slots import Slots
from sweeps.store.result import TrialRecord
from sweeps.training.messages import Job, Report
from sweeps.training.trainable import Trial, ticket
from traffic_env.scratch import Scratch

_PATIENCE_S = 45.0
_TUNE_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # The slots limit the trials. By itself Tune keeps only one pending.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    # The ledger is the record, so Tune need not keep saving its own.
    "TUNE_GLOBAL_CHECKPOINT_S": "100000000",
}


class Queue(Protocol):
    @property
    def remaining(self) -> int: ...
    def take(self) -> tuple[TrialRecord, Job] | None: ...
    def on_report(self, record: TrialRecord, report: Report) -> bool: ...
    def on_lost(self, record: TrialRecord, cause: str) -> None: ...
    def on_stalled(self, record: TrialRecord, cause: str) -> None: ...
    def put_back(self, record: TrialRecord) -> None: ...


class _Leave(BaseException):
    """Gets out of `fit()` at once. Tune would catch an Exception and blame a trial."""


@dataclass
class _Placed:
    record: TrialRecord
    slot: Slot
    asked: float = field(default_factory=time.monotonic)
    heard: float = field(default_factory=time.monotonic)
    told: bool = False


class Dispatcher:
    """`tick` is called several times a second, and ends the stage by raising."""

    def __init__(
        self,
        queue: Queue,
        problem: Any,
        slots: Slots,
        stall_minutes: float,
        tick: Callable[[], None],
        tell: Callable[[str], None],
    ) -> None:
        self._queue, self._problem, self._slots = queue, problem, slots
        self._stall_minutes, self._tick, self._tell = stall_minutes, tick, tell
        self._placed: dict[str, _Placed] = {}
        self._error: Exception | None = None
        self.controller: Any = None

    def run(self) -> None:
        os.environ.update(_TUNE_SETTINGS)
        with Scratch() as storage, contextlib.suppress(_Leave):
            tune.Tuner(
                Trial,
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
            for placed in self._placed.values():
                with contextlib.suppress(Exception):  # The error may be that nothing can be saved.
                    self._queue.put_back(placed.record)
            raise self._error

    def suggest(self, trial_id: str) -> Any:
        with self._guard():
            if not self._placed:
                self._watch()  # Tune waits here, and calls nothing else, while no trial exists.
            slot = self._slots.free(placed.slot for placed in self._placed.values())
            if slot and (taken := self._queue.take()):
                self._placed[trial_id] = _Placed(taken[0], slot)
                return ticket(self._problem, taken[1], list(slot), self._slots.pinned)
            return None if self._queue.remaining else Searcher.FINISHED

    def on_report(self, trial: Any, report: Report) -> bool:
        with self._guard():
            placed = self._placed.pop(trial.trial_id, None)
            if placed and self._queue.on_report(placed.record, report):
                self._placed[trial.trial_id] = _Placed(placed.record, placed.slot)
            return trial.trial_id in self._placed

    def on_error(self, trial: Any) -> None:
        with self._guard():
            if placed := self._placed.pop(trial.trial_id, None):
                raised = getattr(trial.get_error(), "cause", None)
                self._queue.on_lost(placed.record, str(raised or "Its process or node died."))

    def on_step(self) -> None:
        with self._guard():
            self._watch()

    def _watch(self) -> None:
        self._tick()
        self._slots.refresh(self._queue.remaining)
        for trial in list(self.controller.get_live_trials()) if self.controller else ():
            if placed := self._placed.get(trial.trial_id):
                if trial.status == "PENDING":
                    self._watch_pending(trial, placed)
                else:
                    self._watch_running(trial, placed)

    def _watch_pending(self, trial: Any, placed: _Placed) -> None:
        placed.heard = time.monotonic()
        waited_s = time.monotonic() - placed.asked
        if not self._slots.offers(placed.slot):
            self._queue.put_back(self._placed.pop(trial.trial_id).record)
            # Tune would go on counting it as staged, and keep an idle actor for it for ever.
            if trial in self.controller._staged_trials:
                self.controller._unstage_trial_with_resources(trial)
            self.controller.stop_trial(trial)
        elif waited_s > _PATIENCE_S and not placed.told:
            placed.told, free = True, ray.available_resources()
            self._tell(
                f"{placed.record.label} is waiting for {sum(s.cpus for s in placed.slot)} CPUs and "
                f"{sum(s.gpus for s in placed.slot):g} GPUs. Other work leaves "
                f"{free.get('CPU', 0):g} and {free.get('GPU', 0):g} free."
            )

    def _watch_running(self, trial: Any, placed: _Placed) -> None:
        if time.monotonic() - placed.heard > 60 * self._stall_minutes:
            del self._placed[trial.trial_id]
            # Merely stopping it would hand the hung process to the next trial.
            ray.kill(trial.temporary_state.ray_actor)
            self._queue.on_stalled(
                placed.record,
                f"It hung: no update or evaluation ended within {self._stall_minutes:g} minutes. "
                "If it is only slow, raise cluster.stall_minutes.",
            )

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error = error
            raise _Leave from None


class _Hook:
    """Tune saves its hooks from time to time. These have nothing of their own to save."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Searcher(_Hook, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return self._dispatcher.suggest(trial_id)

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        pass


class _Scheduler(_Hook, FIFOScheduler):
    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._dispatcher.controller = tune_controller

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._dispatcher.on_report(trial, result["report"]) else self.STOP


class _Callback(_Hook, tune.Callback):
    def on_trial_result(self, *, result: dict[str, Any], **_: Any) -> None:
        del result["report"]  # Or Tune would keep every trial's weights in memory.

    def on_trial_error(self, *, trial: Any, **_: Any) -> None:
        self._dispatcher.on_error(trial)

    def on_step_end(self, **_: Any) -> None:
        self._dispatcher.on_step()
