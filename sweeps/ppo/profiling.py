"""This module measures what a PPO trial costs, and says which keys would make it quicker."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator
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

_FEWEST_STEPS = 3

_TIMED_EPOCHS = 2

_UNKNOWN_EPISODE_STEPS = 1000

_MARGIN = 1.5
"""On memory, since roads fill up later in an episode."""

_COPIES_OF_A_BATCH = 12
"""What learning holds at once, activations included, as a multiple of the observations."""

_CUDA_CONTEXT_GB = 0.6

_LAUNCHES_S = 0.006
"""Of a minibatch on a GPU, this much is the CPU's own work, whatever the model."""


class _Steps(NamedTuple):
    reset_s: float
    step_s: float
    step_gb: float
    """Of its observations."""
    process_gb: float


class _Update(NamedTuple):
    wall_s: float
    gpu_s: float = 0.0
    gpu_memory_share: float = 0.0


def measure(problem: Problem, config: Config, inspection: Inspection, with_update: bool) -> Costs:
    """To be called in a new process. The update needs torch, and so takes several seconds."""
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
        evaluation_s=evaluation_episodes(config) * (steps.reset_s + episode_s),
        episode_s=steps.reset_s + episode_s,
        join_s=steps.reset_s + (0.0 if inspection.starts_anywhere else episode_s / 2),
        process_s=Costs.process_s + imports_s,
        runner_gb=_MARGIN * steps.process_gb,
        learning_gb=Costs.learning_gb + _COPIES_OF_A_BATCH * batch * steps.step_gb,
    )
    if not with_update:
        return costs
    sampled = max(_FEWEST_STEPS, min(batch, round(0.5 / steps.step_s)))
    update = _time_update(problem, config, sampled, round(batch / sampled))
    return dataclasses.replace(
        costs,
        learning_s=updates * update.wall_s,
        gpu_s=updates * update.gpu_s,
        gpu_memory_share=update.gpu_memory_share,
    )


def _time_steps(problem: Problem, config: Config, most: int, patience_s: float) -> _Steps:
    with contextlib.closing(problem.configured(config.scenario).make_env()) as env:
        started = time.perf_counter()
        step = env.reset(0)
        choose = random_controller(env.spaces, 0)
        began = time.perf_counter()
        sizes: list[int] = []
        while not step.truncated and (
            len(sizes) < _FEWEST_STEPS
            or (len(sizes) < most and time.perf_counter() < began + patience_s)
        ):
            step = env.step(choose(step.observations[step.acting]))
            sizes.append(step.observations.nbytes)
        step_s = (time.perf_counter() - began) / max(1, len(sizes))
        return _Steps(began - started, step_s, max(sizes, default=0) / 2**30, _own_gb())


def _time_update(problem: Problem, config: Config, steps: int, copies: int) -> _Update:
    """On a batch that is made of copies of a few steps."""
    import torch

    from sweeps.ppo.learner import Learner
    from sweeps.training.devices import usable_gpu

    device, _ = usable_gpu()
    epochs = min(_TIMED_EPOCHS, config.ppo.num_epochs)
    brief = dataclasses.replace(config, ppo=dataclasses.replace(config.ppo, num_epochs=epochs))
    with contextlib.closing(EnvRunner()) as runner:
        spaces = runner.start_trial(problem, brief)
        with problem.user_files.entered():
            learner = Learner(spaces, brief, device, find=problem.user_files.find)
            rollout = runner.sample(learner.weights(), steps).rollout
            learner.update(rollout, 0.0)  # The first one also loads what it needs.
            batch, started = concatenate([rollout] * max(1, copies)), time.perf_counter()
            learner.update(batch, 0.0)
    wall_s, scale = time.perf_counter() - started, config.ppo.num_epochs / epochs
    if device.type != "cuda":
        return _Update(scale * wall_s)
    gpu_s = max(0.0, wall_s - learner.minibatches * _LAUNCHES_S)
    # Twice what it took, since other trials may have larger batches or models.
    needed = 2 * torch.cuda.max_memory_reserved(device) + _CUDA_CONTEXT_GB * 2**30
    share = needed / torch.cuda.get_device_properties(device).total_memory
    return _Update(scale * wall_s, scale * gpu_s, share)


def _own_gb() -> float:
    """Of this process and of a simulator that it has started, without shared libraries."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    total = 0
    for process in family:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total / 2**30


GPU_PAYS_FROM_S = 0.015
"""A GPU's own overhead is 6 ms a minibatch on a quick host, and more on a slow one."""

_IDLE_WORTH_TELLING = 0.25
_NO_GPU = "A GPU would not help"


def speed_advice(
    bottleneck: str, shares: dict[str, float], result: Result, config: Config
) -> Iterator[str]:
    """Yield sentences that name the PPO keys which would shorten this sweep."""
    assert result.plan is not None
    if bottleneck == "learning":
        yield from _quicker_learning(result, config)
    elif (
        bottleneck == "waiting" and result.plan.trial.learners > 2 and not config.ppo.decentralized
    ):
        yield "Learners wait for the slowest. ppo.decentralized=true would cut it off."
    elif bottleneck == "waiting":
        yield (
            f"{_NO_GPU}. Each runner takes few steps between two updates: "
            f"ppo.train_batch_size={4 * config.ppo.train_batch_size} would wait less often."
        )
    yield from _fill_runners(shares, result, config)


def _quicker_learning(result: Result, config: Config) -> Iterator[str]:
    assert result.plan is not None
    total, ppo = result.total_seconds, config.ppo
    each_s = total["learning"] / max(1, sum(record.minibatches for record in result.records))
    epochs = f"ppo.num_epochs={(ppo.num_epochs + 1) // 2}" if ppo.num_epochs > 1 else None
    if each_s < GPU_PAYS_FROM_S:
        key = "minibatch_size" if ppo.minibatch_size else "train_batch_size"
        ways = " or ".join(filter(None, [f"ppo.{key}={4 * getattr(ppo, key)}", epochs]))
        no_help = "More GPUs would not help" if total["gpu"] else _NO_GPU
        yield f"{no_help}: a minibatch takes only {1000 * each_s:.1f} ms. {ways} would take fewer."
        return
    if total["gpu"]:
        learners = 2 * result.plan.trial.learners
        way = f"cluster.learners={learners} would share it among more GPUs"
    elif result.plan.total.gpus and config.cluster.gpus_per_trial == 0:
        way = "cluster.gpus_per_trial=null would put it on a GPU"
    else:
        way = "A GPU would help, and is used as soon as a node has one that torch can see"
    yield f"A minibatch takes {1000 * each_s:.0f} ms. {way}."
    if epochs:
        yield f"{epochs} would lessen the work."


def _fill_runners(shares: dict[str, float], result: Result, config: Config) -> Iterator[str]:
    """Runners rest while their trial learns, unless they sample ahead or trials take turns."""
    assert result.plan is not None
    trial, at_once = result.plan.trial, result.plan.concurrent_trials
    idle = shares["learning"] + shares["waiting"]
    if idle < _IDLE_WORTH_TELLING or not trial.runners:
        return
    if not config.ppo.sample_ahead:
        yield (
            f"Runners wait {idle:.0%} of the time. ppo.sample_ahead=true would keep them at work, "
            "though it may learn a little less from each step."
        )
    elif config.cluster.gpus_per_trial == 1 and at_once < result.budget.trials:
        yield "cluster.gpus_per_trial=null would let trials share a GPU where that pays."
