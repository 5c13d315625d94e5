"""Sweeps on paper: the real bookkeeping and conclusions, with scores that the test makes up."""

import functools

import numpy as np
import optuna

from sweeps.config.hydra.multirun import define
from sweeps.driver.trial_queue import Stage
from sweeps.evaluation.controllers import Contest
from sweeps.evaluation.sweep_state import Account
from sweeps.problems import load_problem
from sweeps.search import next_trials
from sweeps.search.trial_store import Ledger
from sweeps.storage.checkpoints import Checkpoint
from sweeps.storage.run_folder import RunFolder
from sweeps.training.evaluator import Outcome
from sweeps.training.messages import Load, Report

_EVERY_100_STEPS = ["budget.steps=600", "evaluation.count=6"]
_PROBLEMS = {}
optuna.logging.set_verbosity(optuna.logging.ERROR)


@functools.cache
def contest_of(line):
    (definition,) = define([*_EVERY_100_STEPS, *filter(None, line.split(" "))], multirun=True)
    scenario = definition.config.scenario
    if repr(scenario) not in _PROBLEMS:
        _PROBLEMS[repr(scenario)] = load_problem(scenario)
    return Contest(definition, _PROBLEMS[repr(scenario)], "digest")


def marked(steps, mark=0.0):
    """A trial's report with weights to evaluate. `mark` sets them apart from another trial's."""
    checkpoint = Checkpoint(steps, {"weights/w": np.array([steps, mark], float)}, "perceptron")
    return Report(checkpoint, is_mark=True, loads=[Load("node-1", 1, 1, 1, 1)])


class PaperStage(Stage):
    """Keeps the episodes that it orders, for the test to answer."""

    def __init__(self, ledger, records, entries, contest, folder, *further):
        self.orders = []
        order = self.orders.append
        super().__init__(ledger, records, entries, contest, folder, order, id, *further)

    def answer(self, value, collisions=0):
        while self.orders:
            if (order := self.orders.pop(0)).is_wanted():
                scores = value if isinstance(value, dict) else {"delay_s": value}
                order.done(Outcome({"collisions": collisions} | scores, 1.0, 1.0))

    def evaluate(self, record, steps, value, collisions=0):
        """The trial gets so far, and its evaluation arrives at once."""
        self.on_report(record, marked(steps, hash(record.label) % 10**9))
        self.answer(value, collisions)


def play(stage, value, until=600, collisions=0, every=100):
    """Run the next trial. `value` is its delay or its measures, or gives them for its config."""
    record, job = stage.take()
    value = value(job.config) if callable(value) else value
    for steps in range(record.steps + every, until + 1, every):
        stage.evaluate(record, steps, value, collisions)
    return now(stage, record)


def now(stage, record):
    return next(each for each in stage.records if each.number == record.number)


class Paper:
    """Each `open` is a new invocation on the same ledger and scores."""

    def __init__(self, path, storage=None):
        self.folder, self.storage = RunFolder(path), storage or optuna.storages.InMemoryStorage()
        self.scores, self.episodes = {}, []

    def open(self, line):
        self.contest = contest = contest_of(line)
        self.ledgers = {
            stage: Ledger(self.storage, stage, contest.definition, contest.objective)
            for stage in ("trials", "finals")
        }
        self._reopened = {stage: ledger.reopen() for stage, ledger in self.ledgers.items()}
        return self

    @property
    def account(self):
        trials, finals = (ledger.records for ledger in self.ledgers.values())
        return Account(self.contest, trials, finals, dict(self.scores))

    def study(self, stage="trials"):
        return optuna.load_study(study_name=stage, storage=self.storage)

    def search(self):
        trials = self.account.trials
        return self._stage(
            "trials", trials, next_trials.search_entries(self.contest.definition, trials)
        )

    def finals(self):
        finals = self.account.finals
        return self._stage("finals", finals.trainings, finals.entries())

    def train(self, stage, delay):
        while stage.remaining:
            play(stage, delay, every=600)

    def score(self, measures):
        """`measures` gives an episode's delay, or all its measures, for an entrant and a seed."""
        while unscored := self.account.unscored():
            for key, entrant in unscored.items():
                self.episodes.append((entrant, key.case.seed))
                scores = measures(entrant, key.case.seed)
                self.scores[key] = scores if isinstance(scores, dict) else {"delay_s": scores}
        for record in self.account.newly_disqualified():
            self.ledgers[record.stage].amend(record)

    def run(self, delay, measures):
        self.train(self.search(), delay)
        while True:
            if not self.finals().remaining:
                self.score(measures)
            if not (stage := self.finals()).remaining:
                break
            self.train(stage, delay)
        return self.account

    def _stage(self, name, records, entries):
        ledger, reopened = self.ledgers[name], self._reopened[name]
        further = reopened, self.account.search_objective
        return PaperStage(ledger, records, entries, self.contest, self.folder, *further)
