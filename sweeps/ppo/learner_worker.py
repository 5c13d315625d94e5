"""This module runs PPO's training iteration for one learner: it samples a batch, then learns."""

import math
import os
import time
from typing import Any

import ray
import torch

from sweeps.models.distributions import distribution_for
from sweeps.ppo.distributed import MIN_ROLLOUT_FRACTION, ProcessGroup
from sweeps.ppo.env_runner import EnvRunner, Sample
from sweeps.ppo.env_runner_group import EnvRunnerGroup, IterationSpec, PendingBatch
from sweeps.ppo.health_check import HealthCheck
from sweeps.ppo.learner import Learner
from sweeps.ppo.rollout import Rollout, concatenate
from sweeps.problems import Problem, mean_of
from sweeps.problems.measures import Means
from sweeps.storage.checkpoints import Checkpoint, Weights
from sweeps.training import devices
from sweeps.training.actors import get_all, learner_placement
from sweeps.training.messages import BusyInterval, IterationResult, LearnerLoad, TrialSpec
from sweeps.training.rendezvous import use_node_interface
from sweeps.training.trainer import Bundle, min_samplers, split_evenly

_PREEMPTION_CHECKS = 16
"""How often in a rollout a learner that may be preempted checks whether the others are done."""


class LearnerWorker:
    """A LearnerWorker holds one learner and the runners that sample for it, all on one node.

    The worker's own process samples too, whenever it is not learning.
    """

    def __init__(self) -> None:
        self._device, self._gpu_fault = devices.choose_device()
        self._group = ProcessGroup(self._device)
        torch.set_num_threads(1)

    def has_gpu(self) -> bool:
        """Return whether this worker learns on a GPU."""
        return self._device.type == "cuda"

    def create_store(self, learners: int) -> tuple[str, int]:
        """Start the TCP store through which a trial's learners meet, and return its host and port.

        `learners` is the number of learners that will connect.
        """
        host = ray.util.get_node_ip_address()
        return host, self._group.create_store(host, learners)

    def init_process_group(
        self, address: tuple[str, int], rank: int, learners: int, backend: str
    ) -> None:
        """Join the trial's `torch.distributed` group of `learners` members, with this `rank`.

        `address` is the host and port of the TCP store through which they find each other.
        `backend` names torch's communication library, such as "gloo" or "nccl".
        """
        use_node_interface()
        self._group.init_process_group(address, rank, learners, backend)

    def setup(self, bundle: Bundle, rank: int, learners: int, nccl_fault: str | None) -> None:
        """Create one runner for each CPU that `bundle` reserves, one of them in this process.

        `rank` is this worker's number among the trial's learners, and `learners` is how many there
        are. `nccl_fault` says why they fell back from NCCL to gloo, if they did.
        """
        self._nccl_fault = nccl_fault
        self._bundle, self._runners = bundle, EnvRunnerGroup(rank, learners, bundle.cpus)
        self._runner_placements = self._runners.request_placements()

    def start_trial(self, problem: Problem, spec: TrialSpec) -> dict[str, Any]:
        """Start or resume a trial, and return the node, device and processes that really run it."""
        config, cpus, self._user_files = spec.config, self._bundle.cpus, problem.user_files
        self._samples_ahead = config.ppo.sample_ahead
        self._has_fixed_runners = config.cluster.runners is not None
        steps = spec.checkpoint.steps if spec.checkpoint else 0
        num_samplers = cpus if self._has_fixed_runners else min_samplers(cpus)
        spaces = self._runners.start_trial(problem, config, steps, num_samplers)
        with self._user_files.entered():
            self._learner = Learner(
                spaces, config, self._device, self._group, self._user_files.find, cpus
            )
        if spec.checkpoint:
            self._learner.restore(spec.checkpoint.state)
        elif spec.start:
            self._learner.start_from(spec.start)
        actions = distribution_for(spaces.action)
        self._health_check = HealthCheck(config, actions, problem.steps_per_episode is None)
        self._previous_weights = self._learner.weights()
        self._next_batch: PendingBatch | None = None
        self._local_step_deficit = 0.0
        self._update_intervals: list[BusyInterval] = []
        self._busy_s = self._wall_s = 0.0
        device, runners = self._learner.device, get_all(self._runner_placements, "runner")
        self._placement = learner_placement(
            str(device), devices.gpu_uuid(device), runners, self._gpu_fault, self._nccl_fault
        )
        return self._placement

    def set_num_samplers(self, num_samplers: int) -> None:
        """Set how many runners may sample, the local runner included."""
        self._runners.set_num_samplers(num_samplers)

    def wait_for_samplers(self, timeout_s: float) -> bool:
        """Wait up to `timeout_s`, and return whether all runners are ready to sample.

        A runner is ready once it has reached its starting point in its first episode.
        """
        self._runners.add_ready_runners(timeout_s)
        return not self._runners.num_joining

    def train(self, iteration: IterationSpec) -> IterationResult:
        """Run one iteration of PPO: sample a batch, learn from it, and return the metrics.

        `iteration` says how many steps to sample, and what fraction of the trial's budget is used.
        """
        started, cpu_s = time.time(), time.process_time()
        samples, steps = self._sample(iteration)
        rollout = concatenate([sample.rollout for sample in samples])
        all_steps = self._group.end_round(steps)
        sampled = time.time()
        with self._user_files.entered():
            ppo = self._learner.update(rollout, iteration.progress)
        learned = time.time()

        seconds = mean_of([sample.seconds for sample in samples])
        self._record_timing(sum(seconds.values()) * len(samples), steps, started, sampled, learned)
        seconds["waiting"] = max(0.0, sampled - started - sum(seconds.values()))
        seconds["learning"] = learned - sampled
        seconds["gpu"] = seconds["learning"] if self.has_gpu() else 0.0
        remote_cpu_s = sum(sample.cpu_s for sample in samples if sample.pid != os.getpid())
        seconds["cpu"] = time.process_time() - cpu_s + remote_cpu_s
        (endings,) = self._group.all_reduce([float((rollout.terminated | rollout.truncated).any())])
        findings = self._health_check.check_update(rollout, ppo, iteration.progress, bool(endings))
        metrics = {f"ppo/{key}": value for key, value in ppo.items()}
        metrics |= _train_metrics(samples, rollout)
        wall_s, minibatches = learned - started, self._learner.minibatches
        return IterationResult(all_steps, metrics, seconds, wall_s, minibatches, findings)

    def take_usage(self) -> tuple[LearnerLoad, list[BusyInterval]]:
        """Return how many processes this worker has and how many were busy since the last call.

        The second result lists the intervals in which they sampled or learned during that time.
        """
        runners = self._runners
        if self._wall_s:
            busy = min(self._busy_s / self._wall_s, runners.num_sampling) + runners.num_joining
        else:
            busy = runners.num_joining or runners.num_samplers
        node = self._placement["node"]
        load = LearnerLoad(
            node, runners.num_samplers, busy, runners.num_started, runners.num_processes
        )
        intervals = [*runners.take_busy_intervals(), *self._update_intervals]
        self._update_intervals, self._busy_s, self._wall_s = [], 0.0, 0.0
        return load, intervals

    def checkpoint(self, steps: int) -> Checkpoint:
        """Return a checkpoint of the learner, for a trial that has trained for `steps`."""
        return Checkpoint(steps, self._learner.state(), self._learner.model.kind)

    def close(self) -> None:
        """End this worker's runners."""
        self._runners.close()

    def _sample(self, iteration: IterationSpec) -> tuple[list[Sample], int]:
        """Sample this learner's part of the batch, and return the samples and their step count.

        With `ppo.sample_ahead`, the remote runners also start on the next batch. A batch is then
        always sampled with weights that are one update old, even where sampling and learning cannot
        overlap.
        """
        runners, latest = self._runners, self._learner.weights()
        acting_weights = self._previous_weights if self._samples_ahead else latest
        self._previous_weights = latest
        runners.add_ready_runners()
        if iteration.may_be_preempted:
            return self._sample_until_preempted(acting_weights, iteration.steps)
        batch = self._next_batch or runners.start_batch(acting_weights, iteration.steps)
        self._next_batch = None
        if self._samples_ahead and iteration.next_steps:
            deficit = self._local_step_deficit
            self._next_batch = runners.start_batch(latest, iteration.next_steps, deficit)
        return runners.finish_batch(batch), batch.steps

    def _sample_until_preempted(self, weights: Weights, steps: int) -> tuple[list[Sample], int]:
        """Sample up to `steps`, but stop early once most of the other learners have finished.

        This is DD-PPO's rule for stragglers. Return the samples and the number of steps taken.
        """
        runners = self._runners
        count = min(runners.num_sampling, steps)
        taken = max(count, math.ceil(MIN_ROLLOUT_FRACTION * steps))
        runners.foreach_runner(EnvRunner.collect, weights, split_evenly(taken, count))
        while taken < steps and not self._group.most_have_sampled():
            more = min(steps - taken, count * math.ceil(steps / (count * _PREEMPTION_CHECKS)))
            runners.foreach_runner(EnvRunner.collect, None, split_evenly(more, min(more, count)))
            taken += more
        return runners.foreach_runner(EnvRunner.sample, None, [0] * count), taken

    def _record_timing(
        self, sampling_s: float, steps: int, started: float, sampled: float, learned: float
    ) -> None:
        """Record an iteration's busy time, and how many steps could be sampled during its update.

        When sampling ahead, the local runner takes that many fewer steps, since its process also
        has to learn. `sampling_s` is the runners' total time for `steps` steps. The last three
        arguments are the times at which the iteration began, finished sampling and finished
        learning.
        """
        placement, learning_s = self._placement, learned - sampled
        self._update_intervals.append(
            BusyInterval(placement["node"], sampled, learned, placement["gpu"], self.has_gpu())
        )
        self._busy_s += sampling_s + learning_s
        self._wall_s += learned - started
        # A fixed number of runners divide a batch evenly, so that the trial can be repeated.
        if not self._has_fixed_runners:
            self._local_step_deficit = learning_s / (sampling_s / steps)


def _train_metrics(samples: list[Sample], rollout: Rollout) -> dict[str, float]:
    """Return the `train/` metrics of a batch, from the runners' `samples`.

    They are the mean of each number that the runners recorded, and the mean reward of an action in
    `rollout`, which is the samples joined together.
    """
    means = Means()
    for sample in samples:
        means.include(sample.metrics)
    if rollout.acted.any():
        means.add({"reward": float(rollout.rewards[rollout.acted].mean())})
    return {f"train/{key}": value for key, value in means.values().items()}
