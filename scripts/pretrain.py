"""Trains the policy that ships as `model.init=pretrained`, on generated towns alone.

Evolution strategies (Salimans et al., 2017) on a few of the phase scorer's direct weights.

PPO rewards a light for its own approaches, so it learns little of what a green does for the next
light. This judges a change by the delay of the whole network.
"""

import argparse
import contextlib
import functools
import logging
import math
import multiprocessing
import random
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from sweeps.config.keys import marked, with_values
from sweeps.config.schema import PRETRAINED, Config, SignalsConfig, Trait
from sweeps.models.behavior_cloning import imitate
from sweeps.models.factory import load_weights
from sweeps.models.inference import Policy
from sweeps.ppo.env_runner import EnvRunner
from sweeps.ppo.learner import Learner
from sweeps.problems import Problem, load_problem
from sweeps.problems.multi_scenario import MultiScenarioProblem
from sweeps.storage.checkpoints import Weights
from sweeps.storage.policy import SHIPPED, Origin, SavedPolicy, save_policy
from traffic_env.arrays import Array
from traffic_env.signals.observations import OBSERVATIONS

EVOLVED = (
    *("current", "switch_time", "red_wait", "next_in_order", "exit_queue"),
    *("served_queued", "served_speed", "served_outside", "served_held", "served_due_8s"),
    *("served_near", "served_lanes", "served_lanes_flowing", "served_lanes_stalled"),
    *("served_lanes_exit_full", "served_lanes_onward_full", "served_lanes_onward_green"),
    *("yielding_lanes", "started_lanes", "stopped_lanes_flowing"),
)
"""Few enough for some hundred episodes to tell their effects apart."""
_FIRST_STEP, _LAST_STEP = 20.0, 4.0
_LARGEST_EFFECT = 0.15
"""Of a nudge, on the delay's logarithm. One chance gridlock must not decide a round."""

Map = Callable[[Callable[[Any], float], Sequence[Any]], Iterable[float]]


class Probe(NamedTuple):
    """A nudge of 1 up or down to each evolved weight. It and its opposite meet the same traffic."""

    day: Problem
    seed: int
    nudge: Array


def evolve(
    weights: Weights,
    config: Config,
    days: Sequence[Problem],
    rounds: int,
    probes: int,
    map_: Map = map,
) -> Weights:
    """A round costs two episodes for each probe. A pool's `map_` changes only the speed."""
    dice = np.random.default_rng(0)
    for done, step in enumerate(np.linspace(_FIRST_STEP, _LAST_STEP, rounds), 1):
        nudges = dice.choice([-1.0, 1.0], (probes, len(EVOLVED)))
        drawn = [
            Probe(days[int(dice.integers(len(days)))], int(dice.integers(1_000_000)), nudge)
            for nudge in nudges
        ]
        effects = np.array(list(map_(functools.partial(_effect, weights, config), drawn)))
        slope = effects.clip(-_LARGEST_EFFECT, _LARGEST_EFFECT) @ nudges / probes
        weights = _moved(weights, config, -step * slope)
        print(f"Evolution: {done} of {rounds} rounds", flush=True)
    return weights


def _effect(weights: Weights, config: Config, probe: Probe) -> float:
    def delay_s(change: Array) -> float:
        policy = Policy(_moved(weights, config, change), config.model)
        return probe.day.score(policy, probe.seed)["delay_s"]

    return math.log(delay_s(probe.nudge) / delay_s(-probe.nudge)) / 2


def _moved(weights: Weights, config: Config, change: Array) -> Weights:
    assert isinstance(config.scenario, SignalsConfig)
    features = OBSERVATIONS[config.scenario.observation]
    direct = weights["direct"].copy()
    direct[[features.index(name) for name in EVOLVED]] += change
    return Weights(weights.kind, {**weights, "direct": direct})


_SCALES = (1.0, 2.3)
_SETTINGS = {
    "scenario.observation": "flow",
    "scenario.reward": "delay_change",
    "ppo.lr": 1e-3,
    "ppo.lr_final_fraction": 0.1,
    "ppo.gamma": 0.97,
    "ppo.lambda_": 0.9,
    "ppo.entropy_coeff": 0.005,
    "ppo.train_batch_size": 2400,
    "ppo.minibatch_size": 1024,
    "ppo.num_epochs": 4,
}
_SOFTENING = 0.25
"""An imitation is too sure of itself to explore. Its logits shrink by this factor."""


@dataclass(frozen=True)
class Recipe:
    towns: range = range(1000, 1096)
    """Benchmarks keep to towns below these."""
    imitated_towns: int = 24
    ppo_steps: int = 60_000
    rounds: int = 32
    probes: int = 24


def pretrain(recipe: Recipe, map_: Map = map) -> SavedPolicy:
    """Imitate max-pressure, go on with PPO, and end with evolution strategies."""
    config, towns = _on_towns(recipe.towns)
    with contextlib.closing(EnvRunner()) as runner:
        learner = Learner(runner.start_trial(towns, config), config, torch.device("cpu"))
        _imitate_max_pressure(learner, recipe.towns[: recipe.imitated_towns])
        budget, batch = recipe.ppo_steps, config.ppo.train_batch_size
        for steps in range(0, budget, batch):
            learner.update(runner.sample(learner.weights(), batch).rollout, steps / budget)
            print(f"PPO: {steps + batch:,} of {budget:,} steps", flush=True)
    weights = evolve(learner.weights(), config, towns.days(), recipe.rounds, recipe.probes, map_)
    origin = Origin(PRETRAINED, "generated towns", PRETRAINED, False, {}, budget)
    return SavedPolicy(weights, marked(config, Trait.CARRIED), origin)


def _on_towns(numbers: range) -> tuple[Config, MultiScenarioProblem]:
    dice = random.Random(0)
    days = [f"town:{number}*{dice.uniform(*_SCALES):.2f}" for number in numbers[1:]]
    values = {"scenario.town": numbers[0], "scenario.also": days, **_SETTINGS}
    config = with_values(Config(), values)
    towns = load_problem(config.scenario)
    assert isinstance(towns, MultiScenarioProblem)
    return config, towns


def _imitate_max_pressure(learner: Learner, numbers: range) -> None:
    print(f"Imitation: max-pressure on {len(numbers)} towns", flush=True)
    config, towns = _on_towns(numbers)
    weights = imitate(learner.weights(), config, [towns.demonstrate("max_pressure", 0)])
    last_layer = [name for name in weights if name.startswith("actor.")][-1]
    for name in ("direct", last_layer):
        weights[name] = weights[name] * _SOFTENING
    load_weights(learner.model, weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=SHIPPED)
    output = parser.parse_args().output
    logging.disable(logging.WARNING)  # RLlib's notes on its own API.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        save_policy(output, pretrain(Recipe(), pool.map))
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
