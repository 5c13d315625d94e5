"""Ending the search, and then the finals, in time for `budget.deadline`.

What still fits before a deadline, from the pace of the trials so far. Pure functions.
"""

import dataclasses
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from sweeps.config.schema import Config
from sweeps.config.sweep_config import Budget, SweepConfig
from sweeps.config.validation import due
from sweeps.driver.run_state import RunState
from sweeps.evaluation.finals import DeadlineCuts
from sweeps.evaluation.sweep_state import SweepState
from sweeps.report.text import count, duration
from sweeps.storage.records import SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import PlanSummary
from sweeps.training.messages import ACTIVITIES

logger = logging.getLogger(__name__)

_SAFETY = 1.1
_TRIAL_START_S = 3.0
_REPORT_S = 20.0
_OTHER_EPISODES = 12
"""Those of the run-off, and of the report's map."""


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
    records: Sequence[TrialRecord], definition: SweepConfig, slots: int, cpus: int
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


_NOTE = "deadline"
_FEWEST_SEEDS = 2


class DeadlineController:
    """The ledger keeps the moment and the cuts, so the same command goes on towards the same end.

    Another deadline, or none, starts afresh from what has been trained.
    """

    def __init__(
        self,
        run_state: RunState,
    ) -> None:
        self._run_state, self._store = run_state, run_state.stores[SEARCH]
        self._definition = run_state.protocol.definition
        self._written = self._definition.config.budget.deadline
        self.at: float | None = None
        self._has_warned = False
        if self._written is None:
            return
        kept = self._store.get_attr(_NOTE) or {}
        if kept.get("written") == self._written:
            self.at, run_state.cuts = kept["at"], DeadlineCuts(**kept["cuts"])
        else:
            self.at = due(self._written, datetime.now()).timestamp()
            self._keep(DeadlineCuts())

    def end_search_if_due(self, sweep_state: SweepState, plan: PlanSummary | None) -> bool:
        """Whether a further trial would leave too little time for the finals."""
        if not self._run_state.cuts.search and (pace := self._pace(sweep_state, plan)):
            definition = self._definition
            unscored = sweep_state.episodes_to_come()
            finals_s = pace.finals_s(definition.budget.finals, definition.config, unscored)
            if (
                pace.trial_s + finals_s > self._left_s
                and len(sweep_state.trials) < definition.trials
            ):
                self._keep(DeadlineCuts(search=True))
                trials = count(len(sweep_state.trials), "trial")
                logger.info(f"To meet the deadline, the search ends with {trials}.")
            rest_s = pace.rest_of_s(sweep_state.trials, definition.budget)
            self._warn_if_late(
                rest_s + finals_s * _FEWEST_SEEDS / definition.interim_seed_counts[0]
            )
        return self._run_state.cuts.search

    def shorten_finals_if_due(self, sweep_state: SweepState, plan: PlanSummary | None) -> None:
        """Before each round of them."""
        finals, pace = sweep_state.finals, self._pace(sweep_state, plan)
        if pace is None or not (trainings := len(finals.pending_settings())):
            return
        if pace.finals_s(trainings, self._definition.config, 0) <= self._left_s:
            return
        cuts, unbegun = (
            self._run_state.cuts,
            [s.finalist for s in finals.progresses if not s.trainings],
        )
        if finals.promoted and finals.promoted[-1] in unbegun:
            self._keep(dataclasses.replace(cuts, reserves=len(finals.promoted) - 1))
            logger.info("To meet the deadline, no further setting enters the finals.")
            self.shorten_finals_if_due(self._run_state.sweep_state(), plan)
            return
        wanted = max(progress.seeds for progress in finals.progresses)
        seeds = max(
            (look for look in finals.interim_seed_counts if look < wanted), default=_FEWEST_SEEDS
        )
        if seeds < wanted:
            self._keep(dataclasses.replace(cuts, seeds=seeds))
            logger.info(f"To meet the deadline, the finals end with {seeds} training seeds.")

    @property
    def _left_s(self) -> float:
        assert self.at is not None
        return self.at - time.time()

    def _pace(self, sweep_state: SweepState, plan: PlanSummary | None) -> Pace | None:
        if self.at is None or plan is None:
            return None
        slots, cpus = plan.concurrent_trials, max(1, plan.used.cpus)
        return pace_of([*sweep_state.trials, *sweep_state.records], self._definition, slots, cpus)

    def _warn_if_late(self, least_s: float) -> None:
        if least_s > self._left_s and not self._has_warned:
            self._has_warned = True
            logger.info(
                f"The deadline cannot be met: a verdict needs about {duration(least_s)} more. The "
                "sweep goes on to one. Fewer budget.steps, or finals.enabled=false, end sooner."
            )

    def _keep(self, cuts: DeadlineCuts) -> None:
        self._run_state.cuts = cuts
        kept = {"written": self._written, "at": self.at, "cuts": dataclasses.asdict(cuts)}
        self._store.set_attr(_NOTE, kept)
