"""This script trains the policy that ships as `model.init=pretrained`, on generated towns alone.

The policy first imitates max-pressure, then trains with PPO, and is finally tuned with evolution
strategies (Salimans et al., 2017) on a few of the phase scorer's linear weights. The last stage is
needed because PPO rewards a light for its own approaches, and so learns little of what a green does
for the next light. Evolution judges a change by the delay of the whole network.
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
"""The features whose weights in `PhaseScorer.direct` are tuned by evolution.

They are few enough that some hundred episodes can tell their effects apart.
"""
_FIRST_STEP, _LAST_STEP = 20.0, 4.0
"""Evolution's step size falls linearly from the first value to the last."""
_LARGEST_EFFECT = 0.15
"""A perturbation's effect on the logarithm of the delay is clipped to this.

One chance gridlock must not decide a round.
"""

_DEMAND_RANGE = (1.0, 2.3)
"""Each town but the first gets a random demand level from this range."""
_OVERRIDES = {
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
_LOGIT_SCALE = 0.25
"""The logits are multiplied by this after imitation, which leaves a policy too sure to explore."""

Map = Callable[[Callable[[Any], float], Sequence[Any]], Iterable[float]]
"""A Map works like the built-in `map`, and may run the calls in parallel."""


@dataclass(frozen=True)
class Recipe:
    """A Recipe says which towns pretraining uses, and how long each of its stages runs."""

    towns: range = range(1000, 1096)
    """The numbers of the generated towns. Benchmarks use only towns with lower numbers."""
    imitated_towns: int = 24
    ppo_steps: int = 60_000
    rounds: int = 32
    probes: int = 24
    """The number of perturbations in each of evolution's `rounds`."""


class Perturbation(NamedTuple):
    """A Perturbation changes each evolved weight by 1 or -1, and names the traffic to try it on.

    The change and its opposite are both scored on this day and seed.
    """

    day: Problem
    seed: int
    direction: Array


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
    """Train a policy by imitating max-pressure, then with PPO, then with evolution strategies."""
    config, towns = _load_towns(recipe.towns)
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


def evolve(
    weights: Weights,
    config: Config,
    days: Sequence[Problem],
    rounds: int,
    probes: int,
    map_: Map = map,
) -> Weights:
    """Tune a phase scorer's `EVOLVED` weights with evolution strategies, and return all weights.

    Each round tries `probes` random perturbations, at two episodes each, and moves the weights
    towards a lower delay. Passing a process pool's `map` as `map_` changes only the speed.
    """
    rng = np.random.default_rng(0)
    for done, step in enumerate(np.linspace(_FIRST_STEP, _LAST_STEP, rounds), 1):
        directions = rng.choice([-1.0, 1.0], (probes, len(EVOLVED)))
        perturbations = [
            Perturbation(
                days[int(rng.integers(len(days)))], int(rng.integers(1_000_000)), direction
            )
            for direction in directions
        ]
        effects = np.array(list(map_(functools.partial(_effect, weights, config), perturbations)))
        gradient = effects.clip(-_LARGEST_EFFECT, _LARGEST_EFFECT) @ directions / probes
        weights = _with_direct_change(weights, config, -step * gradient)
        print(f"Evolution: {done} of {rounds} rounds", flush=True)
    return weights


def _load_towns(numbers: range) -> tuple[Config, MultiScenarioProblem]:
    """Return the config and the problem for training on the generated towns with these numbers."""
    rng = random.Random(0)
    days = [f"town:{number}*{rng.uniform(*_DEMAND_RANGE):.2f}" for number in numbers[1:]]
    values = {"scenario.town": numbers[0], "scenario.also": days, **_OVERRIDES}
    config = with_values(Config(), values)
    towns = load_problem(config.scenario)
    assert isinstance(towns, MultiScenarioProblem)
    return config, towns


def _imitate_max_pressure(learner: Learner, numbers: range) -> None:
    """Train the learner's model to imitate max-pressure on these towns, and shrink its logits."""
    print(f"Imitation: max-pressure on {len(numbers)} towns", flush=True)
    config, towns = _load_towns(numbers)
    weights = imitate(learner.weights(), config, [towns.demonstrate("max_pressure", 0)])
    last_layer = [name for name in weights if name.startswith("actor.")][-1]
    for name in ("direct", last_layer):
        weights[name] = weights[name] * _LOGIT_SCALE
    load_weights(learner.model, weights)


def _effect(weights: Weights, config: Config, perturbation: Perturbation) -> float:
    """Return half the log of the ratio of the delays under a perturbation and its opposite."""

    def delay_s(change: Array) -> float:
        policy = Policy(_with_direct_change(weights, config, change), config.model)
        return perturbation.day.score(policy, perturbation.seed)["delay_s"]

    return math.log(delay_s(perturbation.direction) / delay_s(-perturbation.direction)) / 2


def _with_direct_change(weights: Weights, config: Config, change: Array) -> Weights:
    """Return a copy of the weights with `change` added to the `EVOLVED` entries of `direct`."""
    assert isinstance(config.scenario, SignalsConfig)
    features = OBSERVATIONS[config.scenario.observation]
    direct = weights["direct"].copy()
    direct[[features.index(name) for name in EVOLVED]] += change
    return Weights(weights.kind, {**weights, "direct": direct})


if __name__ == "__main__":
    main()
