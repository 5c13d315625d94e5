"""A learner with the runners that feed it, all on one node. The learner samples too."""

import math
import os
import time
from typing import Any

import numpy as np
import ray
import torch

from sweeps.problems import Problem
from sweeps.training import devices
from sweeps.training.learner import Learner
from sweeps.training.messages import Job, Update
from sweeps.training.peers import LEAST_SHARE, Peers
from sweeps.training.policy import Weights
from sweeps.training.pool import Pool
from sweeps.training.rollout import concatenate
from sweeps.training.runner import Sample
from sweeps.training.shares import Share, share_out
from traffic_env.arrays import Array

# How often in a rollout a worker that may be cut off looks whether the others are done.
_LOOKS = 16


class Worker:
    def __init__(self) -> None:
        self._device, self._gpu_fault = devices.choose_device()
        self._peers = Peers(self._device)
        self._runners: Pool | None = None
        torch.set_num_threads(1)

    def has_gpu(self) -> bool:
        return self._device.type == "cuda"

    def open_meeting(self, learners: int) -> tuple[str, int]:
        """The address where the other learners find this one."""
        host = ray.util.get_node_ip_address()
        return host, self._peers.host(host, learners)

    def meet(self, address: tuple[str, int], rank: int, learners: int, backend: str) -> None:
        self._peers.join(address, rank, learners, backend)

    def begin(self, problem: Problem, job: Job, shares: list[Share], rank: int) -> dict[str, Any]:
        """Take up a trial, and tell where it really runs."""
        share, config, self._own = shares[rank], job.config, problem.own
        if self._runners is None:
            # The learner holds the whole bundle's CPUs on behalf of its runners.
            places = [(rank, 0, 0)] * share.runners
            self._runners = Pool("sweeps.training.runner:Runner", places, here=True)
        counts = [other.cpus for other in shares]
        steps = job.checkpoint.steps if job.checkpoint else 0
        indices = range(sum(counts[:rank]), sum(counts[: rank + 1]))
        spaces, *_ = self._runners.each(
            "begin", [(problem, config, index, sum(counts), steps) for index in indices]
        )
        with self._own.entered():
            self._learner = Learner(
                spaces, config, self._device, self._peers, self._own.find, share.cpus
            )
        if job.checkpoint:
            self._learner.restore(job.checkpoint.state)
        return {
            **devices.placement(self._learner.device),
            "pid": os.getpid(),
            "runners": self._runners.places(),
            "gpu_fault": self._gpu_fault,
        }

    def train(self, steps: int, progress: float, may_be_cut_off: bool) -> Update:
        """One iteration of PPO: sample `steps` environment steps, then learn from them."""
        started, cpu_s = time.perf_counter(), time.process_time()
        sample = self._sample_until_cut_off if may_be_cut_off else self._sample
        samples, steps = sample(self._learner.weights(), steps)
        rollout = concatenate([sample.rollout for sample in samples])
        all_steps = self._peers.end_round(steps)
        sampled = time.perf_counter()
        with self._own.entered():
            health = self._learner.update(rollout, progress)
        learned = time.perf_counter()

        seconds: dict[str, float] = {
            key: float(np.mean([sample.seconds[key] for sample in samples]))
            for key in samples[0].seconds
        }
        seconds["waiting"] = max(0.0, sampled - started - sum(seconds.values()))
        seconds["learning"] = learned - sampled
        seconds["gpu"] = seconds["learning"] * self.has_gpu()
        seconds["cpu"] = time.process_time() - cpu_s + sum(sample.cpu_s for sample in samples[1:])
        metrics = {f"ppo/{key}": value for key, value in health.items()}
        if rollout.acted.any():
            metrics["train/reward"] = float(rollout.rewards[rollout.acted].mean())
        fingerprint = self._learner.fingerprint() if self._peers.count > 1 else 0
        return Update(metrics, seconds, all_steps, self._learner.minibatches, fingerprint)

    def state(self) -> dict[str, Array]:
        return self._learner.state()

    def close(self) -> None:
        if self._runners is not None:
            self._runners.close()
            self._runners = None

    def _sample(self, weights: Weights, steps: int) -> tuple[list[Sample], int]:
        assert self._runners is not None
        parts = [part for part in share_out(steps, len(self._runners)) if part]
        return self._runners.each("sample", [(weights, part) for part in parts]), steps

    def _sample_until_cut_off(self, weights: Weights, steps: int) -> tuple[list[Sample], int]:
        """DD-PPO's rule for stragglers."""
        assert self._runners is not None
        count = min(len(self._runners), steps)
        taken = max(count, math.ceil(LEAST_SHARE * steps))
        self._runners.each("collect", [(weights, part) for part in share_out(taken, count)])
        while taken < steps and not self._peers.most_are_done():
            more = min(steps - taken, count * math.ceil(steps / (count * _LOOKS)))
            self._runners.each("collect", [(None, part) for part in share_out(more, count) if part])
            taken += more
        return self._runners.each("sample", [(None, 0)] * count), taken
