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
from sweeps.config.schema import RIVAL, Config, Trait
from sweeps.config.sweep_config import Definition
from sweeps.errors import BadInput
from sweeps.evaluation.controllers import Entrant
from sweeps.problems import Problem
from sweeps.storage.checkpoints import Weights
from sweeps.storage.policy import (
    Origin,
    SavedPolicy,
    place_of,
    read_copy,
    read_policy,
    read_source,
    save_policy,
)
from sweeps.training.evaluator import Episode, Order, demonstrate_episode, indispensable
from sweeps.training.seeds import training_seeds
from traffic_env.signals.demonstrations import Demonstration
from traffic_env.signals.observations import CURRENT

Starts = Mapping[str, SavedPolicy]
"""By the value of `model.init`."""


def find_starts(definition: Definition, *roots: Path) -> Starts:
    """A copy below one of the `roots` comes first, so that a sweep goes on as it began."""
    starts = {}
    for init in definition.inits:
        # Another sweep's imitation may be of another network's rival.
        copies = (read_copy(init, root) for root in (roots[:1] if init == RIVAL else roots))
        starts[init] = next(filter(None, copies), None) or read_source(init)
    return starts


def fitted(definition: Definition, starts: Starts) -> Definition:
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


def keep_copies(starts: Starts, root: Path) -> None:
    """But for the imitation of a rival, which is yet to be made."""
    for init, start in starts.items():
        if init != RIVAL and read_copy(init, root) is None:
            save_policy(place_of(init, root), start)


def on_changed_sources(starts: Starts) -> Iterator[str]:
    for init, start in starts.items():
        with contextlib.suppress(BadInput):  # It has gone, which does no harm.
            if init != RIVAL and read_source(init).weights.digest() != start.weights.digest():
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


class Apprenticeship:
    def __init__(self, pupil: SavedPolicy, teacher: Entrant) -> None:
        self._pupil, self._teacher = pupil, teacher
        self._shown: dict[int, Demonstration] = {}

    @property
    def has_seen_enough(self) -> bool:
        return len(self._shown) == _EPISODES

    def order_episodes(self, order: Callable[[Order], None]) -> None:
        teacher = self._teacher
        observation = {"scenario.observation": self._pupil.settings["scenario.observation"]}
        config = with_values(teacher.config, observation)
        for seed in itertools.islice(training_seeds(np.random.default_rng(config.seed)), _EPISODES):
            episode = Episode(teacher.name, seed, config, tuned=teacher.contender.tuned)
            order(indispensable(demonstrate_episode, episode, functools.partial(self._file, seed)))

    def policy(self, sweep: str, problem: Problem) -> SavedPolicy:
        from sweeps.models.behavior_cloning import imitate  # Only now does the driver need torch.

        pupil, teacher = self._pupil, self._teacher
        shown = [self._shown[seed] for seed in sorted(self._shown)]
        weights = imitate(pupil.weights, pupil.config, shown)
        rules = {k: v for k, v in teacher.rules.values.items() if k in pupil.settings}
        label = f"imitation of {teacher.name}"
        origin = Origin(sweep, problem.name, label, False, {}, 0, problem.network_digest())
        return SavedPolicy(weights, pupil.settings | rules, origin)

    def _file(self, seed: int, shown: Demonstration) -> None:
        self._shown[seed] = shown


def first_weights(config: Config, root: Path) -> Weights | None:
    """What a trial starts from. None is from scratch."""
    if (init := config.model.init) is None:
        return None
    weights = read_policy(place_of(init, root)).weights
    if not config.model.lean:
        return weights
    direct = weights["direct"].copy()
    direct[CURRENT] += config.model.lean
    return Weights(weights.kind, {**weights, "direct": direct})
