"""Finding the policies that a sweep's trials start from, and fitting the trials to them.

Making the start `model.init=rival`: the pretrained policy, taught to act as the best rival.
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
from sweeps.config.schema import INIT_FROM_BASELINE, Config, Trait
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import ControllerSpec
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
from sweeps.training.evaluator import Episode, EpisodeRequest, demonstrate_episode, required_episode
from sweeps.training.seeds import training_seeds
from traffic_env.signals.demonstrations import Demonstration
from traffic_env.signals.observations import CURRENT

InitialPolicies = Mapping[str, SavedPolicy]
"""By the value of `model.init`."""


def find_initial_policies(definition: SweepConfig, *roots: Path) -> InitialPolicies:
    """A copy below one of the `roots` comes first, so that a sweep goes on as it began."""
    starts = {}
    for init in definition.inits:
        # Another sweep's imitation may be of another network's rival.
        copies = (
            read_initial_policy_copy(init, root)
            for root in (roots[:1] if init == INIT_FROM_BASELINE else roots)
        )
        starts[init] = next(filter(None, copies), None) or read_initial_policy(init)
    return starts


def fit_to_initial_policies(definition: SweepConfig, starts: InitialPolicies) -> SweepConfig:
    """Each trial with the observation and the layers that its start's weights need."""
    shapes = {init: marked(start.config, Trait.FIXED) for init, start in starts.items()}
    for config in definition.variants():
        if init := config.model.init:
            _require_same_kind(config, init, starts[init].config)
    for init, shape in shapes.items():
        for key, value in shape.items():
            is_searched = key in definition.space and not definition.space[key].condition
            is_set = key in definition.given.keys and key not in definition.space
            if is_searched or (is_set and get(definition.config, key) != value):
                raise BadInput(
                    f"model.init={init} was trained with {key}={as_written(value)}, and its "
                    f"weights work with no other value. Leave {key} out."
                )
    return dataclasses.replace(definition, shapes=shapes)


def copy_initial_policies(starts: InitialPolicies, root: Path) -> None:
    """But for the imitation of a rival, which is yet to be made."""
    for init, start in starts.items():
        if init != INIT_FROM_BASELINE and read_initial_policy_copy(init, root) is None:
            save_policy(initial_policy_folder(init, root), start)


def changed_policy_warnings(starts: InitialPolicies) -> Iterator[str]:
    for init, start in starts.items():
        with contextlib.suppress(BadInput):  # It has gone, which does no harm.
            if (
                init != INIT_FROM_BASELINE
                and read_initial_policy(init).weights.digest() != start.weights.digest()
            ):
                yield (
                    f"model.init={init} has changed since this sweep was begun. It goes on from "
                    "its own copy. To start from the present one, give the sweep another name."
                )


def _require_same_kind(config: Config, init: str, trained: Config) -> None:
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


_EPISODES = 3


class BehaviorCloning:
    def __init__(self, student: SavedPolicy, expert: ControllerSpec) -> None:
        self._student, self._expert = student, expert
        self._shown: dict[int, Demonstration] = {}

    @property
    def has_seen_enough(self) -> bool:
        return len(self._shown) == _EPISODES

    def request_episodes(self, request: Callable[[EpisodeRequest], None]) -> None:
        expert = self._expert
        observation = {"scenario.observation": self._student.settings["scenario.observation"]}
        config = with_values(expert.config, observation)
        for seed in itertools.islice(training_seeds(np.random.default_rng(config.seed)), _EPISODES):
            episode = Episode(expert.name, seed, config, tuned=expert.controller_key.tuned)
            request(
                required_episode(demonstrate_episode, episode, functools.partial(self._file, seed))
            )

    def policy(self, sweep: str, problem: Problem) -> SavedPolicy:
        from sweeps.models.behavior_cloning import imitate  # Only now does the driver need torch.

        student, expert = self._student, self._expert
        shown = [self._shown[seed] for seed in sorted(self._shown)]
        weights = imitate(student.weights, student.config, shown)
        rules = {k: v for k, v in expert.rules.values.items() if k in student.settings}
        label = f"imitation of {expert.name}"
        origin = Origin(sweep, problem.name, label, False, {}, 0, problem.network_digest())
        return SavedPolicy(weights, student.settings | rules, origin)

    def _file(self, seed: int, shown: Demonstration) -> None:
        self._shown[seed] = shown


def initial_weights(config: Config, root: Path) -> Weights | None:
    """What a trial starts from. None is from scratch."""
    if (init := config.model.init) is None:
        return None
    weights = read_policy(initial_policy_folder(init, root)).weights
    if not config.model.lean:
        return weights
    direct = weights["direct"].copy()
    direct[CURRENT] += config.model.lean
    return Weights(weights.kind, {**weights, "direct": direct})
