"""Sweeps on paper: the real bookkeeping and conclusions, with scores that the test makes up."""

import functools

import numpy as np
import optuna

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.driver.trial_queue import TrialQueue
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.evaluation.sweep_state import SweepState
from sweeps.problems import load_problem
from sweeps.search import next_trials
from sweeps.search.trial_store import TrialStore
from sweeps.storage.checkpoints import Checkpoint
from sweeps.storage.run_folder import RunFolder
from sweeps.training.evaluator import EpisodeResult
from sweeps.training.messages import LearnerLoad, TrialReport

_EVERY_100_STEPS = ["budget.steps=600", "evaluation.count=6"]
_PROBLEMS = {}
optuna.logging.set_verbosity(optuna.logging.ERROR)


@functools.cache
def protocol_of(line):
    (definition,) = compose_sweeps(
        [*_EVERY_100_STEPS, *filter(None, line.split(" "))], multirun=True
    )
    scenario = definition.config.scenario
    if repr(scenario) not in _PROBLEMS:
        _PROBLEMS[repr(scenario)] = load_problem(scenario)
    return EvaluationProtocol(definition, _PROBLEMS[repr(scenario)], "digest")


def marked(steps, mark=0.0):
    """A trial's report with weights to evaluate. `mark` sets them apart from another trial's."""
    checkpoint = Checkpoint(steps, {"weights/w": np.array([steps, mark], float)}, "perceptron")
    return TrialReport(checkpoint, is_eval_point=True, loads=[LearnerLoad("node-1", 1, 1, 1, 1)])


class FakeTrialQueue(TrialQueue):
    """Keeps the episodes that it orders, for the test to answer."""

    def __init__(self, store, records, entries, protocol, folder, *further):
        self.requests = []
        request = self.requests.append
        super().__init__(store, records, entries, protocol, folder, request, id, *further)

    def answer(self, value, collisions=0):
        while self.requests:
            if (request := self.requests.pop(0)).is_wanted():
                scores = value if isinstance(value, dict) else {"delay_s": value}
                request.done(EpisodeResult({"collisions": collisions} | scores, 1.0, 1.0))

    def evaluate(self, record, steps, value, collisions=0):
        """The trial gets so far, and its evaluation arrives at once."""
        self.on_report(record, marked(steps, hash(record.label) % 10**9))
        self.answer(value, collisions)


def play(stage, value, until=600, collisions=0, every=100):
    """Run the next trial. `value` is its delay or its measures, or gives them for its config."""
    record, spec = stage.take()
    value = value(spec.config) if callable(value) else value
    for steps in range(record.steps + every, until + 1, every):
        stage.evaluate(record, steps, value, collisions)
    return now(stage, record)


def now(stage, record):
    return next(each for each in stage.records if each.number == record.number)


class FakeSweep:
    """Each `open` is a new invocation on the same ledger and scores."""

    def __init__(self, path, storage=None):
        self.folder, self.storage = RunFolder(path), storage or optuna.storages.InMemoryStorage()
        self.scores, self.episodes = {}, []

    def open(self, line):
        self.protocol = protocol = protocol_of(line)
        self.stores = {
            stage: TrialStore(self.storage, stage, protocol.definition, protocol.objective)
            for stage in ("trials", "finals")
        }
        self._reopened = {stage: store.reopen_failed() for stage, store in self.stores.items()}
        return self

    @property
    def sweep_state(self):
        trials, finals = (store.records for store in self.stores.values())
        return SweepState(self.protocol, trials, finals, dict(self.scores))

    def study(self, stage="trials"):
        return optuna.load_study(study_name=stage, storage=self.storage)

    def search(self):
        trials = self.sweep_state.trials
        return self._stage(
            "trials", trials, next_trials.pending_search_settings(self.protocol.definition, trials)
        )

    def finals(self):
        finals = self.sweep_state.finals
        return self._stage("finals", finals.trainings, finals.pending_settings())

    def train(self, stage, delay):
        while stage.remaining:
            play(stage, delay, every=600)

    def score(self, measures):
        """`measures` gives an episode's delay, or all its measures, for an entrant and a seed."""
        while unscored := self.sweep_state.unscored():
            for key, spec in unscored.items():
                self.episodes.append((spec, key.case.seed))
                scores = measures(spec, key.case.seed)
                self.scores[key] = scores if isinstance(scores, dict) else {"delay_s": scores}
        for record in self.sweep_state.newly_disqualified():
            self.stores[record.stage].replace_record(record)

    def run(self, delay, measures):
        self.train(self.search(), delay)
        while True:
            if not self.finals().remaining:
                self.score(measures)
            if not (stage := self.finals()).remaining:
                break
            self.train(stage, delay)
        return self.sweep_state

    def _stage(self, name, records, entries):
        store, reopened = self.stores[name], self._reopened[name]
        further = reopened, self.sweep_state.search_objective
        return FakeTrialQueue(store, records, entries, self.protocol, self.folder, *further)
