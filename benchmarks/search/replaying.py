"""One sweep on a table, with the product's ledger, sampler, pruner, finals and verdict."""

import dataclasses
import functools
import math
import statistics
from typing import NamedTuple

import optuna

from sweeps.config.hydra.multirun import define
from sweeps.config.keys import with_values
from sweeps.evaluation.controllers import Contest
from sweeps.evaluation.sweep_state import Account
from sweeps.problems import load_problem
from sweeps.search import next_trials
from sweeps.search.samplers import decode, distribution_of
from sweeps.search.trial_store import Ledger
from sweeps.storage.records import COMPLETE, FAILED, FINALS, PRUNED, SEARCH, UNFINISHED, Evaluated

optuna.logging.set_verbosity(optuna.logging.ERROR)


class PlainTpe(Ledger):
    """Optuna's TPE on the study itself, after four random trials."""

    def add(self, entry):
        if entry.setting is None:
            seed = 1000 * self._definition.config.seed + len(self.records)
            self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=seed)
            self._blank.append(trial := self._study.ask())
            setting = {
                key: decode(dimension, trial._suggest(key, distribution_of(dimension)))
                for key, dimension in self._definition.searched.items()
            }
            entry = dataclasses.replace(entry, setting=setting)
        return super().add(entry)


class Strategy(NamedTuple):
    words: str
    ledger: type = Ledger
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
def _composed(sweep, words):
    """Every table is evaluated as the default sweep is."""
    usual = define(["sweep=lr_entropy"])[0].config.evaluation
    evaluation = [f"evaluation.{key}={value}" for key, value in vars(usual).items()]
    (definition,) = define([f"sweep={sweep}", *evaluation, *words.split()])
    return definition, load_problem(definition.config.scenario)


class Replay:
    """Running trials advance together from one evaluation to the next."""

    def __init__(self, table, way, trials, at_once):
        definition, problem = _composed(table.sweep, way.words)
        values = {"seed": table.seed, "budget.trials": trials, "budget.steps": table.steps}
        definition = dataclasses.replace(definition, config=with_values(definition.config, values))
        self.table, self.way, self.at_once = table, way, at_once
        self.contest, storage = Contest(definition, problem, ""), optuna.storages.InMemoryStorage()
        self.ledgers = {
            stage: way.ledger(storage, stage, definition, problem.objective)
            for stage in (SEARCH, FINALS)
        }
        self.scores, self.steps = {}, 0
        self._train(self.ledgers[SEARCH], next_trials.search_entries(definition, []))
        while entries := self._scored().finals.entries():
            self._train(self.ledgers[FINALS], entries)

    @property
    def account(self):
        trials, finals = (ledger.records for ledger in self.ledgers.values())
        return Account(self.contest, trials, finals, self.scores)

    def _train(self, ledger, entries):
        running = []
        while entries or running:
            while entries and len(running) < self.at_once:
                running += [record.number for record in ledger.add(entries.pop(0))]
            for number in running:
                if ledger[number].state == UNFINISHED:
                    self._advance(ledger, ledger[number])
            running = [number for number in running if ledger[number].state == UNFINISHED]

    def _advance(self, ledger, record):
        count, mark = self.contest.definition.config.evaluation.count, len(record.curve) + 1
        steps, seeds = mark * self.table.steps // count, self.contest.search_seeds
        self.steps += steps - record.steps
        value = statistics.fmean(self._episode(record, steps, seed) for seed in seeds)
        if math.isnan(value):
            ledger.update(record.number, state=FAILED, objective=None)
        else:
            latest = Evaluated(f"{record.label} {steps}", steps, value)
            ledger.update(
                record.number,
                curve=[*record.curve, value],
                objective=value,
                steps=steps,
                best=min(record.best or latest, latest, key=lambda each: each.objective),
                last=latest if mark == count and not self.way.scores_the_best else None,
                state=COMPLETE if mark == count else UNFINISHED,
            )
            for loser in ledger.losers_after(record.number, mark - 1):
                ledger.update(loser, state=PRUNED)
        ledger.tell_finished()

    def _scored(self):
        """The baselines cost every strategy the same, and are not counted."""
        while unscored := (account := self.account).unscored():
            for key, entrant in unscored.items():
                record, seed = entrant.record, key.case.seed
                delay = self._episode(record, record.scored.steps, seed) if record else 100.0
                self.scores[key] = {"delay_s": delay}
        return account

    def _episode(self, record, steps, seed):
        self.steps += self.table.episode_steps
        return self.table.delay(record.params, record.seed, steps / self.table.steps, seed)
