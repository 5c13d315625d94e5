"""These tests cover what keeps Tune's loop cheap, and the behaviour of Tune that it relies on."""

import numpy as np
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial

from sweeps.cluster.tune_adapter import forget_ended_trials, report_every_s
from sweeps.storage.checkpoints import Checkpoint
from sweeps.training.messages import TrialReport
from sweeps.training.trainable import WrappedReport


def test_tunes_controller_forgets_the_ended_trials_but_the_newest():
    controller = TuneController.__new__(TuneController)  # A real one needs a cluster.
    statuses = [Trial.TERMINATED, Trial.RUNNING, Trial.ERROR, Trial.PENDING, Trial.TERMINATED]
    trials = [Trial("trainable", stub=True) for _ in statuses]
    for trial, status in zip(trials, statuses, strict=True):
        trial.set_status(status)
    controller._trials = list(trials)
    forget_ended_trials(controller)
    assert controller.get_trials() == [trials[1], *trials[3:]], "It must return its own list."


def test_only_many_trials_report_less_often():
    assert [report_every_s(trials) for trials in (1, 30, 90, 3000)] == [1, 1, 3, 10]


def test_the_text_of_a_result_holds_no_weights():
    report = TrialReport(Checkpoint(1, {"weights/w": np.full(3, 0.125)}, "perceptron"))
    assert "0.125" not in str({"report": WrappedReport(report)})
