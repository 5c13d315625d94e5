"""Measuring a trial's costs on the cluster itself, before the plan is made."""

import traceback
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError

from sweeps.config.schema import Config
from sweeps.ppo.trainer import Costs, measure
from sweeps.problems import Inspection

_PART_OF_A_GPU = 0.01
_PATIENCE_S = 300.0
_TICK_S = 0.1


def probe(
    problem: Any, config: Config, inspection: Inspection, on_gpu: bool, tick: Callable[[], None]
) -> Costs:
    """With `on_gpu`, an update is measured too. If it fails, the trials will tell why."""
    on_gpu = on_gpu and ray.available_resources().get("GPU", 0) >= _PART_OF_A_GPU
    # The head may be a small machine with no CPUs, and this keeps the probe off it.
    cpus = min(0.01, ray.available_resources().get("CPU", 0))
    task = ray.remote(measure).options(num_cpus=cpus, num_gpus=_PART_OF_A_GPU if on_gpu else 0)
    call = task.remote(problem, config, inspection, on_gpu)
    for _ in range(int(_PATIENCE_S / _TICK_S)):
        if ray.wait([call], timeout=_TICK_S)[0]:
            break
        tick()
    try:
        return ray.get(call, timeout=_TICK_S)
    except RayError:
        traceback.print_exc()
        ray.cancel(call, force=True)
        return Costs()
