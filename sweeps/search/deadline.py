"""What still fits before a deadline, from the pace of the trials so far. Pure functions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sweeps.config.schema import Config
from sweeps.config.sweep_config import Budget, Definition
from sweeps.storage.records import UNFINISHED, TrialRecord
from sweeps.training.messages import ACTIVITIES

_SAFETY = 1.1
_TRIAL_START_S = 3.0
_REPORT_S = 20.0
_OTHER_EPISODES = 12
"""Those of the run-off, and of the report's map."""


@dataclass(frozen=True)
class Cuts:
    """What a deadline has cut short."""

    search: bool = False
    seeds: int | None = None
    """The most training seeds in the finals."""
    reserves: int | None = None
    """The most that are called up into them."""


NO_CUTS = Cuts()


@dataclass(frozen=True)
class Pace:
    trial_s: float
    """A whole training of the slower kind."""
    trial_steps: int
    episode_s: float
    slots: int
    cpus: int

    def rest_of_s(self, records: Sequence[TrialRecord], budget: Budget) -> float:
        """Until those that have begun have ended."""
        left = [budget.steps_of(r.params) - r.steps for r in records if r.state == UNFINISHED]
        shares = [steps / self.trial_steps for steps in left]
        return self.trial_s * max([0.0, sum(shares) / self.slots, *shares])

    def finals_s(self, trainings: int, config: Config, unscored: int) -> float:
        """So many further trainings, all the scoring, and the report."""
        episodes = unscored + trainings * config.finals.episodes + _OTHER_EPISODES
        scoring_s = (episodes / self.cpus + 2) * self.episode_s
        return math.ceil(trainings / self.slots) * self.trial_s + scoring_s + _REPORT_S


def pace_of(
    records: Sequence[TrialRecord], definition: Definition, slots: int, cpus: int
) -> Pace | None:
    """None until a trial has been evaluated."""
    evaluated = [record for record in records if record.curve and record.steps]
    if not evaluated:
        return None
    config = definition.config
    # Where steps are searched, the finals also train the defaults for their own number.
    steps = max(definition.budget.steps, config.budget.steps * definition.has_finals)
    step_s = [sum(r.seconds.get(key, 0.0) for key in ACTIVITIES) / r.steps for r in evaluated]
    episode_s = [
        r.seconds.get("evaluation", 0.0) * r.cpus / (len(r.curve) * config.evaluation.episodes)
        for r in evaluated
    ]
    trial_s = _SAFETY * float(np.quantile(step_s, 0.75)) * steps + _TRIAL_START_S
    return Pace(trial_s, steps, _SAFETY * float(np.median(episode_s)), slots, cpus)
