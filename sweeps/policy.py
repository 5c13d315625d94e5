"""This module loads a trained policy for use in your own program.

It does not need Ray, and it needs torch only for a policy that uses your own model.
"""

import contextlib
import functools
import inspect
import os
import pkgutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweeps.config.secrets import without_secret_keys
from sweeps.errors import BadInput
from sweeps.models.inference import Policy
from sweeps.problems.user_code import env_adapters
from sweeps.problems.user_code.spaces import SpaceMapper
from sweeps.problems.user_code.working_dir import digest_of_source
from sweeps.storage.policy import read_policy
from traffic_env.arrays import Array
from traffic_env.signals.observations import split_observation

__all__ = ["TrainedPolicy", "load_policy"]


class TrainedPolicy(Policy):
    """A TrainedPolicy chooses actions with the weights that a sweep has trained.

    Get one from `load_policy`. Call it on an array of observations to get each agent's most likely
    action, or use `acting_in` for your own environment. Call `reset` at the start of each episode,
    so that a recurrent policy forgets the last one.

    Attributes:
        scenario: The keyword arguments that create the environment as it was in training. Secrets
            such as an `api_key` are not stored, so they are not among them.
    """

    scenario: dict[str, Any]

    def acting_in(self, env: Any) -> Callable[[Any], Any]:
        """Return a function that turns your own environment's observations into its actions.

        If the policy is recurrent, call its `reset` whenever you reset the environment.

        Args:
            env: Your environment, with the same spaces as the one that the policy was trained in.

        Returns:
            A function from an observation of `env` to the action that its `step` takes. For a
            multi-agent environment, both are dicts with an entry for each agent. The function
            raises `BadInput` if an observation does not have the shape that the policy takes.
        """
        adapter = env_adapters.adapt(env)
        # The spaces are read on first use, because an environment may set them in its `reset`.
        mapper = functools.cache(lambda: SpaceMapper(adapter.spaces()))

        def act(agent: Any, observation: Any) -> Any:
            row = mapper().row(agent, observation)
            return mapper().action(agent, self(row[None], [agent])[0])

        if isinstance(adapter, env_adapters.MultiAgentAdapter):
            return lambda observations: {a: act(a, obs) for a, obs in observations.items()}
        return functools.partial(act, env_adapters.ANY_AGENT)


def load_policy(
    folder: str | os.PathLike[str],
    model: type | None = None,
    observation: Callable[..., Any] | None = None,
) -> TrainedPolicy:
    """Load the trained policy from a sweep's `policy/` folder, or from MLflow's registry.

    Loading a policy never runs code from its folder. If the model or the features are your own,
    pass them.

    Args:
        folder: A sweep's `policy/` folder, the run folder that holds it, or a registered
            model such as `models:/NAME/1`. The registry is that of MLflow's tracking URI if you
            have set one, and otherwise `runs/mlflow.db`.
        model: The class of your own model, if the policy was trained with `model.module`.
        observation: Your function or class of features, if `scenario.observation` named one. The
            policy's `scenario` then holds it.

    Returns:
        The policy. Call it on observations to get actions.

    Raises:
        BadInput: The folder holds no readable policy, the policy needs a `model` or an
            `observation` and none was given, or it was trained with `rllib.config`.
    """
    if isinstance(folder, str) and folder.startswith("models:/"):
        from sweeps.tracking.mlflow_model import fetched  # This imports MLflow.

        with fetched(folder) as copy:
            return load_policy(copy, model, observation)
    saved = read_policy(Path(folder))
    saved = saved._replace(settings=without_secret_keys(saved.settings))
    config = saved.config
    if config.rllib.config:
        raise BadInput(
            "Stock RLlib trained this policy. If you trust it, open its folder rllib_checkpoint "
            "with RLlib's Algorithm.from_checkpoint."
        )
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
    base, own = split_observation(policy.scenario.get("observation"))
    if own and config.scenario.kind == "signals":
        if not callable(observation):
            raise BadInput(
                f"This policy was trained with the features {own}. Import that function or class, "
                "and pass it as observation=."
            )
        with contextlib.suppress(OSError, TypeError):  # A notebook's function has no file.
            source = Path(inspect.getfile(observation)).read_bytes()
            for warning in saved.changed_features_warnings(digest_of_source(source)):
                warnings.warn(warning, stacklevel=2)
        policy.scenario["observation"] = (base, observation) if base else observation
    return policy


class _PyfuncModel:
    """A _PyfuncModel gives a policy the methods that `mlflow.pyfunc` calls."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def predict(self, model_input: Array, params: dict[str, Any] | None = None) -> Array:
        """Return the most likely action for each observation."""
        return self._policy(model_input)

    def get_raw_model(self) -> Policy:
        """Return the policy itself, whose `reset` makes a recurrent one forget an episode."""
        return self._policy


def _load_pyfunc(folder: str) -> _PyfuncModel:
    """Load a logged policy for `mlflow.pyfunc.load_model`, which calls this function by name.

    MLflow imports whatever module a model names, so here the user's own model is imported too.
    """
    saved = read_policy(Path(folder))
    return _PyfuncModel(Policy(saved.weights, saved.config.model, pkgutil.resolve_name))
