"""This module measures what a PPO trial costs, and says which keys would make it quicker."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import psutil

from sweeps.config.schedule import evaluation_episodes
from sweeps.config.schema import Config
from sweeps.models.inference import warm_up
from sweeps.ppo.env_runner import EnvRunner
from sweeps.ppo.rollout import concatenate
from sweeps.problems import Inspection, Problem
from sweeps.problems.base import random_controller
from sweeps.storage.result import Result
from sweeps.training.trainer import Costs

_MIN_STEPS = 3
_TIMED_EPOCHS = 2
_UNKNOWN_EPISODE_STEPS = 1000
"""The episode length to assume if the dry run did not see an episode end."""
_MEMORY_MARGIN = 1.5
"""A runner's measured memory is multiplied by this, since roads fill up later in an episode."""
_COPIES_OF_A_BATCH = 12
"""The memory that learning needs, activations included, as a multiple of the observations."""
_CUDA_CONTEXT_GB = 0.6
_KERNEL_LAUNCHES_S = 0.006
"""This much of a minibatch's time on a GPU is the CPU's work, whatever the model."""

GPU_PAYS_FROM_S = 0.015
"""A GPU is recommended only if a minibatch takes at least this long.

A GPU's own overhead is 6 ms a minibatch on a quick host, and more on a slow one.
"""
_MIN_IDLE_FRACTION = 0.25
"""Idle runners get advice only if they wait for at least this fraction of the time."""
_NO_GPU = "A GPU would not help"


def measure(problem: Problem, config: Config, inspection: Inspection, with_update: bool) -> Costs:
    """Estimate a trial's time and memory by timing a few environment steps.

    With `with_update`, one PPO update is timed too, which needs torch and so takes several seconds.
    `inspection` gives the episode's length, and whether a runner can skip to mid-episode. Call this
    in a new process, since it measures the process's imports and memory.
    """
    started = time.perf_counter()
    warm_up(config.model)
    imports_s = time.perf_counter() - started
    budget, batch = config.budget.steps, min(config.budget.steps, config.ppo.train_batch_size)
    steps = _time_steps(problem, config, batch, 2.0 if with_update else 0.2)
    episode_s = (inspection.episode_steps or _UNKNOWN_EPISODE_STEPS) * steps.step_s
    updates = math.ceil(budget / batch)
    costs = Costs(
        sampling_s=budget * steps.step_s,
        updates=updates,
        samples_ahead=config.ppo.sample_ahead,
        evaluation_s=evaluation_episodes(config, batch) * (steps.reset_s + episode_s),
        episode_s=steps.reset_s + episode_s,
        join_s=steps.reset_s + (0.0 if inspection.starts_anywhere else episode_s / 2),
        process_s=Costs.process_s + imports_s,
        runner_gb=_MEMORY_MARGIN * steps.process_gb,
        learning_gb=Costs.learning_gb + _COPIES_OF_A_BATCH * batch * steps.step_gb,
    )
    if not with_update:
        return costs
    sampled = max(_MIN_STEPS, min(batch, round(0.5 / steps.step_s)))
    update = _time_update(problem, config, sampled, round(batch / sampled))
    return replace(
        costs,
        learning_s=updates * update.wall_s,
        gpu_s=updates * update.gpu_s,
        gpu_memory_share=update.gpu_memory_share,
    )


def speed_advice(
    bottleneck: str, shares: dict[str, float], result: Result, config: Config
) -> Iterator[str]:
    """Yield sentences that name the config keys which would shorten the PPO sweep in `result`.

    `shares` holds the fraction of the time that each activity took, such as "learning" or
    "waiting", and `bottleneck` names the largest.
    """
    assert result.plan is not None
    learners = result.plan.trial.learners
    if bottleneck == "learning":
        yield from _learning_advice(result, config)
    elif bottleneck == "inference":
        smaller = "A smaller model" if config.model.module else "A narrower model.hidden"
        yield f"{_NO_GPU}: runners act on CPUs. {smaller} would."
    elif bottleneck == "waiting" and learners > 2 and not config.ppo.decentralized:
        yield "Learners wait for the slowest. ppo.decentralized=true would end its sampling early."
    elif bottleneck == "waiting":
        yield (
            f"{_NO_GPU}. Each runner takes few steps between two updates: "
            f"ppo.train_batch_size={4 * config.ppo.train_batch_size} would wait less often."
        )
    yield from _idle_runner_advice(shares, result, config)


class _StepCosts(NamedTuple):
    """A _StepCosts holds the measured time and memory of stepping an environment."""

    reset_s: float
    step_s: float
    step_gb: float
    """The size of the largest step's observations."""
    process_gb: float


class _UpdateCosts(NamedTuple):
    """An _UpdateCosts holds the measured time and GPU memory of one update."""

    wall_s: float
    gpu_s: float = 0.0
    gpu_memory_share: float = 0.0


def _time_steps(problem: Problem, config: Config, max_steps: int, timeout_s: float) -> _StepCosts:
    """Time a reset and up to `max_steps` steps with random actions, for about `timeout_s`."""
    with contextlib.closing(problem.configured(config.scenario).make_env()) as env:
        started = time.perf_counter()
        step = env.reset(0)
        controller = random_controller(env.spaces, 0)
        reset_done = time.perf_counter()
        sizes: list[int] = []
        while not step.truncated and (
            len(sizes) < _MIN_STEPS
            or (len(sizes) < max_steps and time.perf_counter() < reset_done + timeout_s)
        ):
            step = env.step(controller(step.observations[step.acting]))
            sizes.append(step.observations.nbytes)
        step_s = (time.perf_counter() - reset_done) / max(1, len(sizes))
        step_gb = max(sizes, default=0) / 2**30
        return _StepCosts(reset_done - started, step_s, step_gb, _process_memory_gb())


def _time_update(problem: Problem, config: Config, steps: int, copies: int) -> _UpdateCosts:
    """Time an update on a batch that consists of `copies` copies of a rollout of `steps` steps."""
    import torch

    from sweeps.ppo.learner import Learner
    from sweeps.training.devices import usable_gpu

    device, _ = usable_gpu()
    epochs = min(_TIMED_EPOCHS, config.ppo.num_epochs)
    short_config = replace(config, ppo=replace(config.ppo, num_epochs=epochs))
    with contextlib.closing(EnvRunner()) as runner:
        spaces = runner.start_trial(problem, short_config)
        with problem.user_files.entered():
            learner = Learner(spaces, short_config, device, find=problem.user_files.find)
            rollout = runner.sample(learner.weights(), steps).rollout
            learner.update(rollout, 0.0)  # Not timed: a first update also loads what it needs.
            batch, started = concatenate([rollout] * max(1, copies)), time.perf_counter()
            learner.update(batch, 0.0)
    wall_s, scale = time.perf_counter() - started, config.ppo.num_epochs / epochs
    if device.type != "cuda":
        return _UpdateCosts(scale * wall_s)
    gpu_s = max(0.0, wall_s - learner.minibatches * _KERNEL_LAUNCHES_S)
    # Allow twice the memory that it took, since other trials may have larger batches or models.
    needed = 2 * torch.cuda.max_memory_reserved(device) + _CUDA_CONTEXT_GB * 2**30
    share = needed / torch.cuda.get_device_properties(device).total_memory
    return _UpdateCosts(scale * wall_s, scale * gpu_s, share)


def _process_memory_gb() -> float:
    """Return the memory of this process and its children, such as SUMO, less shared libraries."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total / 2**30


def _learning_advice(result: Result, config: Config) -> Iterator[str]:
    """Yield advice for a sweep whose trials spend more time on learning than on anything else.

    Depending on how long a minibatch took in `result`, it suggests larger minibatches or GPUs, and
    also fewer epochs.
    """
    assert result.plan is not None
    total, ppo = result.total_seconds, config.ppo
    mean_s = total["learning"] / max(1, sum(record.minibatches for record in result.records))
    epochs = f"ppo.num_epochs={(ppo.num_epochs + 1) // 2}" if ppo.num_epochs > 1 else None
    if mean_s < GPU_PAYS_FROM_S:
        key = "minibatch_size" if ppo.minibatch_size else "train_batch_size"
        ways = " or ".join(filter(None, [f"ppo.{key}={4 * getattr(ppo, key)}", epochs]))
        no_help = "More GPUs would not help" if total["gpu"] else _NO_GPU
        yield f"{no_help}: a minibatch takes only {1000 * mean_s:.1f} ms. {ways} would take fewer."
        return
    if total["gpu"]:
        learners = 2 * result.plan.trial.learners
        way = f"cluster.learners={learners} would share it among more GPUs"
    elif result.plan.total.gpus and config.cluster.gpus_per_trial == 0:
        way = "cluster.gpus_per_trial=null would put it on a GPU"
    else:
        way = "A GPU would help, and is used as soon as a node has one that torch can see"
    yield f"A minibatch takes {1000 * mean_s:.0f} ms. {way}."
    if epochs:
        yield f"{epochs} would lessen the work."


def _idle_runner_advice(shares: dict[str, float], result: Result, config: Config) -> Iterator[str]:
    """Yield advice if the runners of the sweep in `result` are idle for much of the time.

    `shares` holds each activity's fraction of the time, of which "learning" and "waiting" count as
    idle. Runners wait while their trial learns, unless they sample ahead or trials take turns on
    the CPUs.
    """
    assert result.plan is not None
    trial, at_once = result.plan.trial, result.plan.concurrent_trials
    idle = shares["learning"] + shares["waiting"]
    if idle < _MIN_IDLE_FRACTION or not trial.runners:
        return
    if not config.ppo.sample_ahead:
        yield (
            f"Runners wait {idle:.0%} of the time. ppo.sample_ahead=true would keep them at work, "
            "though it may learn a little less from each step."
        )
    elif config.cluster.gpus_per_trial == 1 and at_once < result.budget.trials:
        yield "cluster.gpus_per_trial=null would let trials share a GPU where that pays."
