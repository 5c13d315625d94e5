"""A learner with the runners that feed it, all on one node. The learner samples too."""

import math
import os
import time
from typing import Any

import ray
import torch

from sweeps.models.distributions import distribution_for
from sweeps.ppo.distributed import LEAST_SHARE, ProcessGroup, use_interface_of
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
from sweeps.training.trainer import Bundle, min_samplers, split_evenly

# How often in a rollout a worker that may be cut off looks whether the others are done.
_LOOKS = 16


class LearnerWorker:
    def __init__(self) -> None:
        self._device, self._gpu_fault = devices.choose_device()
        self._group = ProcessGroup(self._device)
        torch.set_num_threads(1)

    def has_gpu(self) -> bool:
        return self._device.type == "cuda"

    def create_store(self, learners: int) -> tuple[str, int]:
        """The address where the other learners find this one."""
        host = ray.util.get_node_ip_address()
        return host, self._group.create_store(host, learners)

    def init_process_group(
        self, address: tuple[str, int], rank: int, learners: int, backend: str
    ) -> None:
        use_interface_of(ray.util.get_node_ip_address())
        self._group.init_process_group(address, rank, learners, backend)

    def setup(self, share: Bundle, rank: int, learners: int) -> None:
        self._share, self._runners = share, EnvRunnerGroup(rank, learners, share.cpus)
        self._runner_places = self._runners.request_placements()

    def start_trial(self, problem: Problem, spec: TrialSpec) -> dict[str, Any]:
        """Take up a trial, and tell where it really runs."""
        config, cpus, self._user_files = spec.config, self._share.cpus, problem.user_files
        self._samples_ahead = config.ppo.sample_ahead
        self._is_fixed = config.cluster.runners is not None
        steps = spec.checkpoint.steps if spec.checkpoint else 0
        num_samplers = cpus if self._is_fixed else min_samplers(cpus)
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
        self._health = HealthCheck(config, actions, problem.steps_per_episode is None)
        self._earlier = self._learner.weights()
        self._ahead: PendingBatch | None = None
        self._local_step_deficit = 0.0
        self._updates: list[BusyInterval] = []
        self._worked_s = self._wall_s = 0.0
        device, runners = self._learner.device, get_all(self._runner_places, "runner")
        self._placement = learner_placement(
            str(device), devices.gpu_uuid(device), runners, self._gpu_fault
        )
        return self._placement

    def set_num_samplers(self, num_samplers: int) -> None:
        self._runners.set_num_samplers(num_samplers)

    def wait_for_samplers(self, timeout_s: float) -> bool:
        """Whether all the runners are at their starting points."""
        self._runners.add_ready_runners(timeout_s)
        return not self._runners.joining

    def train(self, turn: IterationSpec) -> IterationResult:
        """One iteration of PPO: sample a batch, and learn from it."""
        started, cpu_s = time.time(), time.process_time()
        samples, steps = self._sample(turn)
        rollout = concatenate([sample.rollout for sample in samples])
        all_steps = self._group.end_round(steps)
        sampled = time.time()
        with self._user_files.entered():
            ppo = self._learner.update(rollout, turn.progress)
        learned = time.time()

        seconds = mean_of([sample.seconds for sample in samples])
        self._note_pace(sum(seconds.values()) * len(samples), steps, started, sampled, learned)
        seconds["waiting"] = max(0.0, sampled - started - sum(seconds.values()))
        seconds["learning"] = learned - sampled
        seconds["gpu"] = seconds["learning"] if self.has_gpu() else 0.0
        elsewhere_s = sum(sample.cpu_s for sample in samples if sample.pid != os.getpid())
        seconds["cpu"] = time.process_time() - cpu_s + elsewhere_s
        (endings,) = self._group.all_reduce([float((rollout.terminated | rollout.truncated).any())])
        findings = self._health.after(rollout, ppo, turn.progress, bool(endings))
        metrics = {f"ppo/{key}": value for key, value in ppo.items()} | _seen(samples, rollout)
        minibatches = self._learner.minibatches
        return IterationResult(
            all_steps, metrics, seconds, learned - started, minibatches, findings
        )

    def take_usage(self) -> tuple[LearnerLoad, list[BusyInterval]]:
        """Since the last call."""
        runners = self._runners
        if self._wall_s:
            busy = min(self._worked_s / self._wall_s, runners.sampling) + runners.joining
        else:
            busy = runners.joining or runners.num_samplers
        load = LearnerLoad(
            self._placement["node"], runners.num_samplers, busy, runners.begun, runners.processes
        )
        work = [*runners.take_work(), *self._updates]
        self._updates, self._worked_s, self._wall_s = [], 0.0, 0.0
        return load, work

    def checkpoint(self, steps: int) -> Checkpoint:
        return Checkpoint(steps, self._learner.state(), self._learner.model.kind)

    def close(self) -> None:
        self._runners.close()

    def _sample(self, turn: IterationSpec) -> tuple[list[Sample], int]:
        """With `ppo.sample_ahead`, the lag is one update even where nothing can overlap."""
        runners, latest = self._runners, self._learner.weights()
        acting = self._earlier if self._samples_ahead else latest
        self._earlier = latest
        runners.add_ready_runners()
        if turn.may_be_preempted:
            return self._sample_until_cut_off(acting, turn.steps)
        batch, self._ahead = self._ahead or runners.start_batch(acting, turn.steps), None
        if self._samples_ahead and turn.next_steps:
            self._ahead = runners.start_batch(latest, turn.next_steps, self._local_step_deficit)
        return runners.finish_batch(batch), batch.steps

    def _sample_until_cut_off(self, weights: Weights, steps: int) -> tuple[list[Sample], int]:
        """DD-PPO's rule for stragglers."""
        runners = self._runners
        count = min(runners.sampling, steps)
        taken = max(count, math.ceil(LEAST_SHARE * steps))
        runners.foreach_runner(EnvRunner.collect, weights, split_evenly(taken, count))
        while taken < steps and not self._group.most_have_sampled():
            more = min(steps - taken, count * math.ceil(steps / (count * _LOOKS)))
            runners.foreach_runner(EnvRunner.collect, None, split_evenly(more, min(more, count)))
            taken += more
        return runners.foreach_runner(EnvRunner.sample, None, [0] * count), taken

    def _note_pace(
        self, sampling_s: float, steps: int, started: float, sampled: float, learned: float
    ) -> None:
        place, learning_s = self._placement, learned - sampled
        self._updates.append(
            BusyInterval(place["node"], sampled, learned, place["gpu"], self.has_gpu())
        )
        self._worked_s += sampling_s + learning_s
        self._wall_s += learned - started
        if not self._is_fixed:  # Fixed runners take fixed shares, so that a trial can be repeated.
            self._local_step_deficit = learning_s / (sampling_s / steps)


def _seen(samples: list[Sample], rollout: Rollout) -> dict[str, float]:
    means = Means()
    for sample in samples:
        means.include(sample.metrics)
    if rollout.acted.any():
        means.add({"reward": float(rollout.rewards[rollout.acted].mean())})
    return {f"train/{key}": value for key, value in means.values().items()}
