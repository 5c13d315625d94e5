"""This module tries the user's rewards, features and controllers before any training starts.

Each runs for a few seconds of an episode, in a subprocess where a crash does no harm.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence

from sweeps.config.schema import ScenarioConfig, SignalsConfig
from sweeps.problems.base import Problem, random_controller
from sweeps.problems.signals import SignalsProblem
from sweeps.problems.user_code.isolation import run_in_subprocess
from traffic_env.arrays import Array
from traffic_env.signals import SignalsEnv
from traffic_env.signals.baselines.custom import CustomController
from traffic_env.signals.observations import count_own_features

_TRIED_FOR_S = 3.0


def try_plugins(problem: Problem, configs: Sequence[ScenarioConfig]) -> dict[str, int]:
    """Try the reward and the features of each config under random actions, if they are the user's.

    Returns:
        The number of the user's features, by value of `scenario.observation`.

    Raises:
        UserCodeError: A plug-in failed, or returned an unusable value.
    """
    own = [each for each in configs if isinstance(each, SignalsConfig) and each.plugins]
    if not own:
        return {}
    assert isinstance(problem, SignalsProblem)
    return run_in_subprocess(_try_plugins, problem, list({repr(c): c for c in own}.values()))


def try_custom_baselines(problem: Problem) -> None:
    """Try each of the user's controllers, and raise `UserCodeError` if one or its ranges is bad."""
    if isinstance(problem, SignalsProblem) and problem.custom:
        _ = problem.baseline_spaces
        run_in_subprocess(_try_controllers, problem)


def _try_plugins(problem: SignalsProblem, configs: list[SignalsConfig]) -> dict[str, int]:
    counts = {}
    for config in configs:
        for target in config.plugins:
            problem.user_files.find(target)
        configured = problem.configured(config)
        network, settings = configured.network, configured.settings
        with problem.user_files.entered(), SignalsEnv(network, settings, measure=False) as env:
            _play(env, random_controller(env.spaces, 0))
            counts[config.observation] = count_own_features(env.spaces.features)
    return counts


def _try_controllers(problem: SignalsProblem) -> None:
    for baseline in problem.custom.values():
        problem.user_files.find(baseline.target)
        controller = CustomController(baseline.target, {})
        with problem.user_files.entered(), contextlib.closing(problem.baseline_env()) as env:
            _play(env, functools.partial(_ask, controller, env))


def _ask(controller: CustomController, env: SignalsEnv, _observations: Array) -> Array:
    return controller(env.views)


def _play(env: SignalsEnv, choose: Callable[[Array], Array]) -> None:
    step = env.reset(0)
    deadline = time.monotonic() + _TRIED_FOR_S
    while not step.truncated and time.monotonic() < deadline:
        step = env.step(choose(step.observations))
