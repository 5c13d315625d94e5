"""What a trial costs, measured on a few of its steps and one of its updates.

Trying the user's model and starting weights on real observations, before any trial does.
"""

import contextlib
import dataclasses
import math
import time
from typing import NamedTuple

import numpy as np
import psutil

from sweeps.config.schedule import evaluation_episodes
from sweeps.config.schema import Config
from sweeps.errors import BadInput
from sweeps.models.inference import warm_up
from sweeps.models.numpy_models import RETURNS, is_normalized
from sweeps.ppo.env_runner import Runner
from sweeps.ppo.rollout import concatenate
from sweeps.problems import Inspection, Problem
from sweeps.problems.base import at_random
from sweeps.problems.user_code.working_dir import UsersFault
from sweeps.storage.checkpoints import Weights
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
    card_s: float = 0.0
    card_share: float = 0.0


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


_STEPS = 8


def rehearse_model(problem: Problem, config: Config) -> None:
    """Build it, act with it, and take a gradient."""
    import torch

    from sweeps.models.factory import make_model, weights_of

    runner = Runner()
    try:
        spaces = runner.begin(problem, config)
        with problem.own.entered():
            model = make_model(spaces, config.model, problem.own.find)
            if model.state_size and config.scenario.kind != "gym":
                raise UsersFault(
                    f"{config.model.module} is stateful, which only scenario=gym supports. Leave "
                    "out its get_initial_state."
                )
            rollout = runner.sample(weights_of(model), _STEPS).rollout
            if len(rollout.observations) < 2:
                return
            observations, states = map(torch.tensor, (rollout.observations, rollout.states))
            if model.train().state_size:
                logits, values = model.unroll(observations[None], states[:1])
            else:
                logits, values = model.logits_and_values(observations)
            if not logits.requires_grad or not np.isfinite(rollout.logits).all():
                raise UsersFault(
                    f"The outputs of {config.model.module} must be finite, and computed with torch "
                    "from its parameters."
                )
            (logits.sum() + values.sum()).backward()
    finally:
        runner.close()


def rehearse_start(problem: Problem, config: Config, init: str, weights: Weights) -> None:
    from sweeps.models.factory import make_model, weights_of

    with contextlib.closing(Runner()) as runner:
        spaces = runner.begin(problem, config)
    with problem.own.entered():
        own = weights_of(make_model(spaces, config.model, problem.own.find, is_normalized(weights)))
    shapes = [
        {name: array.shape for name, array in each.items() if not name.startswith(RETURNS)}
        for each in (own, weights)
    ]
    if shapes[0] != shapes[1]:
        raise BadInput(
            f"model.init={init} does not fit: it was trained on other observations or actions, "
            "or with other model.args. Use those of its training, or leave model.init out."
        )
