"""The Optuna study on disk: the one record of which trials exist and how they ended."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from sweeps.config.definition import Definition
from sweeps.config.space import Choice, Dimension, Params
from sweeps.problems import Objective
from sweeps.store.files import sqlite_url
from sweeps.store.result import COMPLETE, FAILED, PRUNED, UNFINISHED, TrialRecord, build
from sweeps.training.messages import marks_passed

RANDOM_TRIALS = 4
"""Before TPE starts to model the results."""
TRIALS_BEFORE_PRUNING = 2

_STATES = {COMPLETE: TrialState.COMPLETE, PRUNED: TrialState.PRUNED, FAILED: TrialState.FAIL}


def open_storage(path: Path) -> optuna.storages.BaseStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.storages.RDBStorage(sqlite_url(path))


class Ledger:
    """One stage's trials. Each carries its whole record as an attribute."""

    def __init__(
        self,
        storage: optuna.storages.BaseStorage,
        stage: str,
        definition: Definition,
        objective: Objective,
    ) -> None:
        self.stage, self._definition = stage, definition
        self._worst = objective.loss(math.inf)
        self._study = optuna.create_study(
            storage=storage,
            study_name=stage,
            direction="minimize" if objective.direction == "min" else "maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=TRIALS_BEFORE_PRUNING),
            load_if_exists=True,
        )
        self.records: list[TrialRecord] = []
        self.reopened: list[TrialRecord] = []
        self._open: dict[int, optuna.Trial] = {}
        self._blank: list[optuna.Trial] = []
        reopen = self._study.user_attrs.get("reopen_failed")
        for frozen in self._study.get_trials(deepcopy=False):
            trial = optuna.Trial(self._study, frozen._trial_id)
            if "record" not in frozen.user_attrs:
                self._blank.append(trial)  # The driver died between asking and recording.
                continue
            record = build(TrialRecord, {**frozen.user_attrs["record"], "running": False})
            self.records.append(record)
            if not frozen.state.is_finished():
                self._open[record.number] = trial
                if reopen and record.state == FAILED:
                    record.state, record.error, record.ended = UNFINISHED, None, None
                    self.reopened.append(record)
                    self.save(record)
        if reopen:
            self._study.set_user_attr("reopen_failed", False)
        self._tell_finished()

    def add(self, params: Params | None = None, seed: int | None = None) -> TrialRecord:
        """A new trial with these values, or with the sampler's."""
        self._study.sampler = self._sampler()
        trial = self._blank.pop(0) if self._blank else self._study.ask()
        chosen = {}
        for key, dimension in self._definition.space.items():
            distribution = _distribution(dimension)
            if params is None:
                chosen[key] = _decode(dimension, trial._suggest(key, distribution))
                continue
            chosen[key] = params[key]
            # A default outside the space is still tried, but tells the sampler nothing of that key.
            if params[key] in dimension and key not in trial.params:
                inner = distribution.to_internal_repr(_encode(params[key]))
                trial.storage.set_trial_param(trial._trial_id, key, inner, distribution)
        record = TrialRecord(trial.number, chosen, self.stage, seed=seed)
        self.records.append(record)
        self._open[record.number] = trial
        self.save(record)
        return record

    def save(self, record: TrialRecord) -> None:
        self._open[record.number].set_user_attr("record", dict(vars(record)))

    def report(self, record: TrialRecord, steps: int, value: float, budget: int) -> None:
        """Note an evaluation at each mark that it covers, so that all trials share their steps."""
        count = self._definition.config.evaluation.count
        first, last = (marks_passed(s, budget, count) for s in (record.evaluated_steps, steps))
        # To the sampler and the pruner, a policy that cannot win is the worst there is.
        told = self._worst if record.disqualified else value
        with warnings.catch_warnings(action="ignore"):  # A resumed trial may repeat one.
            for mark in range(first + 1, last + 1):
                self._open[record.number].report(told, mark * budget // count)
        record.objective, record.evaluated_steps = value, steps

    def is_losing(self, record: TrialRecord) -> bool:
        return self._open[record.number].should_prune()

    def finish(self, record: TrialRecord) -> None:
        self.save(record)
        self._tell_finished()

    def reopen_failed_next_time(self) -> None:
        """For when no trial works: the fault is then not theirs, and they should run again."""
        self._study.set_user_attr("reopen_failed", True)

    def _tell_finished(self) -> None:
        # Optuna cannot reopen a trial, so failures are held back until some trial has worked.
        any_worked = any(record.state in (COMPLETE, PRUNED) for record in self.records)
        for record in self.records if any_worked else ():
            if record.state != UNFINISHED and record.number in self._open:
                state = PRUNED if record.disqualified and record.state != FAILED else record.state
                value = record.objective if state == COMPLETE else None
                self._study.tell(self._open.pop(record.number), value, _STATES[state])

    def _sampler(self) -> optuna.samplers.BaseSampler:
        # Seeded afresh for each trial, or a reopened study would repeat its first suggestions.
        entropy = [self._definition.config.seed, len(self.records)]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        if self._definition.config.search.sampler == "tpe":
            return optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        return optuna.samplers.RandomSampler(seed)


def _distribution(dimension: Dimension) -> optuna.distributions.BaseDistribution:
    kinds = optuna.distributions
    if isinstance(dimension, Choice):
        return kinds.CategoricalDistribution([_encode(v) for v in dimension.values])
    if dimension.integer:
        return kinds.IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return kinds.FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _encode(value: Any) -> Any:
    """Optuna stores only scalars."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def _decode(dimension: Dimension, value: Any) -> Any:
    if isinstance(dimension, Choice):
        return next(own for own in dimension.values if _encode(own) == value)
    return value
