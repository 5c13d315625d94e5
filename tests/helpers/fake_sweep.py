"""This module runs a sweep's real bookkeeping and conclusions on made-up scores, without Ray."""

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
    """Return the evaluation protocol of the sweep that a line of overrides defines.

    Unless the line says otherwise, a trial has 600 steps and is evaluated every 100.
    """
    (definition,) = compose_sweeps(
        [*_EVERY_100_STEPS, *filter(None, line.split(" "))], multirun=True
    )
    scenario = definition.config.scenario
    if repr(scenario) not in _PROBLEMS:
        _PROBLEMS[repr(scenario)] = load_problem(scenario)
    return EvaluationProtocol(definition, _PROBLEMS[repr(scenario)], "digest")


def eval_report(steps, variant=0.0):
    """Return a trial's report at an evaluation point. `variant` makes its weights distinct."""
    checkpoint = Checkpoint(steps, {"weights/w": np.array([steps, variant], float)}, "perceptron")
    return TrialReport(checkpoint, is_eval_point=True, loads=[LearnerLoad("node-1", 1, 1, 1, 1)])


class FakeTrialQueue(TrialQueue):
    """A FakeTrialQueue keeps its episode requests in `requests`, for the test to answer."""

    def __init__(self, store, records, pending, protocol, folder, *further):
        self.requests = []
        request = self.requests.append
        super().__init__(store, records, pending, protocol, folder, request, id, *further)

    def answer(self, value, collisions=0):
        """Answer every request that is still wanted with `value`, a delay or a dict of measures."""
        while self.requests:
            if (request := self.requests.pop(0)).is_wanted():
                scores = value if isinstance(value, dict) else {"delay_s": value}
                request.done(EpisodeResult({"collisions": collisions} | scores, 1.0, 1.0))

    def evaluate(self, record, steps, value, collisions=0):
        """Report that a trial has reached `steps`, and answer its evaluation at once."""
        self.on_report(record, eval_report(steps, hash(record.label) % 10**9))
        self.answer(value, collisions)


def run_trial(queue, value, until=600, collisions=0, every=100):
    """Run the next trial up to the step `until`, and return its record.

    `value` is the trial's delay, a dict of its measures, or a function that returns either for its
    config.
    """
    record, spec = queue.take()
    value = value(spec.config) if callable(value) else value
    for steps in range(record.steps + every, until + 1, every):
        queue.evaluate(record, steps, value, collisions)
    return latest_record(queue, record)


def latest_record(queue, record):
    """Return the queue's current version of a trial's record."""
    return next(each for each in queue.records if each.number == record.number)


class FakeSweep:
    """A FakeSweep is a sweep that trains nothing, and takes all its scores from the test.

    `episodes` lists the controller and the seed of each episode that `score` has answered.
    """

    def __init__(self, path, storage=None):
        self.folder, self.storage = RunFolder(path), storage or optuna.storages.InMemoryStorage()
        self.scores, self.episodes = {}, []

    def open(self, line):
        """Begin a new invocation with these overrides, on the same ledger and scores."""
        self.protocol = protocol = protocol_of(line)
        self.stores = {
            stage: TrialStore(self.storage, stage, protocol.definition, protocol.objective)
            for stage in ("trials", "finals")
        }
        self._reopened = {stage: store.reopen_failed() for stage, store in self.stores.items()}
        return self

    @property
    def sweep_state(self):
        """Return the sweep's current state."""
        trials, finals = (store.records for store in self.stores.values())
        return SweepState(self.protocol, trials, finals, dict(self.scores))

    def study(self, stage="trials"):
        """Return the Optuna study of the search or of the finals."""
        return optuna.load_study(study_name=stage, storage=self.storage)

    def search(self):
        """Return a queue of the trials that the search has yet to run."""
        trials = self.sweep_state.trials
        return self._queue(
            "trials", trials, next_trials.pending_search_settings(self.protocol.definition, trials)
        )

    def finals(self):
        """Return a queue of the training runs that the finals need next."""
        finals = self.sweep_state.finals
        return self._queue("finals", finals.trainings, finals.pending_settings())

    def train(self, queue, delay):
        """Run all of a queue's trials. `delay` is what `run_trial` takes as `value`."""
        while queue.remaining:
            run_trial(queue, delay, every=600)

    def score(self, measures):
        """Score all missing episodes with `measures(spec, seed)`, a delay or a dict of measures."""
        while unscored := self.sweep_state.unscored():
            for key, spec in unscored.items():
                self.episodes.append((spec, key.episode_key.seed))
                scores = measures(spec, key.episode_key.seed)
                self.scores[key] = scores if isinstance(scores, dict) else {"delay_s": scores}
        for record in self.sweep_state.newly_disqualified():
            self.stores[record.stage].replace_record(record)

    def run(self, delay, measures):
        """Run the search and the finals to the end, and return the sweep's state."""
        self.train(self.search(), delay)
        while True:
            if not self.finals().remaining:
                self.score(measures)
            if not (queue := self.finals()).remaining:
                break
            self.train(queue, delay)
        return self.sweep_state

    def _queue(self, name, records, pending):
        store, reopened = self.stores[name], self._reopened[name]
        further = reopened, self.sweep_state.search_objective
        return FakeTrialQueue(store, records, pending, self.protocol, self.folder, *further)
