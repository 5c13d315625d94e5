"""A learner with the runners that feed it, all on one node."""

import datetime
import os
import time
from typing import Any

import numpy as np
import ray
import torch
import torch.distributed

from sweeps.problems import Problem
from sweeps.training import devices
from sweeps.training.learner import Learner
from sweeps.training.messages import Job, Update
from sweeps.training.pool import Pool
from sweeps.training.rollout import concatenate
from sweeps.training.runner import Sample
from sweeps.training.shares import Share, share_out
from traffic_env.arrays import Array

# Multiplications in a minibatch that make one more thread worth its overhead.
_WORK_PER_THREAD = 5e7
# The driver's stall limit ends a hung trial. This only has to be longer.
_COLLECTIVE_TIMEOUT = datetime.timedelta(days=1)


class Worker:
    def __init__(self) -> None:
        self._device, self._gpu_fault = devices.choose_device()
        self._runners: Pool | None = None

    def has_gpu(self) -> bool:
        return self._device.type == "cuda"

    def open_meeting(self, learners: int) -> tuple[str, int]:
        """The address where the other learners find this one."""
        host = ray.util.get_node_ip_address()
        self._store = torch.distributed.TCPStore(host, 0, learners, True, wait_for_workers=False)
        return host, self._store.port

    def meet(self, address: tuple[str, int], rank: int, learners: int, backend: str) -> None:
        store = torch.distributed.TCPStore(*address, learners) if rank else self._store
        torch.distributed.init_process_group(
            backend, store=store, rank=rank, world_size=learners, timeout=_COLLECTIVE_TIMEOUT
        )

    def begin(self, problem: Problem, job: Job, shares: list[Share], rank: int) -> dict[str, Any]:
        """Take up a trial, and tell where it really runs."""
        share, config = shares[rank], job.config
        if self._runners is None:
            # The learner holds the whole bundle's CPUs on behalf of its runners.
            self._runners = Pool("sweeps.training.runner:Runner", [(rank, 0, 0)] * share.runners)
        counts = [max(1, other.runners) for other in shares]
        steps = job.checkpoint.steps if job.checkpoint else 0
        indices = range(sum(counts[:rank]), sum(counts[: rank + 1]))
        spaces, *_ = self._runners.each(
            "begin", [(problem, config, index, sum(counts), steps) for index in indices]
        )
        self._learner = Learner(spaces, config, self._device, len(shares))
        if job.checkpoint:
            self._learner.restore(job.checkpoint.state)
        size = sum(weights.size for weights in self._learner.weights().values())
        threads = int(
            size * (config.ppo.minibatch_size or config.ppo.train_batch_size) / _WORK_PER_THREAD
        )
        torch.set_num_threads(min(share.cpus, max(1, threads)))
        self._remote = share.runners > 0
        return {
            **devices.placement(self._learner.device),
            "pid": os.getpid(),
            "runners": self._runners.places(),
            "gpu_fault": self._gpu_fault,
        }

    def train(self, steps: int, progress: float) -> Update:
        """One iteration of PPO: sample `steps` environment steps, then learn from them."""
        assert self._runners is not None
        started, cpu_s = time.perf_counter(), time.process_time()
        weights = self._learner.weights()
        parts = [part for part in share_out(steps, len(self._runners)) if part]
        samples: list[Sample] = self._runners.each("sample", [(weights, part) for part in parts])
        rollout = concatenate([sample.rollout for sample in samples])
        sampled = time.perf_counter()
        health = self._learner.update(rollout, steps, progress)
        learned = time.perf_counter()

        seconds: dict[str, float] = {
            key: float(np.mean([sample.seconds[key] for sample in samples]))
            for key in samples[0].seconds
        }
        seconds["waiting"] = max(0.0, sampled - started - sum(seconds.values()))
        seconds["learning"] = learned - sampled
        seconds["gpu"] = seconds["learning"] * self.has_gpu()
        seconds["cpu"] = time.process_time() - cpu_s
        seconds["cpu"] += self._remote * sum(sample.cpu_s for sample in samples)
        metrics = {f"ppo/{key}": value for key, value in health.items()}
        metrics["train/reward"] = float(rollout.rewards[rollout.acted].mean())
        return Update(metrics, seconds, self._learner.fingerprint())

    def state(self) -> dict[str, Array]:
        return self._learner.state()

    def close(self) -> None:
        if self._runners is not None:
            self._runners.close()
            self._runners = None
