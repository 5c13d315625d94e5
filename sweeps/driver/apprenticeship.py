"""Making the start `model.init=rival`: the pretrained policy, taught to act as the best rival."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from sweeps.config.keys import with_values
from sweeps.evaluation.controllers import Entrant
from sweeps.problems import Problem
from sweeps.storage.policy import Origin, SavedPolicy
from sweeps.training.evaluator import demonstrate_episode
from sweeps.training.messages import Episode, Order, indispensable
from sweeps.training.seeds import training_seeds
from traffic_env.signals.onlooker import Demonstration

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
