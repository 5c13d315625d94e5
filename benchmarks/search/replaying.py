"""This module replays a sweep on a table, with the real ledger, sampler, pruner and finals."""

import dataclasses
import functools
import math
import statistics
from typing import NamedTuple

import optuna

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import with_values
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.evaluation.sweep_state import SweepState
from sweeps.problems import load_problem
from sweeps.search import next_trials
from sweeps.search.samplers import decode, distribution_of
from sweeps.search.trial_store import TrialStore
from sweeps.storage.records import (
    COMPLETE,
    FAILED,
    FINALS,
    PRUNED,
    SEARCH,
    UNFINISHED,
    WeightsEvaluation,
)

optuna.logging.set_verbosity(optuna.logging.ERROR)


class PlainTpe(TrialStore):
    """This store lets Optuna's TPE choose on the study itself, after four random trials."""

    def add(self, pending):
        if pending.setting is None:
            seed = 1000 * self._definition.config.seed + len(self.records)
            self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=seed)
            self._blank.append(trial := self._study.ask())
            setting = {
                key: decode(dimension, trial._suggest(key, distribution_of(dimension)))
                for key, dimension in self._definition.searched.items()
            }
            pending = dataclasses.replace(pending, setting=setting)
        return super().add(pending)


class Strategy(NamedTuple):
    """A Strategy holds a search's overrides, its trial store, and which weights it scores."""

    overrides: str
    store_class: type = TrialStore
    scores_the_best: bool = False


REFERENCE = "search.pruner=median evaluation.count=6 evaluation.episodes=2"
REFERENCE += " finals.top=2 finals.seeds=3 finals.margin=null"
STRATEGIES = {
    "reference": Strategy(REFERENCE, PlainTpe, scores_the_best=True),
    "default": Strategy(""),
    "random": Strategy("search.sampler=random search.pruner=none"),
    "TPE, Hyperband": Strategy("search.pruner=hyperband", PlainTpe),
}


@functools.cache
def _composed(sweep, overrides):
    """Return a sweep's definition and problem. Every table is evaluated as the default sweep is."""
    usual = compose_sweeps(["sweep=lr_entropy"])[0].config.evaluation
    evaluation = [f"evaluation.{key}={value}" for key, value in vars(usual).items()]
    (definition,) = compose_sweeps([f"sweep={sweep}", *evaluation, *overrides.split()])
    return definition, load_problem(definition.config.scenario)


class Replay:
    """A Replay runs a whole sweep on a table, and counts its cost in `steps`.

    The running trials advance together from one evaluation to the next.
    """

    def __init__(self, table, strategy, trials, at_once):
        definition, problem = _composed(table.sweep, strategy.overrides)
        values = {"seed": table.seed, "budget.trials": trials, "budget.steps": table.steps}
        definition = dataclasses.replace(definition, config=with_values(definition.config, values))
        self.table, self.strategy, self.at_once = table, strategy, at_once
        self.protocol, storage = (
            EvaluationProtocol(definition, problem, ""),
            optuna.storages.InMemoryStorage(),
        )
        self.stores = {
            stage: strategy.store_class(storage, stage, definition, problem.objective)
            for stage in (SEARCH, FINALS)
        }
        self.scores, self.steps = {}, 0
        self._train(self.stores[SEARCH], next_trials.pending_search_settings(definition, []))
        while pending := self._scored().finals.pending_settings():
            self._train(self.stores[FINALS], pending)

    @property
    def sweep_state(self):
        """Return the sweep's current state."""
        trials, finals = (store.records for store in self.stores.values())
        return SweepState(self.protocol, trials, finals, self.scores)

    def _train(self, store, pending):
        """Run the pending settings to their end, with `at_once` trials at a time."""
        running = []
        while pending or running:
            while pending and len(running) < self.at_once:
                running += [record.number for record in store.add(pending.pop(0))]
            for number in running:
                if store[number].state == UNFINISHED:
                    self._advance(store, store[number])
            running = [number for number in running if store[number].state == UNFINISHED]

    def _advance(self, store, record):
        """Take a trial to its next evaluation, and prune the trials that the pruner names."""
        count, eval_point = self.protocol.definition.config.evaluation.count, len(record.curve) + 1
        steps, seeds = eval_point * self.table.steps // count, self.protocol.search_seeds
        self.steps += steps - record.steps
        value = statistics.fmean(self._episode(record, steps, seed) for seed in seeds)
        if math.isnan(value):
            store.update(record.number, state=FAILED, objective=None)
        else:
            latest = WeightsEvaluation(f"{record.label} {steps}", steps, value)
            store.update(
                record.number,
                curve=[*record.curve, value],
                objective=value,
                steps=steps,
                best=min(record.best or latest, latest, key=lambda each: each.objective),
                last=latest if eval_point == count and not self.strategy.scores_the_best else None,
                state=COMPLETE if eval_point == count else UNFINISHED,
            )
            for loser in store.report_and_prune(record.number, eval_point - 1):
                store.update(loser, state=PRUNED)
        store.tell_finished()

    def _scored(self):
        """Score all missing episodes, and return the sweep's state.

        The baselines cost every strategy the same, so their steps are not counted.
        """
        while unscored := (sweep_state := self.sweep_state).unscored():
            for key, spec in unscored.items():
                record, seed = spec.record, key.episode_key.seed
                delay = self._episode(record, record.scored.steps, seed) if record else 100.0
                self.scores[key] = {"delay_s": delay}
        return sweep_state

    def _episode(self, record, steps, seed):
        self.steps += self.table.episode_steps
        return self.table.delay(record.params, record.seed, steps / self.table.steps, seed)
