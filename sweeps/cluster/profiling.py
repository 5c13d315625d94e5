"""How busy the CPUs and GPUs were, from the work that trials and evaluators tell of.

Measuring a trial's costs on the cluster itself, before the plan is made.
"""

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

_PART_OF_A_GPU = 0.01
_PATIENCE_S = 300.0
_TICK_S = 0.1


def probe(
    trainer: Trainer,
    problem: Any,
    config: Config,
    inspection: Inspection,
    on_gpu: bool,
    tick: Callable[[], None],
) -> Costs:
    """With `on_gpu`, an update is measured too. If it fails, the trials will tell why."""
    import ray  # Not before the environment has been set up.

    on_gpu = on_gpu and ray.available_resources().get("GPU", 0) >= _PART_OF_A_GPU
    # The head may be a small machine with no CPUs, and this keeps the probe off it.
    cpus = min(0.01, ray.available_resources().get("CPU", 0))
    task = ray.remote(type(trainer).measure_costs).options(
        num_cpus=cpus, num_gpus=_PART_OF_A_GPU if on_gpu else 0
    )
    call = task.remote(trainer, problem, config, inspection, on_gpu)
    for _ in range(int(_PATIENCE_S / _TICK_S)):
        if ray.wait([call], timeout=_TICK_S)[0]:
            break
        tick()
    try:
        return ray.get(call, timeout=_TICK_S)
    except ray.exceptions.RayError:
        traceback.print_exc()
        ray.cancel(call, force=True)
        return Costs()


_BIN_S = 0.25


class _Timeline:
    """Seconds of work in each short stretch of time since the start."""

    def __init__(self) -> None:
        self._bins: list[float] = []

    def add(self, start_s: float, end_s: float) -> None:
        start_s = max(0.0, start_s)
        last = math.ceil(end_s / _BIN_S)
        self._bins += [0.0] * (last - len(self._bins))
        for index in range(int(start_s / _BIN_S), last):
            self._bins[index] += min(end_s, (index + 1) * _BIN_S) - max(start_s, index * _BIN_S)

    def seconds(self, most: int) -> float:
        """Processes that take turns on `most` CPUs or cards do not make them more than busy."""
        return sum(min(seconds, most * _BIN_S) for seconds in self._bins)


class UtilizationMeter:
    """It counts from `start` on, so that the time for starting processes is left out."""

    def __init__(self) -> None:
        self._origin: float | None = None
        self._nodes: dict[str, _Timeline] = defaultdict(_Timeline)
        self._cards: dict[tuple[str, str, bool], _Timeline] = defaultdict(_Timeline)

    def start(self, now: float | None = None) -> None:
        if self._origin is None:
            self._origin = time.time() if now is None else now

    def add(self, work: Iterable[BusyInterval]) -> None:
        if self._origin is None:
            return
        for node, start, end, gpu, on_gpu in work:
            self._nodes[node].add(start - self._origin, end - self._origin)
            if gpu is not None:
                self._cards[node, gpu, on_gpu].add(start - self._origin, end - self._origin)

    def usage(self, nodes: Sequence[Node], now: float) -> Usage | None:
        """`nodes` are all that the sweep has had."""
        if self._origin is None or now <= self._origin:
            return None
        wall_s, cpus = now - self._origin, {node.id: node.cpus for node in nodes}
        cards = {place: timeline.seconds(1) for place, timeline in self._cards.items()}
        return Usage(
            cpus=sum(cpus.values()),
            gpus=sum(node.gpus for node in nodes),
            wall_s=wall_s,
            cpus_busy=sum(self._nodes[node].seconds(cpus[node]) for node in cpus) / wall_s,
            gpus_busy=sum(s for (*_, on_gpu), s in cards.items() if on_gpu) / wall_s,
            unusable_gpus_busy=sum(s for (*_, on_gpu), s in cards.items() if not on_gpu) / wall_s,
        )
