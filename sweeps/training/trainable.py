"""The trial as Tune sees it: a thin shell that turns faults into reports."""

import socket
import traceback
from typing import Any

import ray
from ray import tune

from sweeps.ppo.learner_group import Crew
from sweeps.problems import Problem
from sweeps.training.faults import Lost, fault_of
from sweeps.training.messages import Fault, Job, Report
from sweeps.training.trainer import Share
from sweeps.training.training import Training


def ticket(
    problem: "ray.ObjectRef[Problem]", job: Job, shares: list[Share], pinned: bool
) -> dict[str, Any]:
    """A trial's Tune config. The problem and the job travel through Ray's object store."""
    return {
        "references": ray.cloudpickle.dumps((problem, ray.put(job))).hex(),
        "shares": [[share.node, share.cpus, share.gpus] for share in shares],
        "pinned": pinned,
    }


class Trial(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        """A bundle for each learner and its runners, which keeps them on one node."""
        if "shares" not in config:
            return None
        shares = [Share(*share) for share in config["shares"]]
        bundles = [{"CPU": share.cpus, "GPU": share.gpus} for share in shares]
        nodes = [{"ray.io/node-id": share.node} for share in shares] if config["pinned"] else None
        # Tune's actor takes all of the first bundle. With several learners it only directs them.
        head: list[dict[str, float]] = [{}] if len(shares) > 1 else []
        return tune.PlacementGroupFactory([*head, *bundles], bundle_label_selector=nodes)

    def setup(self, config: dict[str, Any]) -> None:
        self._crew: Crew | None = None
        self._training: Training | None = None
        self._widths: list[int] = []

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._training = None
        return True

    def allow(self, widths: list[int]) -> None:
        """From the driver, between two steps: how many processes each learner may sample with."""
        self._widths = widths

    def step(self) -> dict[str, Any]:
        # The driver decides when a trial ends, so that its scheduler sees every report.
        try:
            self._training = self._training or self._begin()
            report = self._training.advance(self._widths)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            fault = self._fault(error)
            if "CUDA error" in fault.error:
                raise Lost(fault.error) from None  # Only a new process can use the GPU again.
            # Learners may be left blocked on one another.
            if fault.lost or len(self.config["shares"]) > 1:
                self.cleanup()
            report = Report(fault=fault)
        return {"report": report}

    def cleanup(self) -> None:
        if self._crew is not None:
            self._crew.close()
            self._crew = None

    def _begin(self) -> Training:
        problem, job = ray.get(
            list(ray.cloudpickle.loads(bytes.fromhex(self.config["references"])))
        )
        if self._crew is None:
            self._crew = Crew([Share(*share) for share in self.config["shares"]])
        return Training(problem, job, self._crew)

    def _fault(self, error: BaseException) -> Fault:
        fault = fault_of(error, socket.gethostname())
        shares_a_card = any(0 < Share(*share).gpus < 1 for share in self.config["shares"])
        if shares_a_card and fault.error.startswith("OutOfMemoryError"):
            cause = "The GPU that it shares is full. cluster.gpus_per_trial=1 gives it its own."
            return Fault(cause, lost=True)
        return fault
