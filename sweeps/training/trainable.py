"""This module runs one trial's training loop inside a Ray Tune `Trainable`.

The loop trains through a `TrainingSession`. It reports every second or few, and at each step count
at which the weights are to be evaluated. The Trainable is a thin wrapper that turns exceptions into
reports.
"""

import dataclasses
import math
import socket
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import ray
from ray import tune

from sweeps.config.schedule import passes_eval_point
from sweeps.problems import Problem, mean_of
from sweeps.storage.records import MetricsRow
from sweeps.training.actors import ProcessLost, fault_of
from sweeps.training.messages import (
    ACTIVITIES,
    BusyInterval,
    Fault,
    IterationResult,
    LearnerLoad,
    TrialReport,
    TrialSpec,
)
from sweeps.training.trainer import Bundle, Trainer, TrainingSession

REPORT_EVERY_S = 1.0
"""A trial reports this often, unless the driver has so many trials that it asks for less."""
_TRAINING_PER_SAVE = 50
"""Between two reports, a trial trains for at least this many times as long as saving it takes."""
ROWS_PER_TRIAL = 60
"""The most rows of training metrics that a trial logs, evenly spaced over its steps."""


def trainable_config(
    problem: "ray.ObjectRef[Problem]",
    trainer: Trainer,
    spec: TrialSpec,
    bundles: list[Bundle],
    pinned: bool,
) -> dict[str, Any]:
    """Return the Tune config from which `TuneTrainable` starts a trial.

    The problem, the trainer and the spec travel through Ray's object store, and the config holds
    only references to them. `bundles` has the node, CPUs and GPUs to reserve for each learner. With
    `pinned`, each bundle must go to the node that it names.
    """
    return {
        "references": ray.cloudpickle.dumps((problem, ray.put((trainer, spec)))).hex(),
        "bundles": [list(dataclasses.astuple(bundle)) for bundle in bundles],
        "pinned": pinned,
    }


@dataclasses.dataclass(repr=False)
class WrappedReport:
    """A WrappedReport carries a trial's report through Tune, without a text of its contents.

    Tune formats each result twice for its debug log, even if that is off. Printing the arrays of a
    checkpoint would take longer than all else that the driver does with a report.
    """

    report: TrialReport


class TrainingLoop:
    """A TrainingLoop trains one trial, a second or a few at a time, and reports after each stretch.

    The `TrainingSession` that it is given does the sampling and the learning.
    """

    def __init__(
        self, problem: Problem, spec: TrialSpec, session: TrainingSession, bundles: Sequence[Bundle]
    ) -> None:
        self._config, self._budget = spec.config, spec.config.budget.steps
        self._session, self._bundles = session, bundles
        self._steps = self._logged_steps = spec.checkpoint.steps if spec.checkpoint else 0
        self._eval_point_steps = spec.eval_point_steps
        self._save_s = 0.0
        self._unlogged: list[IterationResult] = []
        self._has_reported = self._samplers_ready = False
        self._learners = session.start(problem, spec)

    def advance(self, sampler_counts: Sequence[int], seconds: float) -> TrialReport:
        """Train for about `seconds`, and return a report of the trial's progress for the driver.

        `sampler_counts` says for each learner how many processes may collect experience. The first
        report only says where the learners run, since the driver needs that to choose these counts.
        Training begins once all those processes have reached their starting points in their
        episodes.
        """
        report, started = TrialReport(seconds=defaultdict(float)), time.time()
        if not self._has_reported:
            report.learners, self._has_reported = self._learners, True
        else:
            self._session.set_num_samplers(sampler_counts)
            if self._samplers_ready:
                self._train(report, seconds)
            else:  # A runner that joined late would lose its head start in the episode.
                self._samplers_ready = self._session.wait_for_samplers(REPORT_EVERY_S)
        for load, work in self._session.take_usage() or self._full_usage(started):
            report.loads.append(load)
            report.work += work
        return report

    def _full_usage(self, since: float) -> Iterator[tuple[LearnerLoad, list[BusyInterval]]]:
        """Yield each learner's load and busy intervals as if all its CPUs had worked since `since`.

        This stands in for a `TrainingSession` that does not measure its use of the CPUs.
        """
        for learner, bundle in zip(self._learners, self._bundles, strict=True):
            node, cpus = learner["node"], bundle.cpus
            work = [BusyInterval(node, since, time.time())] * cpus
            yield LearnerLoad(node, cpus, cpus, cpus, cpus), work

    def _train(self, report: TrialReport, seconds: float) -> None:
        """Train for about `seconds`, or until the weights are due to be evaluated if sooner.

        `report` gets the iterations' results, a checkpoint and an estimate of the time left.
        """
        started, steps = time.monotonic(), self._steps
        count = self._config.evaluation.count
        until = started + max(seconds, _TRAINING_PER_SAVE * self._save_s)
        while not report.is_eval_point and time.monotonic() < until:
            self._iterate(report)
            report.is_eval_point = self._passed_point(self._eval_point_steps, count)
        if report.is_eval_point:
            self._eval_point_steps = self._steps
        saving = time.monotonic()
        report.checkpoint = self._session.save(self._steps)
        self._save_s = time.monotonic() - saving
        step_s = (time.monotonic() - started) / (self._steps - steps)
        report.left_s = (self._budget - self._steps) * step_s

    def _iterate(self, report: TrialReport) -> None:
        """Sample and learn for one iteration, and add its times and health findings to `report`.

        A row of metrics is added too if one is due.
        """
        result = self._session.train(self._steps)
        self._steps = min(self._budget, self._steps + result.steps)
        for key, value in result.seconds.items():
            report.seconds[key] += value
        report.minibatches += result.minibatches
        report.health |= result.health
        self._unlogged.append(result)
        if self._passed_point(self._logged_steps, ROWS_PER_TRIAL):
            report.rows.append(self._take_row())

    def _take_row(self) -> MetricsRow:
        """Return a row for the trial's history, with the mean metrics since the previous row.

        The row also has the steps per second and each activity's share of the time. The iterations
        that it covers are then forgotten.
        """
        metrics = mean_of([result.metrics for result in self._unlogged])
        seconds = mean_of([result.seconds for result in self._unlogged])
        split = {key: seconds[key] for key in ACTIVITIES if key in seconds}
        total_s = sum(split.values())
        metrics |= {f"time/{key}_share": value / total_s for key, value in split.items()}
        wall_s = sum(result.wall_s for result in self._unlogged)
        metrics["speed/steps_per_s"] = (self._steps - self._logged_steps) / wall_s
        self._unlogged, self._logged_steps = [], self._steps
        finite = {key: value for key, value in metrics.items() if math.isfinite(value)}
        return MetricsRow(self._steps, time.time(), finite)

    def _passed_point(self, since: int, count: int) -> bool:
        """Return whether training has crossed a mark since the step count `since`.

        The marks divide the trial's step budget into `count` equal parts.
        """
        return passes_eval_point(since, self._steps, self._budget, count)


class TuneTrainable(tune.Trainable):
    """A TuneTrainable is the Ray actor in which Tune trains a trial.

    Tune reuses it, with its reserved CPUs and GPUs, for one trial after another.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        """Return the trial's placement group, with one bundle for each learner and its runners.

        Sharing a bundle keeps a learner and its runners on one node.
        """
        if "bundles" not in config:
            return None
        bundles = [Bundle(*fields) for fields in config["bundles"]]
        resources = [{"CPU": bundle.cpus, "GPU": bundle.reserved_gpus} for bundle in bundles]
        labels = [{"ray.io/node-id": bundle.node} for bundle in bundles]
        nodes = labels if config["pinned"] else None
        # Tune's actor takes the whole first bundle. With several learners, the actor only
        # coordinates them, so it gets an empty bundle.
        head: list[dict[str, float]] = [{}] if len(bundles) > 1 else []
        return tune.PlacementGroupFactory([*head, *resources], bundle_label_selector=nodes)

    def setup(self, config: dict[str, Any]) -> None:
        """Initialise the actor. The trial starts in the first `step`, which can report a fault."""
        self._session: TrainingSession | None = None
        self._loop: TrainingLoop | None = None
        self._sampler_counts: list[int] = []
        self._report_every_s = REPORT_EVERY_S

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Forget the previous trial, and return True to tell Tune that it may reuse this actor.

        The `TrainingSession` and its processes are kept for the next trial.
        """
        self._loop = None
        return True

    def set_next_step(self, sampler_counts: list[int], seconds: float) -> None:
        """Set how long the next `step` trains, and how many processes sample for each learner.

        The driver calls this between two steps.
        """
        self._sampler_counts, self._report_every_s = sampler_counts, seconds

    def step(self) -> dict[str, Any]:
        """Advance the trial, and return its report. An exception becomes the report's fault."""
        # The driver decides when a trial ends, so that its scheduler sees every report.
        try:
            self._loop = self._loop or self._start_trial()
            report = self._loop.advance(self._sampler_counts, self._report_every_s)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            fault = self._fault(error)
            if "CUDA error" in fault.error:
                # Only a new process can use the GPU again.
                raise ProcessLost(fault.error) from None
            # After a fault, learners may be left waiting for one another.
            if fault.lost or len(self.config["bundles"]) > 1:
                self.cleanup()
            report = TrialReport(fault=fault)
        return {"report": WrappedReport(report)}

    def cleanup(self) -> None:
        """Close this actor's `TrainingSession`, if any, which ends the processes it started."""
        if self._session is not None:
            self._session.close()
            self._session = None

    def _start_trial(self) -> TrainingLoop:
        """Fetch the trial's problem, trainer and spec from Ray's object store, and return its loop.

        The previous trial's `TrainingSession` is reused if there is one, and otherwise one is
        created.
        """
        references = ray.cloudpickle.loads(bytes.fromhex(self.config["references"]))
        problem, (trainer, spec) = ray.get(list(references))
        bundles = [Bundle(*fields) for fields in self.config["bundles"]]
        self._session = session = self._session or trainer.create_session(bundles)
        return TrainingLoop(problem, spec, session, bundles)

    def _fault(self, error: BaseException) -> Fault:
        """Return the `Fault` that tells the driver about an exception in this trial.

        Running out of memory on a shared GPU is reported like a dead process, so the trial is
        retried.
        """
        fault = fault_of(error, socket.gethostname())
        shares_a_gpu = any(0 < Bundle(*each).reserved_gpus < 1 for each in self.config["bundles"])
        if shares_a_gpu and fault.error.startswith("OutOfMemoryError"):
            text = "Its shared GPU ran out of memory. Set cluster.gpus_per_trial=1 for a whole GPU."
            return Fault(text, lost=True)
        return fault
