"""Loading a trained policy in your own program. Needs no Ray, and torch only for your own model."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweeps.config.secrets import without_secret_keys
from sweeps.errors import BadInput
from sweeps.models.inference import Policy
from sweeps.problems.user_code import env_adapters
from sweeps.problems.user_code.spaces import SpaceMapper
from sweeps.storage.policy import read_policy


class TrainedPolicy(Policy):
    scenario: dict[str, Any]
    """The keywords to make the environment with, so that it is what the policy was trained on.

    Secrets such as an `api_key` are not stored, so they are not among them.
    """

    def acting_in(self, env: Any) -> Callable[[Any], Any]:
        """For your own environment: a function from what it observes to what its `step` takes.

        A recurrent policy also needs its `reset` called with the environment's.
        """
        adapter = env_adapters.adapt(env)
        layout = functools.cache(lambda: SpaceMapper(adapter.spaces()))  # Its reset may set them.

        def act(agent: Any, observation: Any) -> Any:
            row = layout().row(agent, observation)
            return layout().action(agent, self(row[None], [agent])[0])

        if isinstance(adapter, env_adapters.MultiAgentAdapter):
            return lambda observations: {a: act(a, seen) for a, seen in observations.items()}
        return functools.partial(act, env_adapters.ANY_AGENT)


def load_policy(folder: str | os.PathLike[str], model: type | None = None) -> TrainedPolicy:
    """From a sweep's `policy/` folder. Call the result on observations to get actions.

    A policy of your own model needs its class as `model`: no code is run on a file's word.
    """
    saved = read_policy(Path(folder))
    saved = saved._replace(settings=without_secret_keys(saved.settings))
    config = saved.config
    if config.model.module and model is None:
        raise BadInput(
            f"This policy was trained with the model {config.model.module}. Import that class, "
            "and pass it as model=."
        )
    policy = TrainedPolicy(saved.weights, config.model, lambda _: model)
    policy.scenario = {
        key.removeprefix("scenario."): value
        for key, value in saved.settings.items()
        if key.startswith("scenario.") and key != "scenario.kind"
    }
    policy.scenario |= policy.scenario.pop("env_config", {})
    return policy
