"""This module picks the user's numbers, and a trial's times, out of RLlib's results."""

import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.utils import metrics as names
from ray.rllib.utils.metrics.stats import StatsBase

from sweeps.config.keys import flatten
from sweeps.problems.user_code.env import as_metric

PREFIX = "rllib/"
"""The numbers that the user's callbacks log are recorded under this prefix."""
_RLLIB_NAMES = {
    *(value for name, value in vars(names).items() if name.isupper() and isinstance(value, str)),
    *("agent_steps", "agent_episode_returns_mean", "module_episode_returns_mean"),
    *("agent_episode_return_mean", "module_episode_return_mean"),
}
"""RLlib itself logs under these names in the results of the new API stack's runners."""
_CUSTOM = "custom_metrics"
_MAX_RECORDED = 100
_SAMPLING_TIMERS = (names.ENV_RUNNER_SAMPLING_TIMER, names.SAMPLE_TIMER, "sample_time_ms")
_STEP_TIMERS = (names.TRAINING_STEP_TIMER, "training_step_time_ms")
_RUNNER_TIMERS = {
    "simulation": (names.ENV_STEP_TIMER, "sampler_perf.mean_env_wait_ms"),
    "inference": (names.RLMODULE_INFERENCE_TIMER, "sampler_perf.mean_inference_ms"),
    "observation": (
        f"{names.ENV_TO_MODULE_CONNECTOR}.{names.CONNECTOR_PIPELINE_TIMER}",
        f"{names.MODULE_TO_ENV_CONNECTOR}.{names.CONNECTOR_PIPELINE_TIMER}",
        "sampler_perf.mean_raw_obs_processing_ms",
        "sampler_perf.mean_action_processing_ms",
    ),
}
"""For each activity of a runner, these timers measure one step of it on either API stack."""


class LoggedNumbers:
    """A LoggedNumbers finds the numbers that the user's callbacks log in an algorithm's results.

    It watches `on_train_result`, since nothing else tells its additions from RLlib's own entries.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._is_new_stack = algorithm.config.enable_rl_module_and_learner
        self._added: set[str] = set()
        log_result = algorithm.log_result

        def log_and_compare(result: dict[str, Any]) -> None:
            before = {*as_numbers(result), *algorithm.metrics.stats}
            log_result(result)
            self._added |= {*as_numbers(result), *algorithm.metrics.stats} - before

        algorithm.log_result = log_and_compare

    def of(self, result: Mapping[str, Any]) -> dict[str, float]:
        """Return the user's numbers in an iteration's result, by their names in MLflow."""
        if self._is_new_stack:
            found = logged_by_runners(result.get(names.ENV_RUNNER_RESULTS, {}))
        else:
            found = custom_metrics(result)
        for name, value in as_numbers(result).items() if self._added else ():
            if not self._added.isdisjoint((name, name.partition("/")[0])):
                found[name.removeprefix(f"{_CUSTOM}/")] = value
        return recorded(found)


def recorded(logged: Mapping[str, float]) -> dict[str, float]:
    """Return the first `_MAX_RECORDED` of the user's numbers, under their names in MLflow."""
    return {PREFIX + name: logged[name] for name in list(logged)[:_MAX_RECORDED]}


def steps_sampled(result: Mapping[str, Any], config: AlgorithmConfig) -> int:
    """Return the steps that an algorithm has sampled in all, in the unit of its config's batch."""
    if config.enable_rl_module_and_learner and config.count_steps_by == "agent_steps":
        by_agent = result[names.ENV_RUNNER_RESULTS][names.NUM_AGENT_STEPS_SAMPLED_LIFETIME]
        return int(sum(by_agent.values()))
    return int(result[names.NUM_ENV_STEPS_SAMPLED_LIFETIME])


def logged_by_runners(results: Mapping[str, Any]) -> dict[str, float]:
    """Return the user's numbers among the results of the new API stack's runners, by name."""
    throughputs = {f"{name}_throughput" for name in results}
    ours = _RLLIB_NAMES | throughputs
    return as_numbers({name: value for name, value in results.items() if name not in ours})


def custom_metrics(result: Mapping[str, Any]) -> dict[str, float]:
    """Return the user's numbers in an iteration's result on the old API stack, by name.

    Of a number that they log in each episode, this is the mean, without RLlib's suffix `_mean`.
    """
    of_episodes = dict(result[names.ENV_RUNNER_RESULTS].get(_CUSTOM, {}))
    for name in [name.removesuffix("_mean") for name in of_episodes if name.endswith("_mean")]:
        if of_episodes.keys() >= {f"{name}_min", f"{name}_max"}:
            of_episodes[name] = of_episodes.pop(f"{name}_mean")
            del of_episodes[f"{name}_min"], of_episodes[f"{name}_max"]
    learners = result.get("info", {}).get("learner", {}).items()
    of_learners = {name: own.get(_CUSTOM) for name, own in learners if isinstance(own, Mapping)}
    return as_numbers({**of_learners, **result.get(_CUSTOM, {}), **of_episodes})


def as_numbers(values: Mapping[Any, Any]) -> dict[str, float]:
    """Return the finite numbers in nested dicts, under names that join their keys with `/`.

    A list of numbers counts as its mean. Anything else, such as an image, is left out.
    """
    return dict(_numbers(values, ""))


def training_metrics(result: Mapping[str, Any]) -> dict[str, float]:
    """Return the mean return and length of the latest training episodes, if any has ended."""
    runners = result.get(names.ENV_RUNNER_RESULTS, {})
    total = float(runners.get(names.EPISODE_RETURN_MEAN, math.nan))
    length = float(runners.get(names.EPISODE_LEN_MEAN, math.nan))
    if not length > 0:
        return {}
    means = {"episode_return": total, "episode_length": length, "reward": total / length}
    return {f"train/{name}": value for name, value in means.items()}


def split_time(result: Mapping[str, Any], wall_s: float) -> dict[str, float]:
    """Divide an iteration's `wall_s` among learning and the runners' activities.

    The shares come from RLlib's timers in `result`, which are means over the iterations so far.
    """
    timers = result.get(names.TIMERS, {})
    sampling, step = (_total(timers, keys) for keys in (_SAMPLING_TIMERS, _STEP_TIMERS))
    sampling_s = wall_s * (min(1.0, sampling / step) if step else 1.0)
    runners = flatten(result.get(names.ENV_RUNNER_RESULTS, {}), whole=())
    parts = {activity: _total(runners, keys) for activity, keys in _RUNNER_TIMERS.items()}
    parts = parts if any(parts.values()) else {"simulation": 1.0}
    seconds = {name: sampling_s * part / sum(parts.values()) for name, part in parts.items()}
    return seconds | {"learning": wall_s - sampling_s}


def _total(timers: Mapping[str, Any], keys: tuple[str, ...]) -> float:
    return float(np.nansum([timers.get(key, 0.0) for key in keys]))


def _numbers(values: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, float]]:
    """Yield the name and the value of each number in nested dicts. Names begin with `prefix`."""
    for key, value in values.items():
        name = prefix + "/".join(map(as_metric, filter(None, str(key).split("/"))))
        value = value.peek() if isinstance(value, StatsBase) else value
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{name}/")
            continue
        entries = value if isinstance(value, list) else [value]
        entries = [each.item() if getattr(each, "ndim", None) == 0 else each for each in entries]
        are_numbers = entries and all(isinstance(each, numbers.Real) for each in entries)
        if are_numbers and math.isfinite(mean := float(np.mean(entries))):
            yield name, mean
