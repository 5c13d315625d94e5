"""The trial as Tune sees it: a thin shell that turns faults into reports.

A trial's life: iterations of PPO, with a report at each step count that is to be evaluated.
"""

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
from sweeps.storage.records import Row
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
ROWS_PER_TRIAL = 60


class TrainingLoop:
    def __init__(
        self, problem: Problem, spec: TrialSpec, session: TrainingSession, shares: Sequence[Bundle]
    ) -> None:
        self._config, self._budget = spec.config, spec.config.budget.steps
        self._session, self._shares = session, shares
        self._steps = self._logged_steps = spec.checkpoint.steps if spec.checkpoint else 0
        self._eval_point_steps = spec.eval_point_steps
        self._unlogged: list[IterationResult] = []
        self._has_reported = self._has_gathered = False
        self._learners = session.start(problem, spec)

    def advance(self, sampler_counts: Sequence[int]) -> TrialReport:
        """The first report only tells where the trial runs, since its widths depend on that."""
        report, started = TrialReport(seconds=defaultdict(float)), time.time()
        if not self._has_reported:
            report.learners, self._has_reported = self._learners, True
        else:
            self._session.set_num_samplers(sampler_counts)
            if self._has_gathered:
                self._train(report)
            else:  # A runner that joined late would have lost its lead in the episode.
                self._has_gathered = self._session.wait_for_samplers(REPORT_EVERY_S)
        for load, work in self._session.take_usage() or self._full_usage(started):
            report.loads.append(load)
            report.work += work
        return report

    def _full_usage(self, since: float) -> Iterator[tuple[LearnerLoad, list[BusyInterval]]]:
        """Count all reserved CPUs as busy, for a session that does not measure their use."""
        for learner, share in zip(self._learners, self._shares, strict=True):
            node, cpus = learner["node"], share.cpus
            yield (
                LearnerLoad(node, cpus, cpus, cpus, cpus),
                [BusyInterval(node, since, time.time())] * cpus,
            )

    def _train(self, report: TrialReport) -> None:
        """Until weights are due to be evaluated, or until it is time to show progress."""
        started, steps = time.monotonic(), self._steps
        count = self._config.evaluation.count
        while not report.is_eval_point and time.monotonic() < started + REPORT_EVERY_S:
            self._iterate(report)
            report.is_eval_point = self._passed_eval_point(self._eval_point_steps, count)
        if report.is_eval_point:
            self._eval_point_steps = self._steps
        report.checkpoint = self._session.save(self._steps)
        step_s = (time.monotonic() - started) / (self._steps - steps)
        report.left_s = (self._budget - self._steps) * step_s

    def _iterate(self, report: TrialReport) -> None:
        result = self._session.train(self._steps)
        self._steps = min(self._budget, self._steps + result.steps)
        for key, value in result.seconds.items():
            report.seconds[key] += value
        report.minibatches += result.minibatches
        report.health |= result.health
        self._unlogged.append(result)
        if self._passed_eval_point(self._logged_steps, ROWS_PER_TRIAL):
            report.rows.append(self._row())

    def _row(self) -> Row:
        metrics = mean_of([update.metrics for update in self._unlogged])
        seconds = mean_of([update.seconds for update in self._unlogged])
        split = {key: seconds[key] for key in ACTIVITIES if key in seconds}
        total_s = sum(split.values())
        metrics |= {f"time/{key}_share": value / total_s for key, value in split.items()}
        wall_s = sum(update.wall_s for update in self._unlogged)
        metrics["speed/steps_per_s"] = (self._steps - self._logged_steps) / wall_s
        self._unlogged, self._logged_steps = [], self._steps
        finite = {key: value for key, value in metrics.items() if math.isfinite(value)}
        return Row(self._steps, time.time(), finite)

    def _passed_eval_point(self, since: int, count: int) -> bool:
        return passes_eval_point(since, self._steps, self._budget, count)


def trial_config(
    problem: "ray.ObjectRef[Problem]",
    trainer: Trainer,
    spec: TrialSpec,
    shares: list[Bundle],
    pinned: bool,
) -> dict[str, Any]:
    """A trial's Tune config. The problem and the job travel through Ray's object store."""
    return {
        "references": ray.cloudpickle.dumps((problem, ray.put((trainer, spec)))).hex(),
        "shares": [[share.node, share.cpus, share.gpus] for share in shares],
        "pinned": pinned,
    }


class TuneTrainable(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        """A bundle for each learner and its runners, which keeps them on one node."""
        if "shares" not in config:
            return None
        shares = [Bundle(*share) for share in config["shares"]]
        bundles = [{"CPU": share.cpus, "GPU": share.gpus} for share in shares]
        nodes = [{"ray.io/node-id": share.node} for share in shares] if config["pinned"] else None
        # Tune's actor takes all of the first bundle. With several learners it only directs them.
        head: list[dict[str, float]] = [{}] if len(shares) > 1 else []
        return tune.PlacementGroupFactory([*head, *bundles], bundle_label_selector=nodes)

    def setup(self, config: dict[str, Any]) -> None:
        self._session: TrainingSession | None = None
        self._training: TrainingLoop | None = None
        self._sampler_counts: list[int] = []

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._training = None
        return True

    def set_num_samplers(self, sampler_counts: list[int]) -> None:
        """From the driver, between two steps: how many processes each learner may sample with."""
        self._sampler_counts = sampler_counts

    def step(self) -> dict[str, Any]:
        # The driver decides when a trial ends, so that its scheduler sees every report.
        try:
            self._training = self._training or self._begin()
            report = self._training.advance(self._sampler_counts)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            fault = self._fault(error)
            if "CUDA error" in fault.error:
                raise ProcessLost(
                    fault.error
                ) from None  # Only a new process can use the GPU again.
            # Learners may be left blocked on one another.
            if fault.lost or len(self.config["shares"]) > 1:
                self.cleanup()
            report = TrialReport(fault=fault)
        return {"report": report}

    def cleanup(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None

    def _begin(self) -> TrainingLoop:
        problem, (trainer, spec) = ray.get(
            list(ray.cloudpickle.loads(bytes.fromhex(self.config["references"])))
        )
        shares = [Bundle(*share) for share in self.config["shares"]]
        self._session = session = self._session or trainer.create_session(shares)
        return TrainingLoop(problem, spec, session, shares)

    def _fault(self, error: BaseException) -> Fault:
        fault = fault_of(error, socket.gethostname())
        shares_a_card = any(0 < Bundle(*share).gpus < 1 for share in self.config["shares"])
        if shares_a_card and fault.error.startswith("OutOfMemoryError"):
            cause = "The GPU that it shares is full. cluster.gpus_per_trial=1 gives it its own."
            return Fault(cause, lost=True)
        return fault
