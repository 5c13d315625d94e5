"""What a trial costs, measured on a few of its steps and one of its updates."""

import contextlib
import dataclasses
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from sweeps.config.schema import Config
from sweeps.models.inference import warm_up
from sweeps.ppo.env_runner import Runner
from sweeps.ppo.rollout import concatenate
from sweeps.problems import Inspection, Problem
from sweeps.problems.base import at_random

_FEWEST_STEPS = 3
_TIMED_EPOCHS = 2
_UNKNOWN_EPISODE_STEPS = 1000
_MARGIN = 1.5
"""On memory, since roads fill up later in an episode."""
_TORCH_GB = 0.5
_COPIES_OF_A_BATCH = 12
"""What learning holds at once, activations included, as a multiple of the observations."""
_CUDA_CONTEXT_GB = 0.6
_LAUNCHES_S = 0.006
"""Of a minibatch on a GPU, this much is the CPU's own work, whatever the model."""


@dataclass(frozen=True)
class Costs:
    """Of one trial, in CPU seconds. The defaults stand in for what could not be measured."""

    sampling_s: float = 0.0
    learning_s: float | None = None
    card_s: float = 0.0
    """The part of the learning during which a GPU can do nothing else."""
    updates: int = 1
    samples_ahead: bool = False
    evaluation_s: float = 0.0
    episode_s: float = 0.0
    join_s: float = 1.0
    """For a runner to reach its starting point."""
    process_s: float = 3.0
    """For a new process to start."""
    runner_gb: float = 0.2
    learning_gb: float = _TORCH_GB
    """What a learner takes beyond its own runner."""
    card_share: float = 0.0
    """Of a GPU's memory."""


class _Steps(NamedTuple):
    reset_s: float
    step_s: float
    step_gb: float
    """Of its observations."""
    process_gb: float


class _Update(NamedTuple):
    wall_s: float
    card_s: float = 0.0
    card_share: float = 0.0


def evaluation_episodes(config: Config) -> int:
    """Of a whole trial, which is evaluated at most once an update."""
    updates = math.ceil(config.budget.steps / config.ppo.train_batch_size)
    return min(updates, config.evaluation.count) * config.evaluation.episodes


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
        learning_gb=_TORCH_GB + _COPIES_OF_A_BATCH * batch * steps.step_gb,
    )
    if not with_update:
        return costs
    sampled = max(_FEWEST_STEPS, min(batch, round(0.5 / steps.step_s)))
    update = _time_update(problem, config, sampled, round(batch / sampled))
    return dataclasses.replace(
        costs,
        learning_s=updates * update.wall_s,
        card_s=updates * update.card_s,
        card_share=update.card_share,
    )


def _time_steps(problem: Problem, config: Config, most: int, patience_s: float) -> _Steps:
    with contextlib.closing(problem.configured(config.scenario).make_env()) as env:
        started = time.perf_counter()
        step = env.reset(0)
        choose = at_random(env.spaces, 0)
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
    with contextlib.closing(Runner()) as runner:
        spaces = runner.begin(problem, brief)
        with problem.own.entered():
            learner = Learner(spaces, brief, device, find=problem.own.find)
            rollout = runner.sample(learner.weights(), steps).rollout
            learner.update(rollout, 0.0)  # The first one also loads what it needs.
            batch, started = concatenate([rollout] * max(1, copies)), time.perf_counter()
            learner.update(batch, 0.0)
    wall_s, scale = time.perf_counter() - started, config.ppo.num_epochs / epochs
    if device.type != "cuda":
        return _Update(scale * wall_s)
    card_s = max(0.0, wall_s - learner.minibatches * _LAUNCHES_S)
    # Twice what it took, since other trials may have larger batches or models.
    needed = 2 * torch.cuda.max_memory_reserved(device) + _CUDA_CONTEXT_GB * 2**30
    share = needed / torch.cuda.get_device_properties(device).total_memory
    return _Update(scale * wall_s, scale * card_s, share)


def _own_gb() -> float:
    """Of this process and of a simulator that it has started, without shared libraries."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    total = 0
    for process in family:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total / 2**30
