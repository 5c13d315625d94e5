"""Trains the policy that ships as `model.init=pretrained`, on generated towns alone."""

import argparse
import contextlib
import logging
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from sweeps.config.keys import marked, with_values
from sweeps.config.roles import Trait
from sweeps.config.schema import PRETRAINED, Config
from sweeps.models.behavior_cloning import imitate
from sweeps.models.factory import load_weights
from sweeps.ppo.env_runner import Runner
from sweeps.ppo.learner import Learner
from sweeps.problems import load_problem
from sweeps.problems.multi_scenario import SeveralDays
from sweeps.storage.policy import Origin, SavedPolicy, save_policy
from sweeps.store.starts import SHIPPED
from sweeps.training.evolution import Map, evolve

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
    with contextlib.closing(Runner()) as runner:
        learner = Learner(runner.begin(towns, config), config, torch.device("cpu"))
        _imitate_max_pressure(learner, recipe.towns[: recipe.imitated_towns])
        budget, batch = recipe.ppo_steps, config.ppo.train_batch_size
        for steps in range(0, budget, batch):
            learner.update(runner.sample(learner.weights(), batch).rollout, steps / budget)
            print(f"PPO: {steps + batch:,} of {budget:,} steps", flush=True)
    weights = evolve(learner.weights(), config, towns.days(), recipe.rounds, recipe.probes, map_)
    origin = Origin(PRETRAINED, "generated towns", PRETRAINED, False, {}, budget)
    return SavedPolicy(weights, marked(config, Trait.CARRIED), origin)


def _on_towns(numbers: range) -> tuple[Config, SeveralDays]:
    dice = random.Random(0)
    days = [f"town:{number}*{dice.uniform(*_SCALES):.2f}" for number in numbers[1:]]
    values = {"scenario.town": numbers[0], "scenario.also": days, **_SETTINGS}
    config = with_values(Config(), values)
    towns = load_problem(config.scenario)
    assert isinstance(towns, SeveralDays)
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
