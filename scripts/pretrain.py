"""This script trains the policy that ships as `model.init=pretrained`, on generated towns alone.

Evolution strategies (Salimans et al., 2017) tune the phase scorer's linear weights, and judge each
change by the delay of the whole network. The scorer's hidden layers add nothing to the scores yet,
and are left for PPO to train on the user's network. PPO then trains only the critic here, because
training the actor on many towns at once raised the delay.
"""

import argparse
import contextlib
import functools
import logging
import math
import multiprocessing
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from scripts.pretraining_towns import write_towns
from sweeps.config.keys import marked, with_values
from sweeps.config.schema import PRETRAINED, Config, Trait
from sweeps.evaluation.tunable_weights import weight_scales, with_offsets
from sweeps.models.inference import Policy
from sweeps.ppo.env_runner import EnvRunner
from sweeps.ppo.learner import Learner
from sweeps.problems import Problem, load_problem
from sweeps.problems.multi_scenario import MultiScenarioProblem
from sweeps.storage.checkpoints import Weights
from sweeps.storage.policy import SHIPPED, Origin, SavedPolicy, save_policy
from traffic_env.arrays import Array
from traffic_env.scratch import Scratch
from traffic_env.signals.observations import DISCHARGE_FEATURES

_OBSERVATION = "discharge"
_OVERRIDES = {
    "scenario.observation": _OBSERVATION,
    "scenario.reward": "delay_change",
    "model.hidden": [32, 32],
    "ppo.lr": 3e-3,
    "ppo.gamma": 0.99,
    "ppo.lambda_": 0.9,
    "ppo.train_batch_size": 2400,
    "ppo.minibatch_size": 512,
}
_FIRST_WEIGHTS = {
    "current": 2.0,
    "next_in_order": 0.5,
    "switch_time": -0.5,
    "red_wait": 2.5,
    "walkers": 1.0,
    "current_age": -0.5,
    "current_queued": 2.0,
    "current_stuck": -0.5,
    "soon": 2.0,
    "later": 4.0,
    "queued": 1.0,
    "held": 1.5,
    "stopped": -1.5,
    "stalled": -5.0,
    "slowed": -4.5,
    "exit_full": -3.0,
    "onward_full": -0.5,
    "onward_green": 5.0,
}
"""Evolution starts from this rule: serve the most traffic soon, unless it will not move.

The values are rounded from trial runs on the same towns.
"""
_LEFT_AT_ZERO = ("yielding", "planned_green")
"""With weights for these, a policy shuns the short phases that protect a turn.

That costs nothing in a generated town, but starves the turning traffic of real junctions.
"""
_SCALES = {k: v for k, v in weight_scales(DISCHARGE_FEATURES).items() if k not in _LEFT_AT_ZERO}
_PERTURBATION = 0.7
"""A perturbation changes each weight by this fraction of its scale."""
_FIRST_STEP, _LAST_STEP = 8.0, 2.0
"""Evolution's step size falls linearly from the first value to the last."""
_LARGEST_EFFECT = 0.15
"""A perturbation's effect on the logarithm of the delay is clipped to this.

One chance gridlock must not decide a round.
"""

Map = Callable[[Callable[[Any], float], Sequence[Any]], Iterable[float]]
"""A Map works like the built-in `map`, and may run the calls in parallel."""


@dataclass(frozen=True)
class Recipe:
    """A Recipe says which towns pretraining uses, and how long each of its stages runs."""

    towns: range = range(1000, 1200)
    """The numbers of the generated towns. Benchmarks use only towns with lower numbers."""
    rounds: int = 24
    probes: int = 24
    """The number of perturbations in each of evolution's `rounds`."""
    critic_steps: int = 24_000


class Perturbation(NamedTuple):
    """A Perturbation raises or lowers each tunable weight, and names the traffic to try it on.

    The change and its opposite are both scored on this day and seed.
    """

    day: Problem
    seed: int
    direction: Array
    """For each tunable weight, 1 or -1."""


def main() -> None:
    """Pretrain a policy on all CPUs, and write it to the folder that `--output` names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=SHIPPED, help="the policy folder to write")
    output = parser.parse_args().output
    logging.disable(logging.WARNING)  # Silence RLlib's warnings about its own API.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        save_policy(output, pretrain(Recipe(), pool.map))
    print(f"Wrote {output}")


def pretrain(recipe: Recipe, map_: Map = map) -> SavedPolicy:
    """Train a policy's linear weights with evolution strategies, and then its critic with PPO."""
    with Scratch() as folder:
        days = list(write_towns(folder, recipe.towns))
        values = {"scenario.town": recipe.towns[0], "scenario.also": days, **_OVERRIDES}
        config = with_values(Config(), values)
        towns = load_problem(config.scenario)
    assert isinstance(towns, MultiScenarioProblem)
    with contextlib.closing(EnvRunner()) as runner:
        learner = Learner(runner.start_trial(towns, config), config, torch.device("cpu"))
        weights = _first_policy(learner.weights())
        weights = evolve(weights, config, towns.days()[1:], recipe.rounds, recipe.probes, map_)
        budget, batch = recipe.critic_steps, config.ppo.train_batch_size
        for steps in range(0, budget, batch):
            learner.update(runner.sample(weights, batch).rollout, steps / budget)
            print(f"Critic: {steps + batch:,} of {budget:,} steps", flush=True)
    weights |= {name: array for name, array in learner.weights().items() if "critic" in name}
    origin = Origin(PRETRAINED, "generated towns", PRETRAINED, False, {}, budget)
    return SavedPolicy(weights, marked(config, Trait.CARRIED), origin)


def evolve(
    weights: Weights,
    config: Config,
    days: Sequence[Problem],
    rounds: int,
    probes: int,
    map_: Map = map,
) -> Weights:
    """Tune a phase scorer's linear weights with evolution strategies, and return all its weights.

    Each round tries `probes` random perturbations, at two episodes each, and moves the weights
    towards a lower delay. Passing a process pool's `map` as `map_` changes only the speed.
    """
    rng = np.random.default_rng(0)
    for done, step in enumerate(np.linspace(_FIRST_STEP, _LAST_STEP, rounds), 1):
        directions = rng.choice([-1.0, 1.0], (probes, len(_SCALES)))
        perturbations = [
            Perturbation(
                days[int(rng.integers(len(days)))], int(rng.integers(1_000_000)), direction
            )
            for direction in directions
        ]
        effects = np.array(list(map_(functools.partial(_effect, weights, config), perturbations)))
        gradient = effects.clip(-_LARGEST_EFFECT, _LARGEST_EFFECT) @ directions / probes
        weights = _moved(weights, -step * gradient)
        print(f"Evolution: {done} of {rounds} rounds", flush=True)
    return weights


def _first_policy(untrained: Weights) -> Weights:
    """Return a new phase scorer's weights, changed so that it scores by `_FIRST_WEIGHTS` alone."""
    last_layer = [name for name in untrained if name.startswith("actor.")][-1]
    zeros = {name: np.zeros_like(untrained[name]) for name in ("direct", last_layer)}
    return with_offsets(Weights(untrained.kind, untrained | zeros), _OBSERVATION, _FIRST_WEIGHTS)


def _effect(weights: Weights, config: Config, perturbation: Perturbation) -> float:
    """Return half the log of the ratio of the delays under a perturbation and its opposite."""

    def delay_s(sign: int) -> float:
        moved = _moved(weights, sign * _PERTURBATION * perturbation.direction)
        return perturbation.day.score(Policy(moved, config.model), perturbation.seed)["delay_s"]

    return math.log(delay_s(1) / delay_s(-1)) / 2


def _moved(weights: Weights, change: Array) -> Weights:
    """Return a copy of the weights, with each tunable one moved by `change` times its scale."""
    offsets = {name: scale * by for (name, scale), by in zip(_SCALES.items(), change, strict=True)}
    return with_offsets(weights, _OBSERVATION, offsets)


if __name__ == "__main__":
    main()
