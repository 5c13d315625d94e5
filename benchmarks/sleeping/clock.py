"""This module fakes work by sleeping, on logical CPUs and GPUs that one process holds at a time."""

import contextlib
import fcntl
import os
import random
import sys
import time
from pathlib import Path


class Clock:
    """A Clock sleeps in place of work, and logs each sleep in this process's file in `folder`."""

    def __init__(self, folder, cpus):
        ray = sys.modules.get("ray")
        self._is_on_a_node = ray is not None and ray.is_initialized()
        if self._is_on_a_node:
            node, gpus = ray.get_runtime_context().get_node_id(), ray.get_gpu_ids()
            self._node = node[:6]
            self._log = _opened(folder, f"{os.getpid()}.log")
            self._cpus = [_opened(folder, f"{node}-cpu-{index}") for index in range(cpus)]
            self._gpus = [_opened(folder, f"{node}-gpu-{gpu}") for gpu in gpus]
            random.Random(os.getpid()).shuffle(self._cpus)

    def work(self, kind, seconds, holds_gpu=False):
        """Sleep while holding a CPU, and a GPU too if `holds_gpu` is set.

        Waiting for the GPU keeps the CPU busy, as it does with CUDA.
        """
        if not self._is_on_a_node:  # This is the dry run, or `sweeps plan`.
            time.sleep(seconds)
            return
        with _one_of(self._cpus):
            asked = time.time()
            with _one_of(self._gpus if holds_gpu else []):
                start = time.time()
                time.sleep(seconds)
            self._log.write(f"{kind} {self._node} {asked} {start} {time.time()}\n".encode())


def _opened(folder, name):
    return Path(folder, name).open("ab", buffering=0)


@contextlib.contextmanager
def _one_of(files):
    """Lock one of these files for the length of a `with` block.

    Waiting for a lock does not count as work, so more processes than CPUs gain nothing.
    """
    if not files:
        yield
        return
    for _ in files:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(files[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        files.append(files.pop(0))
    else:
        files.append(files.pop(0))
        fcntl.flock(files[0], fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(files[0], fcntl.LOCK_UN)
