"""Trying the user's model and starting weights on real observations, before any trial does."""

import contextlib

import numpy as np

from sweeps.config.schema import Config
from sweeps.errors import BadInput
from sweeps.ppo.env_runner import Runner
from sweeps.problems import Problem
from sweeps.problems.user_code.working_dir import UsersFault
from sweeps.store.weights import Weights
from sweeps.training.normalizing import RETURNS, is_normalized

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
