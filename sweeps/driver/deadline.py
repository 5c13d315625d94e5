"""This module shortens the search and the finals so that a sweep ends by `budget.deadline`.

`Pace` estimates from the trials so far how long the remaining work will take, and
`DeadlineController` decides from that estimate what to cut.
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
from sweeps.config.validation import parse_deadline
from sweeps.driver.run_state import RunState
from sweeps.evaluation.finals import DeadlineCuts
from sweeps.evaluation.sweep_state import SweepState
from sweeps.report.text import count, duration
from sweeps.storage.records import SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import PlanSummary
from sweeps.training.messages import ACTIVITIES

logger = logging.getLogger(__name__)

_DEADLINE_ATTR = "deadline"
"""The ledger attribute that stores the deadline and the cuts."""
_MIN_SEEDS = 2
_SAFETY_FACTOR = 1.1
"""The measured times of trainings and episodes are multiplied by this factor."""
_TRIAL_START_S = 3.0
_REPORT_S = 20.0
_OTHER_EPISODES = 12
"""This many episodes are allowed for the run-off and for the report's map."""


@dataclass(frozen=True)
class Pace:
    """A Pace holds how long trainings and episodes take, and how many can run at once."""

    trial_s: float
    """The time of a training of `trial_steps` steps, at the upper quartile of the time per step."""
    trial_steps: int
    episode_s: float
    slots: int
    """The number of trials that run at once."""
    cpus: int

    def unfinished_s(self, records: Sequence[TrialRecord], budget: Budget) -> float:
        """Estimate the seconds until the unfinished trainings among `records` have ended.

        `budget` gives the number of steps that each of them must reach.
        """
        left = [budget.steps_of(r.params) - r.steps for r in records if r.state == UNFINISHED]
        fractions = [steps / self.trial_steps for steps in left]
        return self.trial_s * max([0.0, sum(fractions) / self.slots, *fractions])

    def finals_s(self, trainings: int, config: Config, unscored: int) -> float:
        """Estimate the seconds for this many finals trainings, all scoring and the report.

        The finals train the search's best settings again with new seeds. `unscored` is the number
        of episodes still to run apart from those of these trainings.
        """
        episodes = unscored + trainings * config.finals.episodes + _OTHER_EPISODES
        scoring_s = (episodes / self.cpus + 2) * self.episode_s
        return math.ceil(trainings / self.slots) * self.trial_s + scoring_s + _REPORT_S


def estimate_pace(
    records: Sequence[TrialRecord], definition: SweepConfig, slots: int, cpus: int
) -> Pace | None:
    """Estimate how long a training and an episode take, from the trainings in `records`.

    `slots` is the number of trials that run at once, and `cpus` the number of CPUs that run
    episodes. Return None until a training has been evaluated.
    """
    evaluated = [record for record in records if record.curve and record.steps]
    if not evaluated:
        return None
    config = definition.config
    # If budget.steps is searched, the finals also train the defaults, which may have more steps.
    steps = max(definition.budget.steps, config.budget.steps * definition.retrains)
    step_s = [sum(r.seconds.get(key, 0.0) for key in ACTIVITIES) / r.steps for r in evaluated]
    episode_s = [
        r.seconds.get("evaluation", 0.0) * r.cpus / (len(r.curve) * config.evaluation.episodes)
        for r in evaluated
    ]
    trial_s = _SAFETY_FACTOR * float(np.quantile(step_s, 0.75)) * steps + _TRIAL_START_S
    return Pace(trial_s, steps, _SAFETY_FACTOR * float(np.median(episode_s)), slots, cpus)


class DeadlineController:
    """A DeadlineController has a sweep train less, so that it ends by `budget.deadline`.

    It can make four cuts: the search starts no new settings, fewer alternates enter the finals
    (which retrain the best settings), the finals use fewer training seeds, and fine-tuning begins
    no further round.

    The ledger, the trials' database, stores the deadline's time and the cuts, so a sweep that is
    resumed with the same command keeps both. With another deadline, or none, the cuts are discarded
    and the sweep continues from what has been trained.
    """

    def __init__(self, run_state: RunState) -> None:
        self._run_state, self._store = run_state, run_state.stores[SEARCH]
        self._definition = run_state.protocol.definition
        self._configured = self._definition.config.budget.deadline
        self.at: float | None = None
        """The deadline as a Unix timestamp, or None if the sweep has none."""
        self._has_warned = False
        if self._configured is None:
            return
        stored = self._store.get_attr(_DEADLINE_ATTR) or {}
        if stored.get("written") == self._configured:
            self.at, run_state.cuts = stored["at"], DeadlineCuts(**stored["cuts"])
        else:
            self.at = parse_deadline(self._configured, datetime.now()).timestamp()
            self._save_cuts(DeadlineCuts())

    def end_search_if_due(self, sweep_state: SweepState, plan: PlanSummary | None) -> bool:
        """End the search if one more trial would leave too little time for the finals.

        Return whether the search has been ended, by this call or an earlier one. Trials that have
        begun still run to their end. The time is estimated from the trials in `sweep_state` and
        from `plan`, which says how many run at once. Without a plan, this call ends nothing.
        """
        if not self._run_state.cuts.search and (pace := self._pace(sweep_state, plan)):
            definition = self._definition
            unscored = sweep_state.episodes_to_come()
            finals_s = pace.finals_s(definition.budget.finals, definition.config, unscored)
            is_due = pace.trial_s + finals_s > self._left_s
            if is_due and len(sweep_state.trials) < definition.trials:
                self._save_cuts(DeadlineCuts(search=True))
                trials = count(len(sweep_state.trials), "trial")
                logger.info(f"To meet the deadline, the search ends with {trials}.")
            rest_s = pace.unfinished_s(sweep_state.trials, definition.budget)
            least_s = finals_s * _MIN_SEEDS / definition.interim_seeds[0]
            self._warn_if_late(
                rest_s + (self._judging_s(pace) if definition.finetunes else least_s)
            )
        return self._run_state.cuts.search

    def end_finetuning_if_due(self, sweep_state: SweepState, plan: PlanSummary | None) -> None:
        """End fine-tuning if its present episodes and a further round would delay the finals.

        The baselines' tuning ends with it. The time is estimated as for the search.
        """
        cuts, finetuning = self._run_state.cuts, sweep_state.finetuning
        if cuts.finetuning or not finetuning or not (pace := self._pace(sweep_state, plan)):
            return
        tunings = sweep_state.compared_baselines.tunings.values()
        if finetuning.evolution.is_over and all(each.chosen for each in tunings):
            return
        episodes = len(sweep_state.unscored()) + finetuning.evolution.schedule.size
        if episodes * pace.episode_s / pace.cpus + self._judging_s(pace) > self._left_s:
            self._save_cuts(dataclasses.replace(cuts, finetuning=True))
            logger.info("To meet the deadline, fine-tuning and the baselines' tuning end early.")

    def shorten_finals_if_due(self, sweep_state: SweepState, plan: PlanSummary | None) -> None:
        """Shorten the finals if their next round would end after the deadline.

        This is called before each round. It first leaves out alternate finalists that have not
        begun, and then lowers the number of training seeds. The time is estimated from the trials
        in `sweep_state` and from `plan`, which says how many run at once.
        """
        finals, pace = sweep_state.finals, self._pace(sweep_state, plan)
        if pace is None or not (trainings := len(finals.pending_settings())):
            return
        if pace.finals_s(trainings, self._definition.config, 0) <= self._left_s:
            return
        cuts = self._run_state.cuts
        not_started = [each.finalist for each in finals.progresses if not each.trainings]
        if finals.promoted and finals.promoted[-1] in not_started:
            self._save_cuts(dataclasses.replace(cuts, reserves=len(finals.promoted) - 1))
            logger.info("To meet the deadline, no further setting enters the finals.")
            self.shorten_finals_if_due(self._run_state.sweep_state(), plan)
            return
        wanted = max(progress.seeds for progress in finals.progresses)
        seeds = max((n for n in finals.interim_seeds if n < wanted), default=_MIN_SEEDS)
        if seeds < wanted:
            self._save_cuts(dataclasses.replace(cuts, seeds=seeds))
            logger.info(f"To meet the deadline, the finals end with {seeds} training seeds.")

    @property
    def _left_s(self) -> float:
        assert self.at is not None
        return self.at - time.time()

    def _judging_s(self, pace: Pace) -> float:
        """Estimate the seconds from the last round of fine-tuning to the end of the sweep."""
        protocol = self._run_state.protocol
        seeds = len(protocol.search_seeds) + len(protocol.finals_seeds)
        return pace.finals_s(0, self._definition.config, (len(protocol.baselines) + 2) * seeds)

    def _pace(self, sweep_state: SweepState, plan: PlanSummary | None) -> Pace | None:
        """Estimate how long this sweep's trainings and episodes take, from its trials so far.

        Return None if there is no deadline, no resource plan or no evaluated trial yet.
        """
        if self.at is None or plan is None:
            return None
        slots, cpus = plan.concurrent_trials, max(1, plan.used.cpus)
        records = [*sweep_state.trials, *sweep_state.records]
        return estimate_pace(records, self._definition, slots, cpus)

    def _warn_if_late(self, least_s: float) -> None:
        """Tell the user, once, if the sweep cannot reach a verdict before its deadline.

        `least_s` is the number of seconds that it still needs even with the shortest finals.
        """
        if least_s > self._left_s and not self._has_warned:
            self._has_warned = True
            logger.info(
                f"The deadline cannot be met: a verdict needs about {duration(least_s)} more. The "
                "sweep continues. To end sooner, lower budget.steps or set finals.enabled=false."
            )

    def _save_cuts(self, cuts: DeadlineCuts) -> None:
        """Put into effect `cuts`: whether the search ends early, and caps on the finals' size.

        The caps are on training seeds and alternate finalists. The cuts are stored with the
        deadline in the ledger, the trials' database, for a resume to find.
        """
        self._run_state.cuts = cuts
        stored = {"written": self._configured, "at": self.at, "cuts": dataclasses.asdict(cuts)}
        self._store.set_attr(_DEADLINE_ATTR, stored)
