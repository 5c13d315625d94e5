"""This module provides the initial policies that `model.init` names, from which trials start.

It finds them, fits the trials' configs to them, and copies them into the run folder. For
`model.init=rival`, `BehaviorCloning` trains the pretrained policy to act like the best baseline.
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from sweeps.config.formatting import as_written
from sweeps.config.keys import get, marked, with_values
from sweeps.config.schema import INIT_FROM_BASELINE, OBSERVATION, PRETRAINED, Config, Trait
from sweeps.config.sweep_config import SweepConfig
from sweeps.driver.added_features import observation_for, without_added_features
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import ControllerSpec
from sweeps.evaluation.tunable_weights import with_offsets
from sweeps.problems import Problem
from sweeps.storage.checkpoints import Weights
from sweeps.storage.policy import (
    Origin,
    SavedPolicy,
    initial_policy_folder,
    read_initial_policy,
    read_initial_policy_copy,
    read_policy,
    save_policy,
)
from sweeps.training.evaluator import (
    Episode,
    EpisodeRequest,
    EpisodeResult,
    demonstrate_episode,
    required_episode,
)
from sweeps.training.seeds import training_seeds
from traffic_env.signals.demonstrations import Demonstration

_EPISODES = 3
"""Behaviour cloning learns from this many episodes of the baseline."""

InitialPolicies = Mapping[str, SavedPolicy]
"""The initial policy for each value of `model.init` in a sweep."""


def find_initial_policies(definition: SweepConfig, *roots: Path) -> InitialPolicies:
    """Load the initial policy for each value of `model.init` in the sweep.

    A copy in one of the folders `roots` is preferred to the original, so that a resumed sweep
    continues with the policy that it began with.
    """
    policies = {}
    for init in definition.inits:
        # Another sweep's cloned policy may imitate a baseline of another network.
        usable = roots[:1] if init == INIT_FROM_BASELINE else roots
        copies: Iterator[SavedPolicy | None]
        copies = (read_initial_policy_copy(init, root) for root in usable)
        if init == INIT_FROM_BASELINE:  # Until it is trained, its student stands in for it.
            copies = itertools.chain(
                copies, (read_initial_policy_copy(PRETRAINED, r) for r in usable)
            )
        policy = next(filter(None, copies), None) or read_initial_policy(init)
        policies[init] = without_added_features(policy)
    return policies


def fit_to_initial_policies(definition: SweepConfig, policies: InitialPolicies) -> SweepConfig:
    """Return the definition with the observation and layers that each initial policy needs.

    This raises `BadInput` if a policy is for another kind of scenario or model, or if the user has
    searched or changed a key that its weights fix. The user may add their own features to those of
    a phase scorer.
    """
    shapes = {init: marked(policy.config, Trait.FIXED) for init, policy in policies.items()}
    for config in definition.variants():
        if init := config.model.init:
            _require_same_kind(config, init, policies[init].config)
    for init, shape in shapes.items():
        if OBSERVATION in shape:
            shape[OBSERVATION] = observation_for(definition, init, policies[init])
        for key, value in shape.items():
            is_searched = key in definition.space and not definition.space[key].condition
            is_set = key in definition.given.keys and key not in definition.space
            if is_searched or (is_set and get(definition.config, key) != value):
                raise BadInput(
                    f"model.init={init} was trained with {key}={as_written(value)}, and its "
                    f"weights work with no other value. Leave {key} out."
                )
    return dataclasses.replace(definition, shapes=shapes)


def copy_initial_policies(policies: InitialPolicies, root: Path) -> None:
    """Copy the initial policies into the folder `root`, unless it has them already.

    `model.init=rival` is skipped, because that policy is trained later.
    """
    for init, policy in policies.items():
        if init != INIT_FROM_BASELINE and read_initial_policy_copy(init, root) is None:
            save_policy(initial_policy_folder(init, root), policy)


def changed_policy_warnings(policies: InitialPolicies) -> Iterator[str]:
    """Yield a warning for each initial policy whose original differs from the sweep's copy."""
    for init, policy in policies.items():
        if init == INIT_FROM_BASELINE:
            continue
        with contextlib.suppress(BadInput):  # The original is gone, which does no harm.
            both = map(without_added_features, (read_initial_policy(init), policy))
            if len({each.weights.digest() for each in both}) > 1:
                yield (
                    f"model.init={init} has changed since this sweep was begun. It goes on from "
                    "its own copy. To start from the present one, give the sweep another name."
                )


def initial_weights(config: Config, root: Path) -> Weights | None:
    """Return the weights that a trial starts from, or None if it starts from scratch.

    They are those of the policy that `model.init` names, as copied into the run folder `root`.
    `model.lean`, a bonus for the phase that is already green, is added to them.
    """
    if (init := config.model.init) is None:
        return None
    weights = read_policy(initial_policy_folder(init, root)).weights
    if not config.model.lean:
        return weights
    return with_offsets(weights, get(config, OBSERVATION), {"current": config.model.lean})


class BehaviorCloning:
    """BehaviorCloning trains a policy, the `student`, to act like a baseline, the `expert`."""

    def __init__(self, student: SavedPolicy, expert: ControllerSpec) -> None:
        self._student, self._expert = student, expert
        self._demonstrations: dict[int, Demonstration] = {}

    @property
    def has_all_demonstrations(self) -> bool:
        """Return whether all the episodes that record the baseline to imitate have ended."""
        return len(self._demonstrations) == _EPISODES

    def request_episodes(self, request: Callable[[EpisodeRequest], None]) -> None:
        """Request episodes of the baseline to imitate, which record its actions as training data.

        The observations are recorded in the form that the policy being trained takes.
        """
        expert = self._expert
        observation = {OBSERVATION: self._student.settings[OBSERVATION]}
        config = with_values(expert.config, observation)
        for seed in itertools.islice(training_seeds(np.random.default_rng(config.seed)), _EPISODES):
            episode = Episode(expert.name, seed, config, tuned=expert.controller.tuned)
            done = functools.partial(self._on_episode, seed)
            request(required_episode(demonstrate_episode, episode, done))

    def train_policy(self, sweep: str, problem: Problem) -> SavedPolicy:
        """Train the policy to imitate the baseline's recorded episodes, and return the result.

        The new policy is stored with the rule keys that the baseline ran under, such as
        `scenario.min_green_s`, so it runs under the same values. As its origin, it stores
        `sweep`, the sweep's name, and the name and network digest of the scenario `problem`.
        """
        from sweeps.models.behavior_cloning import imitate  # The driver needs torch only here.

        student, expert = self._student, self._expert
        demonstrations = [self._demonstrations[seed] for seed in sorted(self._demonstrations)]
        weights = imitate(student.weights, student.config, demonstrations)
        rules = {k: v for k, v in expert.rules.values.items() if k in student.settings}
        label = f"imitation of {expert.name}"
        origin = Origin(sweep, problem.name, label, False, {}, 0, problem.network_digest())
        return SavedPolicy(weights, student.settings | rules, origin)

    def _on_episode(self, seed: int, result: EpisodeResult) -> None:
        self._demonstrations[seed] = result.value


def _require_same_kind(config: Config, init: str, trained: Config) -> None:
    """Raise `BadInput` if an initial policy is for another kind of scenario or another model.

    `config` is a trial's, and `trained` is the config with which the policy was trained. `init` is
    the value of `model.init` that names the policy in the message.
    """
    if trained.rllib.config:
        raise BadInput(
            f"model.init={init} was trained by RLlib, with rllib.config={trained.rllib.config}. To "
            "train it further, run its sweep again with extends=NAME and more budget.steps."
        )
    if trained.scenario.kind != config.scenario.kind:
        raise BadInput(
            f"model.init={init} is a policy for {trained.scenario.kind} scenarios, and this one's "
            f"kind is {config.scenario.kind}. Give a policy/ folder of that kind, or leave it out."
        )
    if trained.model.module != config.model.module:
        way_out = "Leave model.module out."
        if trained.model.module:
            way_out = f"If you trust that code, set model.module={trained.model.module}"
        raise BadInput(
            f"model.init={init} holds the weights of "
            f"{trained.model.module or 'the built-in model'}. {way_out}"
        )
