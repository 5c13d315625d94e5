"""This module loads the RLlib config that `rllib.config` names, and describes it as plain data.

Loading runs the user's script, so it also stops a script that would start Ray or a training.
"""

import contextlib
import dataclasses
import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from ray import cloudpickle
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.policy.policy import PolicySpec
from ray.tune.registry import get_trainable_cls
from ray.tune.search.sample import Domain

from sweeps.config.keys import flatten
from sweeps.config.rllib_script import ALGORITHMS, RLlibScript
from sweeps.problems.user_code.discovery import PICKLE_SUFFIX
from sweeps.problems.user_code.working_dir import UserCodeError, UserFiles, error_in
from sweeps.rllib import internals
from sweeps.rllib.placement import with_learners

_DEPRECATED = -1
"""RLlib's configs have this default for the attributes that it no longer reads."""
_STARTERS = {
    "ray.init": "starts Ray",
    "ray.tune.run": "starts Tune",
    "ray.tune.Tuner.__init__": "starts a Tuner",
    "ray.rllib.algorithms.algorithm.Algorithm.__init__": "builds an algorithm",
}
"""This maps what a script must not call while it is loaded to what that call does."""


class _Started(BaseException):
    """This exception ends a script that starts Ray. Its `except Exception` cannot catch it."""


def load(files: UserFiles, target: str) -> AlgorithmConfig:
    """Return a copy of the config that `target` names.

    `target` is `module:name`, the file of a pickled config, or the name of an algorithm. The user's
    `files` hold the module or the file. Each of Tune's search spaces in the config is replaced by
    one of its values.
    """
    config = _load_as_written(files, target)
    _resolve_search_spaces(vars(config))
    return config


def describe(files: UserFiles, target: str) -> RLlibScript:
    """Load the config that `target` names from the user's `files`, and return a description."""
    written = _load_as_written(files, target)
    tuned = _resolve_search_spaces(vars(written))
    config = with_learners(written, 1)
    ancestors = (kind.__name__.removesuffix("Config") for kind in type(config).__mro__)
    algorithm = next((name for name in ancestors if name in ALGORITHMS), None)
    shipped = get_trainable_cls(algorithm).get_default_config() if algorithm else AlgorithmConfig()
    deprecated = {name for name, value in vars(shipped).items() if value == _DEPRECATED}
    values = {name: value for name, value in vars(config).items() if name not in deprecated}
    specs = internals.module_specs(config)
    values |= {
        "train_batch_size": config.total_train_batch_size,
        "train_batch_size_per_learner": config.total_train_batch_size,
        "num_learners": written.num_learners,
        "model_config": dataclasses.asdict(DefaultModelConfig()) | internals.model_config(config),
    }
    env = config.env and getattr(config.env, "__name__", str(config.env))
    return RLlibScript(
        algorithm or type(config).__name__.removesuffix("Config"),
        env,
        _as_data(values),
        _set_by_every_policy(config),
        any(spec.module_class or spec.catalog_class for spec in specs),
        tuned,
    )


@contextlib.contextmanager
def refusing_to_start(files: UserFiles) -> Iterator[None]:
    """Run a block in which the user's code may not start Ray, Tune or an algorithm.

    If it tries, raise a `UserCodeError` that names the line in the user's `files`.
    """
    try:
        with contextlib.ExitStack() as stack:
            for name, action in _STARTERS.items():
                stack.enter_context(mock.patch(name, side_effect=_Started(action)))
            yield
    except _Started as started:
        folder, frames = Path(files.working_dir.folder), traceback.extract_tb(started.__traceback__)
        frames[:] = [frame for frame in frames if Path(frame.filename).is_relative_to(folder)]
        on_import = [frame for frame in frames if frame.name == "<module>"]
        way_out = "The sweep starts Ray and trains, so take that out of what it calls."
        if on_import:
            way_out = (
                'It runs on import. Put it, and the training, under `if __name__ == "__main__":`.'
            )
        where = "".join(
            f"{Path(frame.filename).relative_to(folder)}, line {frame.lineno}: `{frame.line}` "
            for frame in (on_import or frames)[-1:]
        )
        raise UserCodeError(f"{where or 'Your code '}{started}. {way_out}") from None


def _load_as_written(files: UserFiles, target: str) -> AlgorithmConfig:
    """Run the user's code for `load`, and return a copy of the config that it gives."""
    if target in ALGORITHMS:
        return get_trainable_cls(target).get_default_config()
    working_dir = files.working_dir
    internals.use_private_registry()
    # A script may parse its command line, which here would be that of a Ray worker.
    with refusing_to_start(files), mock.patch.object(sys, "argv", [target]):
        if target.endswith(PICKLE_SUFFIX):
            with working_dir.entered():
                config = cloudpickle.loads(Path(target).read_bytes())
        elif callable(config := working_dir.find(target)):
            _require_no_arguments(config)
            with working_dir.entered():
                config = config()
    if not isinstance(config, AlgorithmConfig):
        raise UserCodeError(
            f"{target} gives a {type(config).__name__}. Name an AlgorithmConfig, such as a "
            "PPOConfig, or a function that returns one."
        )
    if config.is_offline or config.framework_str != "torch":
        raise UserCodeError(
            f"{target} learns from recorded data, or not with torch. A sweep needs a config that "
            'samples an environment, with framework("torch").'
        )
    return config.copy(copy_frozen=False)


def _require_no_arguments(function: Any) -> None:
    """Raise `UserCodeError` if the user's function for their config needs an argument."""
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        complaint = f"is called without arguments, but is {error}. Give that a default."
        raise error_in(function, complaint) from None


def _resolve_search_spaces(values: dict[Any, Any], prefix: str = "") -> list[str]:
    """Replace each of Tune's search spaces in nested dicts by one of its values, always the same.

    Return the dotted attributes that held one, which begin with `prefix`.
    """
    found = []
    for name, value in values.items():
        attribute = prefix + (str(name) if prefix else name.lstrip("_"))
        if isinstance(value, dict) and value.keys() == {"grid_search"}:
            values[name] = next(iter(value["grid_search"]))
        elif isinstance(value, Domain):
            values[name] = value.sample(random_state=0)
        else:
            if isinstance(value, dict) or dataclasses.is_dataclass(type(value)):
                inner = value if isinstance(value, dict) else vars(value)
                found += _resolve_search_spaces(inner, f"{attribute}.")
            continue
        found.append(attribute.removeprefix("rl_module_spec."))
    return found


def _set_by_every_policy(config: AlgorithmConfig) -> list[str]:
    """Return the dotted attributes for which each trained policy has a value of its own."""
    trained = config.policies_to_train
    own = []
    for name in trained if trained and not callable(trained) else config.policies:
        spec = config.policies.get(name) if isinstance(config.policies, dict) else None
        values = (
            PolicySpec(*spec) if isinstance(spec, tuple | list) else spec or PolicySpec()
        ).config
        if config.enable_rl_module_and_learner:
            values = config.algorithm_config_overrides_per_module.get(name)
        own.append(set(flatten(values, whole=()) if isinstance(values, dict) else ()))
    return sorted(set.intersection(*own))


def _as_data(value: Any) -> Any:
    """Return nested values as JSON data, with `...` in place of every other object."""
    if isinstance(value, Mapping):
        return {str(name): _as_data(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_data, value))
    if isinstance(value, np.generic):
        return value.item()
    return value if type(value) in (str, int, float, bool, type(None)) else ...
