"""This module holds all our uses of RLlib's private names.

With them it starts RLlib's runners inside a trial's bundles, keeps each process's registered
environments and models to itself, and reaches the parts of a config that have no public name.
"""

import contextlib
import dataclasses
import functools
import os
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import gymnasium
import ray
from ray import cloudpickle
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.learner_group import RLlibBackendExecutor
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.models import ModelCatalog
from ray.rllib.policy.policy import Policy
from ray.rllib.utils.metrics import NUM_AGENT_STEPS_SAMPLED
from ray.tune.registry import (
    ENV_CREATOR,
    RLLIB_ACTION_DIST,
    RLLIB_MODEL,
    _global_registry,
    register_env,
)

from sweeps.problems.user_code.working_dir import UserFiles
from sweeps.training.actors import in_bundle
from sweeps.training.rendezvous import use_node_interface

_PROCESS_ID = uuid.uuid4().hex


def build_algorithm(
    config: AlgorithmConfig,
    files: UserFiles,
    prepare: Callable[[UserFiles], object],
    bundles: Sequence[int],
    logdir: str,
    backend: str,
) -> Algorithm:
    """Build the algorithm of `config`, with its runners in the trial's placement group.

    RLlib expects a bundle for each runner, but a trial has one for each learner with its runners.
    `bundles` gives the index of the bundle for each runner in turn. Every runner gets its own copy
    of the user's `files`, and calls `prepare` with them before it reads the config. RLlib's log
    folder goes below `logdir`, and not below the user's home. Several learners exchange their
    gradients over `backend`, which is "nccl" or "gloo".
    """
    files_ref = ray.put(files)

    class PlacedRunners(EnvRunnerGroup):
        def _make_worker(self, *, worker_index: int, **given: Any) -> Any:
            if not worker_index:
                return super()._make_worker(worker_index=0, **given)
            arguments = given | {
                "worker_index": worker_index,
                "config": self._remote_config,
                "default_policy_class": self._policy_class,
                "log_dir": self._logdir,
                "spaces": None,
            }
            pickled = cloudpickle.dumps(arguments)
            scheduling = in_bundle(bundles[(worker_index - 1) % len(bundles)])
            with _by_value(files):  # The runner's class may be the user's.
                actor = ray.remote(num_cpus=0)(_with_user_files(self.env_runner_cls))
                placed = actor.options(scheduling_strategy=scheduling)
                return placed.remote(files_ref, prepare, pickled)

    class LearnerExecutor(RLlibBackendExecutor):
        def __init__(self, backend_config: Any, **given: Any) -> None:
            backend_config.backend = backend  # RLlib would take NCCL for any part of a GPU.
            super().__init__(backend_config, **given)

        def start(self, **given: Any) -> None:
            super().start(initialization_hook=use_node_interface, **given)

    build_learners = AlgorithmConfig.build_learner_group

    def build_learners_by_value(config: AlgorithmConfig, **arguments: Any) -> Any:
        with _by_value(files):  # RLlib starts remote learners, which lack the user's files.
            return build_learners(config, **arguments)

    with (
        mock.patch("ray.rllib.algorithms.algorithm.EnvRunnerGroup", PlacedRunners),
        mock.patch("ray.rllib.core.learner.learner_group.RLlibBackendExecutor", LearnerExecutor),
        mock.patch.object(AlgorithmConfig, "build_learner_group", build_learners_by_value),
        mock.patch("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", logdir),
    ):
        return config.build_algo()


def use_private_registry() -> None:
    """Keep what this process registers, as with `register_env`, apart from other processes'.

    Ray would share it with the whole job. But a registered function may hold a path into its own
    process's copy of the user's files, which other nodes lack.
    """
    _global_registry._prefix = _PROCESS_ID


def with_registrations(config: AlgorithmConfig) -> AlgorithmConfig:
    """Return a copy of `config` that registers its environment and model when it is unpickled.

    Another process can then build it without first running the user's `register_env` and
    `ModelCatalog` calls.
    """
    specs = config.policies.values() if isinstance(config.policies, dict) else ()
    own = (getattr(spec, "config", None) or {} for spec in specs)
    models = [config.model, *(values.get("model") or {} for values in own)]
    names: list[tuple[str, Any, Any]] = [(ENV_CREATOR, register_env, config.env)]
    for model in models:
        names += [
            (RLLIB_MODEL, ModelCatalog.register_custom_model, model.get("custom_model")),
            (
                RLLIB_ACTION_DIST,
                ModelCatalog.register_custom_action_dist,
                model.get("custom_action_dist"),
            ),
        ]
    calls = [
        _CallWhenUnpickled(register, name, _global_registry.get(category, name))
        for category, register, name in names
        if isinstance(name, str) and _global_registry.contains(category, name)
    ]
    if isinstance(config.env, str) and (spec := gymnasium.registry.get(config.env)):
        fields = {key: getattr(spec, key) for key in ("max_episode_steps", "kwargs")}
        if not str(spec.entry_point).startswith("gymnasium."):
            register = functools.partial(gymnasium.register, **fields)
            calls.append(_CallWhenUnpickled(register, spec.id, spec.entry_point))
    copy = config.copy(copy_frozen=False)
    copy.registrations = calls
    return copy


def env_creator(config: AlgorithmConfig) -> Callable[[Any], Any]:
    """Return the function with which a runner of the old API stack builds the config's env."""
    return Algorithm._get_env_id_and_creator(config.env, config)[1]


def agent_steps_sampled(algorithm: Algorithm) -> int:
    """Return the step count that the schedules of an algorithm on the old API stack follow."""
    return int(algorithm._counters[NUM_AGENT_STEPS_SAMPLED])


def wrap_threads_update(learner: Any, wrap: Callable[[Callable[..., Any]], Any]) -> None:
    """Apply the decorator `wrap` to the method with which a learner's thread trains on a batch.

    Only APPO and IMPALA have such a thread. On the old API stack, `learner` is a policy.
    """
    if isinstance(learner, Policy):
        for name in ("learn_on_batch", "learn_on_loaded_batch"):
            setattr(learner, name, wrap(getattr(learner, name)))
    else:
        learner._learner_thread._update_method = wrap(learner._learner_thread._update_method)


def stop_algorithm(algorithm: Algorithm) -> None:
    """Stop an algorithm and its learner thread, which RLlib leaves running on the old API stack."""
    if hasattr(algorithm, "_learner_thread"):
        algorithm._learner_thread.stopped = True
    algorithm.stop()


def set_batch(config: AlgorithmConfig, steps: int) -> None:
    """Set the steps of a config's batch over all its learners, in whichever attribute it uses."""
    if config._train_batch_size_per_learner is not None:
        config.train_batch_size_per_learner = steps // max(1, config.num_learners)
    if config._train_batch_size_per_learner is None or not config.enable_rl_module_and_learner:
        config.train_batch_size = steps


def module_specs(config: AlgorithmConfig) -> list[RLModuleSpec]:
    """Return the `RLModuleSpec` objects that the user has given to a config, if any."""
    spec = config._rl_module_spec
    if not isinstance(spec, MultiRLModuleSpec):
        return [spec] if spec else []
    inner = spec.rl_module_specs
    return list(inner.values()) if isinstance(inner, dict) else [inner]


def model_config(config: AlgorithmConfig) -> dict[str, Any]:
    """Return the `model_config` that the user has given to a config and to its modules' specs."""
    given = [config._model_config, *(spec.model_config for spec in module_specs(config))]
    return {key: value for each in given for key, value in _as_dict(each).items()}


def change_model_config(config: AlgorithmConfig, change: Callable[[dict[str, Any]], Any]) -> None:
    """Replace the config's `model_config` with `change` of it, and likewise each module's own.

    A module's own values outrank the config's.
    """
    config._model_config = change(_as_dict(config._model_config))
    for spec in module_specs(config):
        if spec.model_config:
            spec.model_config = change(_as_dict(spec.model_config))


def transforms_observations(config: AlgorithmConfig) -> bool:
    """Return whether the config has connectors of the user's between environment and module."""
    return config._env_to_module_connector is not None


class _CallWhenUnpickled:
    """This object calls a function when it is unpickled, and becomes the function's result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


def _as_dict(values: Any) -> dict[str, Any]:
    return dict(vars(values) if dataclasses.is_dataclass(values) else values or {})


def _with_user_files(runner_class: type) -> type:
    """Return a subclass of a runner's class that works in its own copy of the user's files.

    It raises errors to the algorithm, with the user's line. RLlib's runners log them and exit.
    """

    class Runner(runner_class):
        def __init__(
            self, files: UserFiles, prepare: Callable[[UserFiles], object], pickled: bytes
        ) -> None:
            self._working_dir, self._error = files.working_dir, None
            try:
                with self._working_dir.entered(is_user_code=False):
                    prepare(files)
                    super().__init__(**cloudpickle.loads(pickled))
            except Exception as error:  # Ray would report only that the actor died.
                self._error = error
            os.chdir(self._working_dir.folder)

        def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if self._error:
                raise self._error
            with self._working_dir.entered(is_user_code=False):
                return func(self, *args, **kwargs)

    return Runner


@contextlib.contextmanager
def _by_value(files: UserFiles) -> Iterator[None]:
    """Pickle the classes and functions of the user's modules by value during a block."""
    modules = [sys.modules[name] for name in files.working_dir.imported_modules()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
