"""This module chooses the controller to deploy, from all controllers' scores in the finals.

A controller is chosen over a simpler one only if it is shown to be better. The rule is in
docs/recommendation.md, with how often it errs.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sweeps.config.keys import DEFAULTS
from sweeps.config.sweep_config import SweepConfig
from sweeps.evaluation.verdict import ScoreTable
from sweeps.problems import EXISTING, Objective, Scores, mean_of
from sweeps.problems.multi_scenario import TOTAL_DELAY
from sweeps.search.statistics import Estimate, seeds_to_detect, share_of_alpha, table_interval
from sweeps.storage.recommendation import POLICY
from sweeps.storage.result import Verdict
from traffic_env.arrays import Array

_SIMPLEST_FIRST = (
    *(EXISTING, "random"),
    *("retimed", "actuated", "max_pressure"),
    *("drivers", "full_throttle", "metering"),
)
"""The user's own baselines follow these, and the policy comes last."""
_SEEDS_FOR_A_SIGN_TEST = 5
"""Of two equal controllers, a given one wins on all of this many seeds 3% of the time."""
_WIDE_LEAD = 0.1
"""A lead of this fraction on every seed is not held up by a third controller's noisy scores."""
_FEWEST_TO_SETTLE = 10
_MOST_EPISODES = 1000
"""This is the largest value of `finals.episodes`."""


@dataclass(frozen=True)
class ControllerChoice:
    """A ControllerChoice compares the baselines and the policy seed by seed, and picks one."""

    tables: Mapping[str, ScoreTable]
    """Each controller's scores by its name, with today's control first.

    The policy has the one row of the weights in `policy/`. If those have not been scored, it has a
    row for each of the winner's training runs.
    """
    objective: Objective
    margin: float | None = None
    """A difference whose whole interval lies within this fraction of the mean counts as a tie."""
    seed_matters: bool = True
    alpha_divisor: float = 1
    """This widens the intervals of a policy with several rows, as in `two_way_interval`."""

    @classmethod
    def after(
        cls,
        verdict: Verdict,
        tables: Mapping[str, ScoreTable],
        definition: SweepConfig,
        objective: Objective,
        seed_matters: bool,
    ) -> "ControllerChoice":
        """Return the choice for a sweep with this verdict, whose intervals it then agrees with."""
        share = share_of_alpha(verdict.training_seeds, definition.interim_seeds)
        margin = definition.config.finals.margin
        return cls(tables, objective, margin, seed_matters, len(verdict.settings) / share)

    @property
    def reference(self) -> str:
        """Return the name of today's control, against which every gain is measured."""
        return next(iter(self.tables))

    @cached_property
    def means(self) -> dict[str, Scores]:
        """Return each controller's mean of each measure."""
        return {n: mean_of([e for row in table for e in row]) for n, table in self.tables.items()}

    @cached_property
    def best_first(self) -> list[str]:
        """Return the controllers' names, sorted by their mean objective."""
        objective = self.objective
        return sorted(self.tables, key=lambda n: objective.loss(self.means[n][objective.metric]))

    @cached_property
    def chosen(self) -> str:
        """Return the name of the controller to deploy.

        Starting from today's control, each controller that keeps the limits takes the place of the
        one chosen so far if it beats that one, and is ahead of all other simpler ones. One with
        very noisy scores is never shown to be behind, so a wide lead over the chosen one will do.
        """
        chosen = self.reference
        for name in self._challengers:
            has_wide_lead = (self._gains(name, chosen) > _WIDE_LEAD * self._size(chosen)).all()
            if self.beats(name, chosen) and (has_wide_lead or not self._not_behind(name)):
                chosen = name
        return chosen

    @cached_property
    def undecided(self) -> dict[str, int]:
        """Return the controllers that may yet prove better than the chosen one, best first.

        Each keeps the limits, has the better mean, and may be ahead by more than the margin. With
        each comes the number of traffic seeds that would probably settle the choice.
        """
        seeds = {}
        for name in (name for name in self.best_first if name in self._challengers):
            gain, ci95 = self._interval(self._gains(name, self.chosen))
            if ci95 and gain > 0 and ci95[1] > self._gain_of_interest:
                pairs = [(name, self.chosen)]
                if simpler := self.held_up_by(name):  # Either of these comparisons settles it.
                    pairs = [(name, simpler), (simpler, self.chosen)]
                seeds[name] = min(self._seeds_to_settle(*pair) for pair in pairs)
        return seeds

    def simpler_than(self, name: str) -> list[str]:
        """Return the controllers simpler than `name` that keep the limits, and today's control."""
        order = [self.reference, *self._challengers]
        return order[: order.index(name)]

    def held_up_by(self, name: str) -> str | None:
        """Return the simpler controller because of which `name` is not chosen, if there is one.

        `name` then beats the chosen controller, but is not shown to be ahead of this one.
        """
        if name in self._challengers and self.beats(name, self.chosen):
            return next(iter(self._not_behind(name)), None)
        return None

    def beats(self, name: str, other: str) -> bool:
        """Return whether `name` is shown to be ahead of `other`, and their difference is no tie."""
        gain, ci95 = self._interval(self._gains(name, other))
        largest_gain, tie = ci95[1] if ci95 else gain, (self.margin or 0.0) * self._size(other)
        return largest_gain > tie and self._is_ahead(name, other)

    def always_wins(self, name: str, other: str) -> bool:
        """Return whether the controller `name` scored better than `other` on every seed."""
        return bool((self._gains(name, other) > 0).all())

    def estimate(self, name: str) -> Estimate:
        """Return a controller's mean objective, with its interval."""
        values = self._values(name, self.objective.metric)
        return self._interval(values).at_least(self.objective.floor)

    def difference(self, name: str, other: str, measure: str | None = None) -> Estimate | None:
        """Return one controller's mean of a measure minus another's, paired by seed.

        The measure is by default the objective. Seeds that lack it, as one without a bus lacks the
        buses' delay, are left out. The result is None if all do.
        """
        measure = measure or self.objective.metric
        gaps = self._values(name, measure) - self._values(other, measure)
        gaps = gaps[:, ~np.isnan(gaps).any(axis=0)]
        return self._interval(gaps) if gaps.size else None

    def vehicle_hours_saved(self, name: str, has_several_days: bool) -> float | None:
        """Return by how much a controller cuts the vehicles' total delay, if that is measured."""

        def total_h(controller: str) -> Array:
            if has_several_days:  # A product of two means over the days is not their mean product.
                return self._values(controller, TOTAL_DELAY)
            delays_s = self._values(controller, "vehicle_delay_s")
            return delays_s * self._values(controller, "vehicles") / 3600

        hours = float((total_h(self.reference) - total_h(name)).mean())
        return None if np.isnan(hours) else hours

    def broken_limits(self, name: str) -> tuple[str, ...]:
        """Return the measures whose limits a controller's means break."""
        objective = self.objective.with_existing_bounds(self.means[self.reference])
        return tuple(each.measure for each in objective.limits if each.excess(self.means[name]) > 0)

    @cached_property
    def _challengers(self) -> list[str]:
        """Return the controllers that keep the limits, apart from today's, the simplest first."""
        names = [n for n in self.tables if n != self.reference and not self.broken_limits(n)]
        ours = [name for name in _SIMPLEST_FIRST if name in names]
        return ours + sorted((n for n in names if n not in ours), key=lambda name: name == POLICY)

    @property
    def _gain_of_interest(self) -> float:
        """Return the least gain over the chosen controller that is worth further episodes."""
        return (self.margin or DEFAULTS["finals.margin"]) * self._size(self.chosen)

    def _is_ahead(self, name: str, other: str) -> bool:
        """Return whether the controller `name` is shown to be better than `other`, by any amount.

        It is if the interval of its gain lies above 0, or if it is better on every one of enough
        seeds (a sign test). The second test is needed because one very bad episode of `other`
        widens the interval. Where all seeds give the same traffic, the means decide.
        """
        gains = self._gains(name, other)
        gain, ci95 = self._interval(gains)
        if ci95 is None:
            return gain > 0
        has_enough_seeds = self.seed_matters and gains.shape[1] >= _SEEDS_FOR_A_SIGN_TEST
        return ci95[0] > 0 or (has_enough_seeds and self.always_wins(name, other))

    def _not_behind(self, name: str) -> list[str]:
        """Return the controllers that are simpler than `name`, and not shown to be behind it."""
        return [other for other in self.simpler_than(name) if not self._is_ahead(name, other)]

    def _seeds_to_settle(self, name: str, other: str) -> int:
        """Return the traffic seeds that would probably show a lead of `name`, or else a tie.

        They are at least ten, and twice as many as so far, since the noise is only estimated.
        """
        gains = self._gains(name, other).mean(axis=0)
        size = max(gains.mean(), self._gain_of_interest - gains.mean())
        needed = seeds_to_detect(gains, size, _MOST_EPISODES)
        return min(_MOST_EPISODES, max(needed, 2 * len(gains), _FEWEST_TO_SETTLE))

    def _gains(self, name: str, other: str) -> Array:
        """Return the controller `name`'s lead over `other` in the objective, episode by episode.

        A positive value means that `name` did better. There is a column for each traffic seed.
        """
        ours, theirs = (self._values(each, self.objective.metric) for each in (name, other))
        return self.objective.loss(1.0) * (theirs - ours)

    def _size(self, name: str) -> float:
        return abs(self.means[name][self.objective.metric])

    def _values(self, name: str, measure: str) -> Array:
        return np.array([[e.get(measure, np.nan) for e in row] for row in self.tables[name]], float)

    def _interval(self, table: Array) -> Estimate:
        return table_interval(table, self.alpha_divisor, self.seed_matters)
