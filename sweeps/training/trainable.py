"""The trial as Tune sees it: a thin shell that turns faults into reports."""

import socket
import traceback
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayTaskError

from sweeps.errors import DISK_ERRORS
from sweeps.problems import Problem
from sweeps.problems.own.files import UsersFault
from sweeps.training.messages import Job, Report
from sweeps.training.pool import Lost
from sweeps.training.shares import Share
from sweeps.training.training import Crew, Training
from traffic_env.simulator import SimulatorDied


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

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._training = None
        return True

    def step(self) -> dict[str, Any]:
        # The driver decides when a trial ends, so that its scheduler sees every report.
        try:
            self._training = self._training or self._begin()
            report = self._training.advance()
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            report = _failure(error)
            if "CUDA error" in str(report.error):
                raise Lost(report.error) from None  # Only a new process can use the GPU again.
            # Learners may be left blocked on one another.
            if report.lost or len(self.config["shares"]) > 1:
                self.cleanup()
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
            self._crew = Crew([Share(*share) for share in self.config["shares"]], len(job.seeds))
        return Training(problem, job, self._crew)


def _failure(error: BaseException) -> Report:
    while isinstance(error, RayTaskError):
        error = error.cause
    text = str(error) if isinstance(error, UsersFault) else f"{type(error).__name__}: {error}"
    # When one learner dies, the others fail in their next exchange of gradients.
    peer_died = isinstance(error, RuntimeError) and ("gloo" in text or "NCCL" in text)
    if isinstance(error, OSError) and error.errno in DISK_ERRORS:
        return Report(error=f"On {socket.gethostname()}: {error}", disk_fault=True)
    return Report(error=text, lost=peer_died or isinstance(error, Lost | SimulatorDied))
