"""This module measures what a trial costs, and how busy a sweep keeps the CPUs and GPUs.

The costs are measured on the cluster itself, before the plan is made. The utilisation is added up
from the busy intervals that trials and evaluators report.
"""

import array
import math
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sweeps.cluster.nodes import Node
from sweeps.config.schema import Config
from sweeps.problems import Inspection
from sweeps.storage.result import Usage
from sweeps.training.messages import BusyInterval
from sweeps.training.trainer import Costs, Trainer

_PROBE_GPUS = 0.01
_PROBE_TIMEOUT_S = 300.0
_TICK_S = 0.1
_BIN_S = 0.25


def probe(
    trainer: Trainer,
    problem: Any,
    config: Config,
    inspection: Inspection,
    on_gpu: bool,
    tick: Callable[[], None],
) -> Costs:
    """Measure the CPU time and the memory that one trial needs, in a Ray task on the cluster.

    The task calls the `measure_costs` of `trainer` with the trial's `config`, the `problem` to
    train on (or a Ray reference to it), and `inspection`, a dry run's findings about the scenario.
    `tick` is called repeatedly during the wait. With `on_gpu`, a training update is measured too,
    provided that a GPU is free. If the task fails or times out, the default costs are returned, and
    the trials will report the cause.
    """
    import ray  # Ray must not be imported before its environment is set up.

    on_gpu = on_gpu and ray.available_resources().get("GPU", 0) >= _PROBE_GPUS
    # Asking for a little CPU keeps the task off a small head node that offers no CPUs.
    cpus = min(0.01, ray.available_resources().get("CPU", 0))
    gpus = _PROBE_GPUS if on_gpu else 0
    # Only the end of its process frees a GPU's memory, and Ray would keep the process for reuse.
    task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1)(type(trainer).measure_costs)
    call = task.remote(trainer, problem, config, inspection, on_gpu)
    for _ in range(int(_PROBE_TIMEOUT_S / _TICK_S)):
        if ray.wait([call], timeout=_TICK_S)[0]:
            break
        tick()
    try:
        return ray.get(call, timeout=_TICK_S)
    except ray.exceptions.RayError:
        traceback.print_exc()
        ray.cancel(call, force=True)
        return Costs()


class UtilizationMeter:
    """A UtilizationMeter adds up busy intervals to find how many CPUs and GPUs were in use.

    It counts only from the call of `start`, so that the time for starting processes is left out.
    """

    def __init__(self) -> None:
        self._origin: float | None = None
        self._nodes: dict[str, _Timeline] = defaultdict(_Timeline)
        self._gpus: dict[tuple[str, str, bool], _Timeline] = defaultdict(_Timeline)

    def start(self, now: float | None = None) -> None:
        """Start measuring at the time `now`, or at present. Later calls have no effect."""
        if self._origin is None:
            self._origin = time.time() if now is None else now

    def add(self, work: Iterable[BusyInterval]) -> None:
        """Record intervals in which a CPU, and perhaps a GPU, was busy."""
        if self._origin is None:
            return
        for node, start, end, gpu, on_gpu in work:
            self._nodes[node].add(start - self._origin, end - self._origin)
            if gpu is not None:
                self._gpus[node, gpu, on_gpu].add(start - self._origin, end - self._origin)

    def usage(self, nodes: Sequence[Node], now: float) -> Usage | None:
        """Return the mean numbers of busy CPUs and GPUs until `now`, or None before the start.

        `nodes` must include the nodes that have left the cluster during the sweep.
        """
        if self._origin is None or now <= self._origin:
            return None
        wall_s, cpus = now - self._origin, {node.id: node.cpus for node in nodes}
        gpu_s = {key: timeline.busy_s(1) for key, timeline in self._gpus.items()}
        return Usage(
            cpus=sum(cpus.values()),
            gpus=sum(node.gpus for node in nodes),
            wall_s=wall_s,
            cpus_busy=sum(self._nodes[node].busy_s(cpus[node]) for node in cpus) / wall_s,
            gpus_busy=sum(s for (*_, on_gpu), s in gpu_s.items() if on_gpu) / wall_s,
            unusable_gpus_busy=sum(s for (*_, on_gpu), s in gpu_s.items() if not on_gpu) / wall_s,
        )


class _Timeline:
    """A timeline holds the seconds of CPU or GPU work in each `_BIN_S` seconds of a sweep.

    Its time counts from the start of the `UtilizationMeter`.
    """

    def __init__(self) -> None:
        self._bins = array.array("d")  # A day takes 3 MB, and four times that as a list.

    def add(self, start_s: float, end_s: float) -> None:
        """Record work from `start_s` to `end_s`, split among the time bins that it overlaps."""
        start_s = max(0.0, start_s)
        last = math.ceil(end_s / _BIN_S)
        self._bins.extend([0.0] * (last - len(self._bins)))
        for index in range(int(start_s / _BIN_S), last):
            self._bins[index] += min(end_s, (index + 1) * _BIN_S) - max(start_s, index * _BIN_S)

    def busy_s(self, devices: int) -> float:
        """Return the total seconds of work, capped in each time bin at `devices` busy CPUs or GPUs.

        Processes that take turns on the same CPUs or GPU cannot make them more than fully busy.
        """
        return sum(min(busy_s, devices * _BIN_S) for busy_s in self._bins)
