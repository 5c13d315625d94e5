"""This module scores RLlib's policies and the baselines, and tries an RLlib config before a sweep.

On the config's own environment it computes an episode's measures itself. On one of our scenarios it
only plays the episode, and the scenario measures it.
"""

import dataclasses
import pickle
import time
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.utils.debug import update_global_seed_if_necessary

from sweeps.config.schema import Config, GymConfig
from sweeps.problems import Inspection, Problem, Scores
from sweeps.problems.gym import CHECK_S, MAX_CHECKED_SEEDS, MAX_CHECKED_STEPS, EpisodeScores
from sweeps.problems.user_code.env import InfoNumbers
from sweeps.problems.user_code.working_dir import UserCodeError
from sweeps.rllib import metrics, state
from sweeps.rllib.episodes import EpisodePlayer, Transition, player
from sweeps.rllib.placement import for_one_process
from sweeps.rllib.scenario_env import SOURCE, can_mask, with_source
from sweeps.rllib.trial_config import build_config
from traffic_env.arrays import Array, ArrayEnv

_STEPS_ON_A_SCENARIO = 8
_NO_MASK = (
    "This RLlib config is on the old API stack or has connectors that change the observations, so "
    "it trains without the action mask. A light that chooses a forbidden green stays in its "
    "current phase."
)


def play_scenario(
    problem: Problem, config: Config, acting: Array, env: ArrayEnv, seed: int
) -> None:
    """Play one episode of our environment `env` with the trained state `acting`."""
    built = with_source(build_config(problem, config), episode=(env, seed))
    with player(built, problem.user_files, acting) as episode:
        episode.play(seed, lambda _: True)


def score_own_env(problem: Problem, config: Config, acting: Array | None, seed: int) -> Scores:
    """Play one episode of the RLlib config's own environment, and return its measures.

    `acting` is the trained state to play with. Without it, the actions are random.
    """
    assert isinstance(config.scenario, GymConfig)
    measures = _Measures(config.scenario)
    with player(
        build_config(problem, config), problem.user_files, acting, acting is None
    ) as episode:
        logged = episode.play(seed, measures.add)
    return measures.scores(logged)


def try_on_scenario(problem: Problem, config: Config) -> tuple[str, ...]:
    """Take a few steps of our scenario with an untrained policy, and return any warnings."""
    built, steps = _validated(build_config(problem, config)), iter(range(_STEPS_ON_A_SCENARIO))
    with player(built, problem.user_files) as episode:
        _try_saving(episode)
        episode.play(0, lambda _: next(steps, None) is not None)
    return (_NO_MASK,) if built.env_config[SOURCE].spaces.mask and not can_mask(built) else ()


def inspect_own_env(problem: Problem, config: Config) -> Inspection:
    """Play an episode of the config's own environment with an untrained policy, and describe it.

    Of a long episode, only the start is played.
    """
    scenario = config.scenario
    assert isinstance(scenario, GymConfig)
    built, measures = _validated(build_config(problem, config)), _Measures(scenario)
    taken: list[tuple[Any, bytes]] = []
    deadline, is_cut = time.monotonic() + CHECK_S, False

    def on_step(step: Transition) -> bool:
        nonlocal is_cut
        taken.append((step.action, pickle.dumps(step.outcome)))
        is_cut = len(taken) >= MAX_CHECKED_STEPS or time.monotonic() > deadline
        return measures.add(step) and not is_cut

    with player(built, problem.user_files) as episode:
        _try_saving(episode)
        logged = episode.play(0, on_step)
        ignores_seed = _repeats_on_other_seeds(episode.env, taken)
    if not is_cut:
        measures.scores(logged)  # This raises if the objective is missing.
    if scenario.existing:
        env_config = scenario.env_config | scenario.existing
        existing = dataclasses.replace(
            config, scenario=dataclasses.replace(scenario, env_config=env_config)
        )
        with player(build_config(problem, existing), problem.user_files, is_random=True) as episode:
            episode.play(0, lambda _: False)
    policies, env = len(built.policies), getattr(built.env, "__name__", built.env)
    summary = (
        f"{env} under RLlib's {built.algo_class.__name__} on the "
        f"{'new' if built.enable_rl_module_and_learner else 'old'} API stack, with {policies} "
        f"{'policy' if policies == 1 else 'policies'}"
    )
    warnings = (problem.ignored_seed_warning,) if ignores_seed else ()
    details = {"files": list(problem.user_files.contents), "logged": list(logged)}
    steps = None if is_cut else len(taken)
    return Inspection(
        str(config.rllib.config), summary, warnings, details, steps, False, ignores_seed
    )


class _Measures:
    """A _Measures collects the measures of one episode of the config's own environment."""

    def __init__(self, config: GymConfig) -> None:
        self._scores, self._numbers = EpisodeScores(config), InfoNumbers()
        self._most_steps = config.max_episode_steps

    def add(self, step: Transition) -> bool:
        """Count a step, and return whether `scenario.max_episode_steps` allows another."""
        self._scores.add(step.reward, step.infos, self._numbers.metrics(step.infos))
        return self._scores.steps != self._most_steps

    def scores(self, logged: dict[str, float]) -> Scores:
        """Return the episode's measures, with the numbers that the user's callbacks `logged`."""
        named = logged | {metrics.PREFIX + name: value for name, value in logged.items()}
        return metrics.recorded(logged) | self._scores.scores(named)


def _validated(config: AlgorithmConfig) -> AlgorithmConfig:
    """Return the config, or raise `UserCodeError` with RLlib's reason if RLlib refuses it."""
    try:
        for_one_process(config).validate()
    except (ValueError, TypeError) as error:
        raise UserCodeError(f"RLlib refuses this config: {error}") from None
    return config


def _try_saving(episode: EpisodePlayer) -> None:
    """Raise `UserCodeError` if an evaluator could not load the state of this runner."""
    state.load_acting_state(episode.runner, state.acting_state(episode.runner))


def _repeats_on_other_seeds(env: Any, taken: list[tuple[Any, bytes]]) -> bool:
    """Return whether the same actions lead to the same episode on every other seed tried.

    `taken` holds each action of an episode of `env`, with the pickled observation and reward.
    """
    deadline = time.monotonic() + CHECK_S
    for seed in range(1, MAX_CHECKED_SEEDS + 1):
        update_global_seed_if_necessary("torch", seed)
        env.reset(seed=seed)
        if any(pickle.dumps(env.step(action)[:2]) != expected for action, expected in taken):
            return False
        if time.monotonic() > deadline:
            break
    return True
